"""Writes api.md from the docstrings of the public names: python docs/write_api.py"""

import ast
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import nwsil

PAGE = Path(__file__).with_name("api.md")
_START = """# API reference

Every public name, from its docstring. [The library](library.md) groups them and has examples, and
`help(nwsil.NAME)` shows a short one for most.
"""


def page() -> str:
    homes = {name: home for home, names in nwsil._MODULES.items() for name in names}
    homes |= dict.fromkeys(["default_config", "apply_variant"], "config")
    parts = [_START]
    for name, home in homes.items():
        module = importlib.import_module(f"nwsil.{home}")
        source = inspect.getsource(module)
        for constant, value in vars(module).items():  # Private defaults show their values.
            if constant.isupper() and type(value) is int:
                source = re.sub(rf"= {constant}\b", f"= {value}", source)
        (node,) = (node for node in ast.parse(source).body if getattr(node, "name", "") == name)
        parts.append(f"## {'config.' * (home == 'config')}{name}\n")
        parts += _described(node, name)
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef) and re.match("[a-z]|__(init|call)", member.name):
                parts += _described(member, f"{name}.{member.name}")
    return "\n".join(parts)


def _described(node: ast.FunctionDef | ast.ClassDef, name: str) -> list[str]:
    """The signature, and the docstring up to its example."""
    text = (ast.get_docstring(node) or "").partition(">>>")[0].strip()
    text = re.sub(r"^(Args|Attributes|Returns|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
    text = re.sub(r"^  (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^  (?=\S)", "", text, flags=re.MULTILINE)
    parts = [f"{text}\n"] * bool(text)
    if isinstance(node, ast.ClassDef):
        return parts
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    is_property = any("property" in ast.unparse(one) for one in node.decorator_list)
    call = name if is_property else f"{name}({arguments})"
    return [f"```text\n{textwrap.fill(call, 100, subsequent_indent='    ')}\n```\n", *parts]


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
