"""Tables as plain text, Markdown and LaTeX. Whatever a cell holds, it stays text."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tabulate import tabulate

from nwsil.errors import printable

_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "|": "bar"}
_LATEX_NAMES |= {"<": "less", ">": "greater"}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # They mean more after \\ or !.
    | {character: f"\\text{name}{{}}" for character, name in _LATEX_NAMES.items()}
)


class Table(NamedTuple):
    """The first row is the header. The first `labels` columns are text, and the rest numbers."""

    title: str
    rows: Sequence[Sequence[str]]
    labels: int = 1


def as_text(table: Table) -> str:
    return f"{one_line(table.title)}\n{_laid_out(table, 'plain', str)}".lstrip("\n")


def as_markdown(table: Table) -> str:
    escaped = partial(re.sub, r"[\\`*_|<>&~$]|\](?=[(\[])", r"\\\g<0>")
    return f"{escaped(one_line(table.title))}\n\n{_laid_out(table, 'pipe', escaped)}"


def as_latex(table: Table) -> str:
    """A LaTeX table, for the package booktabs."""
    # tabulate's own escaping lets [, *, | and -- through.
    text = _laid_out(table, "latex_raw", lambda cell: cell.translate(_LATEX).replace("--", "-{}-"))
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        text = text.replace(r"\hline", rule, 1)
    return f"% {one_line(table.title).replace('^', '')}\n{text}"


def _laid_out(table: Table, style: str, escaped: Callable[[str], str]) -> str:
    header, *body = ([escaped(one_line(cell)) for cell in row] for row in table.rows)
    sides = ["left"] * table.labels + ["right"] * (len(header) - table.labels)
    if style == "plain":  # As a header it would widen every column by two spaces.
        header, body = [], [header, *body]
    return tabulate(body, header, style, disable_numparse=True, colalign=sides)


def indented(text: str, margin: str) -> str:
    return printable(text).replace("\n", f"\n{margin}")


def one_line(text: str) -> str:
    """Without line breaks, or codes that a terminal would obey."""
    return "".join(x if x.isprintable() else "\ufffd" for x in " ".join(text.split()))


FORMATS: dict[str, Callable[[Table], str]] = {
    "table": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
}
