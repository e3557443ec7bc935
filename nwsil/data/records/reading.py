"""A file's records, each with its place. Nothing here changes a text."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.digests import note_read
from nwsil.data.io.files import parse_json, read_lines
from nwsil.data.io.location import split_named
from nwsil.data.io.storage import PathLike, expand_home
from nwsil.data.records import tables
from nwsil.data.records.names import listed, role_of
from nwsil.data.records.one_line import from_line
from nwsil.data.records.tables import IsColumn
from nwsil.errors import InputError, logger

DELIMITED, _JSON = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
RECORD_SUFFIXES = (*DELIMITED, *_JSON, ".parquet", *WORKBOOKS)
BARE = "text"  # The field of a value that stands alone, such as a line.
_JSON_START = re.compile(r'\s*(?:\[\s*)*\{\s*"')
# COCO and MSR-VTT list their captions apart from their items: the two lists, and both ids.
_JOINED = [("annotations", "images", "image_id", "id"), ("sentences", "videos", *["video_id"] * 2)]


class Record(NamedTuple):
    """`where` names the file and the row. `key` is its id, if that is no field of it."""

    where: str
    fields: dict[str, Any]
    key: Any = None

    @classmethod
    def of(cls, where: str, value: Any, key: Any = None) -> "Record":
        """Hugging Face's translation sets keep their languages under "translation"."""
        if not isinstance(value, dict):
            return cls(where, {BARE: value}, key)
        if isinstance(inner := value.get("translation"), dict):
            value = {name: value[name] for name in value if name != "translation"} | inner
        return cls(where, value, key)


class Records(NamedTuple):
    """`form` is "json", "table" or "lines". An empty row is a record without fields."""

    source: str
    rows: list[Record]
    form: str = "json"

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.fields))


def suffix_of(path: PathLike) -> str:
    """
    >>> suffix_of("train.CSV.gz")
    '.csv'
    """
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_records(
    path: PathLike, is_column: IsColumn, *, by_id: bool = False, lines: list[str] | None = None
) -> Records:
    """JSON, a table or plain lines. `by_id` allows an object of items, and `lines` are its own."""
    suffix, source = suffix_of(path), str(path)
    if suffix == ".parquet":
        return Records(source, list(_parquet_records(path)), "table")
    if suffix in WORKBOOKS:
        return Records(source, list(_workbook_records(path, is_column)), "table")
    lines = list(read_lines(path, whole=True)) if lines is None else lines
    if suffix in _JSON:
        return Records(source, _json_records(path, lines, by_id))
    if suffix in DELIMITED or _has_header(lines, is_column):
        rows = tables.delimited_rows(path, lines, is_column)
        header, widths = rows[0][1], {len(cells) for _, cells in rows if cells}
        if any(is_column(name.strip()) for name in header) or widths == {len(header)} - {1}:
            return Records(source, list(_table_records(f"{path}, line", rows)), "table")
    elif _JSON_START.match("".join(lines[:20])):
        with contextlib.suppress(*[] if by_id else [InputError]):
            found = Records(source, _json_records(path, lines, by_id))
            if any(map(is_column, found.names)):  # Else the lines are texts that are JSON.
                return found
    plain = [Record.of(f"{path}, line {n}", from_line(x)) for n, x in enumerate(lines, 1)]
    return Records(source, plain, "lines")


def numbered(values: Iterable[Any], where: str) -> list[Record]:
    return [Record.of(f"{where} {number}", value) for number, value in enumerate(values, 1)]


def _has_header(lines: list[str], is_column: IsColumn) -> bool:
    cells = re.split(r"[,;\t|]", next(filter(str.strip, lines), ""))
    return not _JSON_START.match(cells[0]) and 2 * sum(map(is_column, cells)) > max(
        len(cells) - 1, 2
    )


def _table_records(where: str, rows: tables.Rows) -> Iterator[Record]:
    (_, header), *body = rows
    names = tables.column_names(header)
    while body and not "".join(body[-1][1]).strip():
        body.pop()
    if not body:
        raise InputError(
            f"{where} {rows[0][0]}: there are no rows below {listed(names)}. Add some."
        )
    for line, cells in body:
        if "".join(cells[len(names) :]).strip():
            raise tables.miscounted(f"{where} {line}", cells, names)
        if repeats := cells == header and len(names) > 1:  # As in files that were joined.
            logger.warning("%s %d repeats the header, and is left out.", where, line)
        fields = dict(zip(names, itertools.chain(cells, itertools.repeat("")), strict=False))
        yield Record(f"{where} {line}", {} if repeats or not "".join(cells).strip() else fields)


