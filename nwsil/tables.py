"""Tables as plain text, Markdown and LaTeX. Whatever a cell holds, it stays text."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # They mean more after \\ or !.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class Table(NamedTuple):
    """The first row is the header. The first `labels` columns are text, and the rest numbers."""

    title: str
    rows: Sequence[Sequence[str]]
    labels: int = 1


def as_text(table: Table) -> str:
    return "\n".join([one_line(table.title), *aligned(table.rows, table.labels)])


def aligned(cells: Sequence[Sequence[str]], labels: int) -> list[str]:
    rows = [list(map(one_line, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[n]) if n < labels else cell.rjust(widths[n])
            for n, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>&~$]|\](?=[(\[])", r"\\\g<0>", one_line(text))

    header, *body = ([escaped(cell) for cell in row] for row in table.rows)
    rule = ["---" if n < table.labels else "---:" for n in range(len(header))]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *body))
    return "\n".join([escaped(table.title), "", *lines])


def as_latex(table: Table) -> str:
    """It needs the package booktabs."""

    def line(row: Sequence[str]) -> str:
        cells = (one_line(cell).translate(_LATEX).replace("--", "-{}-") for cell in row)
        return " & ".join(cells) + r" \\"

    header, *body = table.rows
    columns = "l" * table.labels + "r" * (len(header) - table.labels)
    start = [f"% {one_line(table.title).replace('^', '')}", rf"\begin{{tabular}}{{{columns}}}"]
    rows = [r"\toprule", line(header), r"\midrule", *map(line, body), r"\bottomrule"]
    return "\n".join([*start, *rows, r"\end{tabular}"])


def one_line(text: str) -> str:
    """Without line breaks, or codes that a terminal would obey."""
    return "".join(x if x.isprintable() else "\ufffd" for x in " ".join(text.split()))


FORMATS: dict[str, Callable[[Table], str]] = {
    "table": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
}
