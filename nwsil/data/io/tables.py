"""Files of records with named fields: CSV, TSV, JSON, JSON lines and Parquet."""

import collections
import csv
import itertools
import reprlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.digests import note_read
from nwsil.data.io.files import read_json, read_lines, read_numbered_json_lines
from nwsil.data.io.storage import PathLike, expand_home
from nwsil.errors import InputError

DELIMITED = (".csv", ".tsv", ".tab")
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
RECORD_SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".json", ".parquet", *WORKBOOKS)
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 10  # How far down a table's header may stand.


class Record(NamedTuple):
    """`where` names the file and the row, for messages."""

    where: str
    fields: dict[str, Any]


def suffix_of(path: Path) -> str:
    """
    >>> suffix_of(Path("train.CSV.gz"))
    '.csv'
    """
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(path: Path, is_column: Callable[[str], bool]) -> Iterator[Record]:
    """Streams a file's records. Any suffix that is not known is taken for a delimited table.

    Args:
      path: plain or gzipped.
      is_column: says which names are looked for. They tell a table's header from a title above it.
    """
    suffix = suffix_of(path)
    if suffix in WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8, and name that file.")
    if suffix == ".parquet":
        values = _parquet_rows(path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        values = _json_values(path)
    else:
        values = _delimited_rows(path, is_column)
    for where, value in values:
        if not isinstance(value, dict):
            raise InputError(
                f"{where} is {reprlib.repr(value)}. Write an object with named fields."
            )
        yield Record(where, value)


def read_table(
    path: PathLike, columns: Sequence[str], *, repair: bool = False
) -> Iterator[tuple[int, dict[str, str]]]:
    """Streams each row of a CSV file with its line number. The header must name `columns`."""
    header, rows = _read_cells(path, lambda name: name.lower() in columns, repair)
    names = [name.lower() for name in header]
    if wrong := [name for name in columns if names.count(name) != 1]:
        raise InputError(
            f"{path} needs one column named {wrong[0]}, and its header has "
            f"{names.count(wrong[0])}. The columns read are: {', '.join(columns)}."
        )
    for line, cells in rows:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise _miscounted(path, line, cells, names)
        yield line, dict(zip(names, cells, strict=False))


def _delimited_rows(path: Path, is_column: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    """A short row has empty cells. A repeated name, such as `ref`, gets a number."""
    header, rows = _read_cells(path, is_column, repair=False)
    while len(header) > 1 and not header[-1]:
        header.pop()
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for name in header:
        seen[name] += 1
        names.append(f"{name} {seen[name]}" if seen[name] > 1 else name)
    if not rows:
        raise InputError(f"{path} has no rows below its header, {reprlib.repr(header)}. Add some.")
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise _miscounted(path, line, cells, names)
        if cells[: len(names)] != header:  # Files that were joined repeat their header.
            padded = itertools.chain(cells, itertools.repeat(""))
            yield f"{path}, line {line}", dict(zip(names, padded, strict=False))


def _read_cells(
    path: PathLike, is_column: Callable[[str], bool], repair: bool
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and each row that is not empty with the number of its first line.

    The header's line and the separator, which spreadsheets choose by country, are the two that
    give the most names that are looked for.
    """
    lines = [f"{line}\n" for line in read_lines(path, repair=repair, whole=True)]
    filled = (n for n, x in enumerate(lines) if x.strip(f"{_SEPARATORS} \n") and x[:4] != "sep=")
    choices = list(itertools.product(itertools.islice(filled, _TITLE_ROWS), _SEPARATORS))
    if not choices:
        raise InputError(f"{path} is empty. Copy or write it again.")

    def fit(choice: tuple[int, str]) -> tuple[int, int, int]:
        cells = lines[choice[0]].split(choice[1])
        found = sum(is_column(cell.strip().strip('"').strip()) for cell in cells)
        return found, -choice[0], len(cells)

    first, separator = max(choices, key=fit)
    try:
        rows = _parse(path, lines, first, delimiter=separator, skipinitialspace=True, strict=True)
    except InputError:
        # Most programs write TSV without quoting, so that a quotation mark is only text.
        widths = {line.count("\t") for line in lines[first:] if line.strip()}
        if separator != "\t" or len(widths) > 1:
            raise
        rows = _parse(path, lines, first, delimiter=separator, quoting=csv.QUOTE_NONE)
    return rows[0][1], rows[1:]


def _parse(
    path: PathLike, lines: list[str], first: int, **dialect: Any
) -> list[tuple[int, list[str]]]:
    reader, rows, line = csv.reader(lines[first:], **dialect), [], first + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((line, cells))
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: not valid CSV ({error}). Check its quotes."
        ) from None
    return rows


def _miscounted(path: PathLike, line: int, cells: list[str], names: list[str]) -> InputError:
    return InputError(
        f"{path}, line {line}: not valid CSV ({len(cells)} cells, where the header names "
        f"{len(names)}). Put text that holds the separator in quotes, and name every column."
    )


def _json_values(path: Path) -> Iterator[tuple[str, Any]]:
    """JSON lines, or one list of records, which may lie in an object. Suffixes are unreliable."""
    head = list(itertools.islice(filter(None, map(str.strip, read_lines(path, whole=True))), 2))
    if not head:
        raise InputError(f"{path} is empty. Copy or write it again.")
    is_document = head[0][0] == "[" or (suffix_of(path) == ".json" and not head[0].endswith("}"))
    if not is_document and len(head) > 1:
        return ((f"{path}, line {n}", value) for n, value in read_numbered_json_lines(path))
    content = read_json(path)
    if isinstance(content, dict):
        lists = (x for x in content.values() if isinstance(x, list) and x)
        content = next((x for x in lists if isinstance(x[0], dict)), content)
    values = content if isinstance(content, list) else [content]
    return ((f"{path}, entry {n}", value) for n, value in enumerate(values, 1))


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    note_read(expand_home(path))
    try:
        with pyarrow.parquet.ParquetFile(expand_home(path)) as file:
            rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
            yield from ((f"{path}, row {n}", row) for n, row in enumerate(rows, 1))
    except (OSError, pyarrow.ArrowException, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as Parquet ({error}). Copy it again: a clone without Git LFS has "
            "only a pointer in its place."
        ) from None
