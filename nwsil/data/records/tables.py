"""The cells of CSV files and workbooks, under a header that may have a title above it."""

import collections
import csv
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nwsil import limits
from nwsil.data.io.digests import note_read
from nwsil.data.io.files import read_lines
from nwsil.data.io.storage import PathLike, expand_home
from nwsil.errors import InputError

IsColumn = Callable[[str], bool]
"""Which names are looked for. They tell a table's header from a title above it."""
Rows = list[tuple[int, list[str]]]
"""Each with the number of its first line. The header comes first."""

_SEPARATORS = ",;\t|"
_TOP_ROWS = 30  # How far down a header may stand.
_FENCE = "```"  # Around a table that was copied from Markdown.
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

csv.field_size_limit(limits.LINE_CHARACTERS)  # The default refuses a long document.


def read_table(
    path: PathLike, columns: Sequence[str], *, repair: bool = False
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each filled row of a CSV file, trimmed, with its line. The header must name `columns`."""
    lines = list(read_lines(path, repair=repair, whole=True))
    (_, header), *rows = delimited_rows(path, lines, lambda name: name.lower() in columns)
    names = [name.strip().lower() for name in header]
    if wrong := [name for name in columns if names.count(name) != 1]:
        raise InputError(
            f"{path} needs one column named {wrong[0]}, and its header has "
            f"{names.count(wrong[0])}. The columns read are: {', '.join(columns)}."
        )
    for line, cells in (row for row in rows if _width(row[1])):
        if len(cells) < len(names) or _width(cells[len(names) :]):
            raise miscounted(f"{path}, line {line}", cells, names)
        yield line, dict(zip(names, map(str.strip, cells), strict=False))


def delimited_rows(path: PathLike, lines: list[str], is_column: IsColumn) -> Rows:
    """Spreadsheets choose the separator by country: it is the one that gives the best header."""
    if lines and "\r" in lines[0]:  # Excel's CSV for the Mac ends rows so, and lines in a cell not.
        lines = [part for line in lines for part in line.split("\r")]
    if lines and lines[0].startswith(_FENCE) and lines[-1] == _FENCE:
        lines = lines[:-1]
    top = ["" if line.startswith("sep=") else line for line in lines[:_TOP_ROWS]]
    top = [line if line.strip(f"{_SEPARATORS} ") else "" for line in top]
    cells = {x: [line.replace('"', "").split(x) for line in top] for x in _SEPARATORS}
    first, separator = _header(path, cells, is_column)
    body = lines[first:]
    spaced = re.compile(rf"{re.escape(separator)} (?! )")
    # Only a file that is padded throughout loses its padding: an indent is text.
    padded = f"{separator} " in body[0] or all(
        len(spaced.findall(line)) == line.count(separator) for line in body[1:]
    )
    try:
        rows = _parse(path, body, first, delimiter=separator, skipinitialspace=padded, strict=True)
    except InputError:
        if separator != "\t" or len({line.count("\t") for line in body if line.strip()}) > 1:
            raise
        rows = []
    if separator == "\t" and not (rows and _is_quoted(body, rows, first)):
        rows = _parse(path, body, first, delimiter="\t", quoting=csv.QUOTE_NONE)
    if any(name != name.rstrip() for name in rows[0][1]):
        return [(line, [cell.strip(" \t") for cell in cells]) for line, cells in rows]
    return rows


def workbook_rows(path: PathLike, is_column: IsColumn) -> dict[str, Rows]:
    """Of each visible sheet that is not empty."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    note_read(local := expand_home(path))
    try:
        with zipfile.ZipFile(local) as archive, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in archive.infolist()) > limits.FILE_CHARACTERS:
                raise ValueError(f"it unpacks to over {limits.FILE_CHARACTERS:,} bytes")
            sheets = {
                sheet.title: [
                    ["" if x is None else unescape(str(x)) for x in row] for row in sheet.values
                ]
                for sheet in openpyxl.load_workbook(local, data_only=True).worksheets
                if sheet.sheet_state == "visible"
            }
    except Exception as error:  # The library passes on whatever its parsers raise.
        raise InputError(
            f"Cannot read {path} as a workbook ({error}). Save it again, as .xlsx or CSV UTF-8."
        ) from None
    return {
        name: list(enumerate(cells, 1))[_header(path, {"": cells[:_TOP_ROWS]}, is_column)[0] :]
        for name, cells in sheets.items()
        if any(map(_width, cells))
    }


