"""The texts in one field of a record."""

import ast
import json
import re
import reprlib
import warnings
from typing import Any

from nwsil import limits
from nwsil.data.records.names import folded, role_of, stem
from nwsil.errors import InputError

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING.pattern})\s*(?:,\s*)?)*\]", re.DOTALL)
_LIST_START = re.compile(r"""\[\s*['"].*['"]\s*\]""", re.DOTALL)
# What people put between references in one cell. The first two are text in no language.
_SURE_MARK, _MARK = re.compile(r"\|\|\|+|<sep>"), re.compile(r"\|+|<sep>|;|(?<=[.!?])\s*\n")
_ODD_PLURALS = {"raw": True, "highlights": False, "hypothesis": False}  # Flickr30k's, CNN's.


def text_of(value: Any, where: str, depth: int = 0) -> str:
    """As written, but for its line endings. A value that is data is written out.

    >>> text_of({"name": "Ola", "pets": ["dog", "cat"], "age": 0, "job": None}, "")
    'name: Ola | pets: dog, cat | age: 0'
    """
    if isinstance(value, dict | list | tuple):
        if depth > limits.NESTING:
            raise InputError(f"{where} is nested over {limits.NESTING} levels deep. Flatten it.")
        parts = []
        for name, one in value.items() if isinstance(value, dict) else enumerate(value):
            text = text_of(one, where, depth + 1)  # In a comprehension, a level takes two frames.
            if not isinstance(value, dict):
                parts.append(text)
            elif text.strip():
                parts.append(f"{name}: {text.strip()}")
        return (" | " if isinstance(value, dict) else ", ").join(parts)
    try:
        absent = value is None or value != value  # pandas writes NaN for an empty cell.
        text = "" if absent else value.decode() if isinstance(value, bytes) else str(value)
        text.encode()  # JSON can spell half of a surrogate pair.
    except UnicodeError:
        raise InputError(f"{where}: {reprlib.repr(value)} is not UTF-8 text. Correct it.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def texts_of(value: Any, where: str, name: str, separator: str, setting: str) -> list[str]:
    """The texts in the column `name`, blank ones too. `setting` is what names `separator`."""
    if isinstance(value, str) and separator != "none":
        value = _parts(value, f"{where}: {name}", name, separator, setting)
    texts = []
    for one in value if isinstance(value, list | tuple) else [value]:
        if isinstance(one, str):  # Nearly always, so it is spared the questions below.
            texts.append(text_of(one, where))
            continue
        # As SQuAD's answers are, and Karpathy's sentences.
        inner = [x for x in ("raw", "caption", "text") if isinstance(one, dict) and x in one]
        if inner:
            own = name if inner[0] == "text" else "caption"
            texts += texts_of(one[inner[0]], where, own, "none", setting)
        elif isinstance(one, dict | list | tuple):
            raise InputError(f"{where}: {name} holds {reprlib.repr(one)}. Write it as a string.")
        elif one is not None and stem(name).startswith("caption"):
            raise InputError(f"{where}: a caption is {reprlib.repr(one)}. Write it as a string.")
        else:
            texts.append(text_of(one, where))
    return texts


def parsed(cell: str) -> Any:
    """The value that JSON or pandas wrote into a cell, or None."""
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        with warnings.catch_warnings(action="ignore"):  # Of backslashes that escape nothing.
            try:
                return ast.literal_eval(cell.replace("\n", " "))
            except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                return None


def _parts(cell: str, where: str, name: str, separator: str, setting: str) -> list[str]:
    plural = _ODD_PLURALS.get(folded(name), folded(name).endswith("s"))
    if (plural or separator) and _LIST.fullmatch(cell.strip()):
        return [parsed(x) or x[1:-1] for x in _STRING.findall(cell)]
    if (plural or separator) and _LIST_START.fullmatch(cell.strip()):
        raise InputError(
            f"{where} looks like a list, but its quotes do not match. Correct them, or set "
            f"{setting}=none if it is one text."
        )
    if separator not in ("", "list"):
        return [x.strip() for x in cell.split("\n" if separator == "newline" else separator)]
    mark = (_MARK if plural else _SURE_MARK).search(cell)
    if mark and not separator and (plural or role_of(name) == "gold"):
        raise InputError(
            f"{where} may hold several references in one cell. If so, set {setting}="
            f"{'newline' if chr(10) in mark[0] else repr(mark[0])}, and if not, {setting}=none."
        )
    return [cell]