def _workbook_records(path: PathLike, is_column: IsColumn) -> Iterator[Record]:
    sheets = tables.workbook_rows(path, is_column)
    known = {name: rows for name, rows in sheets.items() if any(map(is_column, rows[0][1]))}
    if len(sheets := known or sheets) != 1 and not (sheets and all(map(split_named, sheets))):
        raise InputError(
            f"{path} has data in the sheets {listed(sheets)}. Keep it in one, or name them train, "
            "val and test."
        )
    for name, rows in sheets.items():
        for record in _table_records(f"{path}, sheet {name}, row", rows):
            yield _in_split(record, name) if len(sheets) > 1 else record


def _parquet_records(path: PathLike) -> Iterator[Record]:
    import pyarrow.parquet

    note_read(expand_home(path))
    try:
        with pyarrow.parquet.ParquetFile(expand_home(path)) as file:
            yield from numbered(file.read().to_pylist(), f"{path}, row")
    except (OSError, pyarrow.ArrowException, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as Parquet ({error}). Copy it again: a clone without Git LFS has "
            "only a pointer in its place."
        ) from None


def _json_records(path: PathLike, lines: list[str], by_id: bool) -> list[Record]:
    """JSON lines, or one document. Suffixes do not tell which."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty. Copy or write it again.")
    if len(filled) > 1 and _is_whole_value(filled[0][1]):
        return [Record.of(f"{path}, line {n}", parse_json(x, path, n)) for n, x in filled]
    text = "\n".join(lines)
    content = parse_json(text, path, hook=_without_tokens if '"sentids"' in text[:999] else None)
    if not isinstance(content, dict) or suffix_of(path) in _JSON[:2]:
        return numbered(content if isinstance(content, list) else [content], f"{path}, entry")
    if (found := _object_records(content, str(path))) is not None or not by_id:
        return numbered([content], f"{path}, entry") if found is None else found
    # Parsed again as pairs, because a dict forgets a repeated id.
    ids = [name for name, _ in json.loads(text, object_pairs_hook=list, strict=False)]
    return [Record.of(f"{path}, id {name}", content[name], name) for name in ids]


def _object_records(content: dict[str, Any], path: str) -> list[Record] | None:
    """Of an object that is a record, or has splits, a list of records, or columns."""
    lists = {x: one for x, one in content.items() if isinstance(one, list)}
    tabular = [name for name, one in lists.items() if one and isinstance(one[0], dict)]
    roles = [role_of(name) for name in content]
    if "id" not in roles:
        if any(map(split_named, lists)):
            parts = {x: numbered(lists[x], f"{path}, {x} entry") for x in tabular or lists}
            return [_in_split(record, name) for name in parts for record in parts[name]]
        for texts, items, key, item_key in (one for one in _JOINED if one[0] in lists):
            of_id = {str(x.get(item_key)): x for x in lists.get(items, ()) if isinstance(x, dict)}
            records = numbered(lists[texts], f"{path}, entry")
            for fields in (record.fields for record in records):
                item = of_id.get(str(fields.get(key)), {})
                fields |= {x: item[x] for x in ("file_name", "split") if x in item} | fields
            return records
        if len(tabular) == 1 and tabular[0].replace("_", "").isalpha() and not role_of(tabular[0]):
            return numbered(lists[tabular[0]], f"{path}, entry")
    # pandas writes each column as an object, by row.
    columns = [list(x.values()) if isinstance(x, dict) else x for x in content.values()]
    sizes = {len(one) if isinstance(one, list) else 0 for one in columns}
    if sum(map(bool, roles)) > 1 and len(sizes) == 1 and min(sizes) > 1 and not tabular:
        rows = (dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True))
        return numbered(rows, f"{path}, entry")
    return numbered([content], f"{path}, entry") if any(roles) else None


def _in_split(record: Record, name: str) -> Record:
    return record._replace(fields=record.fields and {"split": name} | record.fields)


def _without_tokens(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("tokens", None)  # They are most of Karpathy's files.
    return record


def _is_whole_value(line: str) -> bool:
    with contextlib.suppress(InputError):
        return parse_json(line, "") is not None
    return line.strip().endswith("}") and line.strip().startswith("{")