def column_names(header: Sequence[str]) -> list[str]:
    """
    >>> column_names(["mr", " ref", "ref", ""])
    ['mr', 'ref', 'ref 2']
    """
    names, seen = [], collections.Counter[str]()
    for name in map(str.strip, header):
        seen[name] += 1
        names.append(f"{name} {seen[name]}" if name and seen[name] > 1 else name)
    while not names[-1]:
        names.pop()
    return names


def miscounted(where: str, cells: list[str], names: list[str]) -> InputError:
    return InputError(
        f"{where}: not valid CSV ({len(cells)} cells, where the header names "
        f"{len(names)}). Put text that holds the separator in quotes, and name every column."
    )


def _header(
    path: PathLike, tops: dict[str, list[list[str]]], is_column: IsColumn
) -> tuple[int, str]:
    """The row and the separator that give the most known names.

    What stands above a header must look like a title: narrower, or set apart by an empty row.
    """
    fits: dict[bool, list[tuple[int, int, int, str]]] = {True: [], False: []}
    for separator, rows in tops.items():
        for number, cells in (row for row in enumerate(rows) if _width(row[1])):
            wide = sum(_width(x) >= _width(cells) and x[0][:1] != "#" for x in rows[:number])
            under_title = not wide or (wide == 1 and not _width(rows[number - 1]))
            known = sum(is_column(cell.strip()) for cell in cells)
            fits[under_title].append((known, -number, len(cells), separator))
    if not fits[True]:
        raise InputError(f"{path} is empty. Copy or write it again.")
    best, rival = (max(fits[x], default=(0, 0, 0, "")) for x in (True, False))
    if not best[0] and rival[0] > 1:
        raise InputError(
            f"{path}: the header may be line {1 - best[1]} or line {1 - rival[1]}. If it is the "
            "first, name its columns (in training, with config.data.source and config.data.target)"
            ". If not, delete the lines above the header."
        )
    return -best[1], best[3]


def _is_quoted(lines: list[str], rows: Rows, first: int) -> bool:
    """Most programs write TSV without quoting, so that a quotation mark is only text."""
    tabs, starts = lines[0].count("\t"), [line - first - 1 for line, _ in rows]
    spans = (lines[a:b] for a, b in zip(starts, [*starts[1:], len(lines)], strict=True))
    if any(line.count("\t") > tabs for line in lines):
        return True
    if joined := [list(filter(None, span)) for span in spans if len(span) > 1]:
        are_rows = (all(x.count("\t") == tabs > 0 and x[0] != "\t" for x in one) for one in joined)
        return 2 * sum(are_rows) < len(joined)
    cells = [(n, x) for line in lines[1:] for n, x in enumerate(line.split("\t")) if x]
    marked = {cell for cell in cells if '"' in cell[1]}
    columns = {column for column, _ in marked}
    # A program quotes whole columns, cells with quotation marks or, as Excel does, with commas.
    return all(_QUOTED.fullmatch(x) for _, x in marked) and (
        any('"' in x[1:-1] for _, x in marked)
        or marked in ({x for x in cells if x[0] in columns}, {x for x in cells if "," in x[1]})
    )


def _parse(path: PathLike, lines: list[str], first: int, **dialect: Any) -> Rows:
    reader, rows, line = csv.reader((f"{x}\n" for x in lines), **dialect), [], first + 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: not valid CSV ({error}). Check its quotes."
        ) from None
    return rows


def _width(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
