"""Outputs or references, by item, from any of the files that people keep them in."""

import collections
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nwsil.data.io.fields import parse_id
from nwsil.data.io.files import read_lines
from nwsil.data.io.storage import PathLike
from nwsil.data.outputs.plain_lines import named_lines
from nwsil.data.records.cells import texts_of
from nwsil.data.records.chats import messages_in
from nwsil.data.records.columns import placed, say_taken
from nwsil.data.records.names import choose, folded, is_named, lacking, listed, role_of
from nwsil.data.records.reading import DELIMITED, Record, Records, numbered, read_records, suffix_of
from nwsil.errors import InputError, logger
from nwsil.limits import check_scored

_ID_FIELDS = ("imageid", "videoid", "segid", "cocoid", "id", "filename")
_DISCARDED = ("is_precanned", "is_rejected")  # VizWiz's own tools leave these captions out.


class Side(NamedTuple):
    """What is looked for, the flag that names its column, and the columns' roles by rank."""

    what: str
    flag: str
    ranks: tuple[str, ...]
    separator: str = ""


OUTPUTS = Side("outputs", "--hypothesis-column", ("prediction", "answer", "text", "prose", "chat"))
REFERENCES = Side("references", "--reference-column", ("gold", "answer", "chat", "text", "prose"))
CAPTIONS = Side("captions", "", ("gold", "caption", "answer", "text", "prose"), "list")


class Entry(NamedTuple):
    """`whole` is true if the entry is a list, and so claims to hold all of its item's texts."""

    id: str
    texts: list[str]
    whole: bool
    record: Mapping[str, Any] = {}  # Its fields besides the text.
    input: Any = None  # What it was written from, if one of those fields says so.


class Texts(NamedTuple):
    """A source without ids is `lined`, and its ids are its line numbers.

    Attributes:
      form: "json", "table" or "lines".
      id_field: where its ids are from, if its records have them in a field.
      discarded: the ids of items whose every text the file itself rejects.
      columns: those that hold its texts.
    """

    source: str
    entries: list[Entry]
    lined: bool
    form: str = "json"
    id_field: str = ""
    discarded: frozenset[str] = frozenset()
    columns: tuple[str, ...] = ()


def read_texts(path: PathLike, side: Side, column: str = "", id_column: str = "") -> Texts:
    """`column` and `id_column` are the user's names for them."""

    def is_column(name: str) -> bool:
        return is_named(name, f"{column},{id_column}") or bool(role_of(name))

    lines, records = None, None
    if suffix_of(path) not in (".parquet", ".xlsx", ".xls", ".ods", ".numbers"):
        records = named_lines(lines := list(read_lines(path, whole=True)), path, is_column)
    if not records:
        records = read_records(path, is_column, by_id=True, lines=lines)
        if records.form == "lines" and suffix_of(path) in DELIMITED:
            raise InputError(f"{path} has no header. Add one, or for plain lines name it .txt.")
    if (column or id_column) and records.form == "lines":
        raise InputError(f"{path} is plain lines, with no columns. Name a table .csv or .tsv.")
    return _texts(records, side, column, id_column)


def given_texts(values: Any, name: str) -> Texts:
    """The Python argument `name`: a list, or a mapping by id."""
    if isinstance(values, Mapping):
        rows = [Record.of(f"`{name}`, id {key}", value, key) for key, value in values.items()]
    elif isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a list or a dict, with an entry for each item.")
    else:
        rows = numbered(values, f"`{name}`, entry")
    side = REFERENCES if name in ("references", "gts") else OUTPUTS
    return _texts(Records(f"`{name}`", rows), side, "", "")


def _texts(records: Records, side: Side, column: str, id_column: str) -> Texts:
    names = records.names
    rows = [
        row for row in records.rows if row.fields or (len(names) == 1 and side.what == "outputs")
    ]
    keyed, first = any(row.key is not None for row in rows[:1]), rows[0].fields if rows else {}
    wanted = [folded(id_column)] if id_column else () if keyed else _ID_FIELDS
    id_field = next((name for one in wanted for name in first if folded(name) == one), "")
    if id_column and not id_field:
        raise InputError(
            f"--id-column names {id_column!r}, but {records.source} has {listed(names)}."
        )
    columns = _text_columns(records, side, column, first) if rows else []
    if len(names) > 1:
        say_taken(records, {side.what: columns, "ids": [id_field] if id_field else []})

    entries, rejected, seen = [], collections.Counter[str](), set()
    for number, (where, fields, key) in enumerate(rows, 1):
        if id_field and id_field not in fields:
            raise InputError(f'{where} has no "{id_field}", as the first entry has. Add it.')
        name = parse_id(fields[id_field] if id_field else key if keyed else number, where)
        if fields and not fields.keys() & columns:
            raise InputError(f"{where} has {reprlib.repr(list(fields))}, and no {columns[0]}.")
        found = [x for one in columns if one in fields for x in _in_field(fields, one, where, side)]
        whole = any(isinstance(fields.get(one), list) for one in columns)
        whole |= (keyed and records.form == "json") or len(found) > len(columns)
        rest = {one: fields[one] for one in fields if one not in columns}
        if id_field and any(rest.get(flag) is True for flag in _DISCARDED):
            rejected[name] += 1
        # TextCaps has a record for each caption, and in each all of its image's.
        elif "caption_str" not in rest or (name, *found) not in seen:
            entries.append(Entry(name, found, whole, rest))
        if "caption_str" in rest:
            seen.add((name, *found))
    if rejected:
        logger.warning(
            "Left out %d caption(s) that %s marks as canned or rejected.",
            *(rejected.total(), records.source),
        )
    discarded = frozenset(rejected.keys() - {entry.id for entry in entries})
    lined = not (id_field or keyed)
    return Texts(records.source, entries, lined, records.form, id_field, discarded, tuple(columns))


def _text_columns(records: Records, side: Side, column: str, first: Mapping[str, Any]) -> list[str]:
    names, ranks = records.names, side.ranks
    if side.what == "outputs" and any(role_of(name) == "source" for name in names):
        ranks = (ranks[0], "answer text", *ranks[3:])  # There "text" is not the source.
    # A number is a label or a score, whatever its name, unless nothing else could be meant.
    worded = [x for x in names if column or not isinstance(first.get(x), int | float)]
    with placed(next(row.where for row in records.rows if row.fields)):
        for candidates in (worded, names):
            if found := choose(candidates, ranks, side.what, side.flag, column):
                return found
        raise lacking(names, side.what, side.flag)


def _in_field(fields: Mapping[str, Any], name: str, where: str, side: Side) -> list[str]:
    if messages := messages_in(fields[name], where):
        texts = [x.content for x in messages[-1:] if x.role == "assistant"]
    else:
        texts = texts_of(fields[name], where, name, side.separator, "--separator")
    for text in texts:
        check_scored(text, where)
    return texts
