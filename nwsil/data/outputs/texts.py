"""Outputs or references, from any of the files that people keep them in."""

import collections
import json
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.fields import parse_id
from nwsil.data.io.files import parse_json, read_lines
from nwsil.data.io.storage import PathLike, expand_home
from nwsil.data.io.tables import DELIMITED, WORKBOOKS, read_records, suffix_of
from nwsil.data.outputs.plain_lines import begins_with_file_name, named_lines
from nwsil.data.pairs.columns import list_in_cell
from nwsil.errors import InputError, logger
from nwsil.limits import check_words

OUTPUT_FIELDS = (
    *("hypothesis", "hyp", "prediction", "caption_predicted", "predicted_caption", "output"),
    *("caption", "captions", "text", "generated_text", "completion", "pred"),
)
REFERENCE_FIELDS = (
    *("references", "refs", "reference", "captions", "caption", "sentences", "reference_strs"),
    *("ref", "target", "summary", "ground_truth", "text", "comment", "raw", "output"),
)
_ID_FIELDS = ("image_id", "video_id", "seg_id", "cocoid", "id", "filename")
# COCO's, MSR-VTT's, Karpathy's and TextCaps'.
_COLLECTIONS = ("annotations", "sentences", "images", "data")
_DISCARDED = ("is_precanned", "is_rejected")  # VizWiz's own tools leave these captions out.
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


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
    """

    source: str
    entries: list[Entry]
    lined: bool
    form: str = "json"
    id_field: str = ""
    discarded: frozenset[str] = frozenset()


class _Names(NamedTuple):
    """The fields to look for. A user's own names are all taken, and of ours the first found."""

    text: Sequence[str]
    id: Sequence[str] = _ID_FIELDS
    named: bool = False


def read_texts(
    path: PathLike, fields: Sequence[str], column: str = "", id_column: str = ""
) -> Texts:
    """JSON, JSON lines, a table or plain lines.

    A record's text is in the first of `fields` that it has, or in the user's `column`. Names that
    differ in a final number, as `caption_1` and `caption_2`, go together.
    """
    own = tuple(name.strip() for name in column.split(",") if name.strip())
    names = _Names(own or tuple(fields), (id_column,) if id_column else _ID_FIELDS, bool(own))
    texts = _read(path, names)
    if (own or id_column) and texts.form == "lines":
        raise InputError(f"{path} is plain lines, with no columns. Name a table .csv or .tsv.")
    if id_column and texts.lined:
        raise InputError(
            f"--id-column names {id_column!r}, but {path} has the fields "
            f"{reprlib.repr(list(texts.entries[0].record if texts.entries else ()))}."
        )
    return texts


def given_texts(values: Any, name: str) -> Texts:
    """The Python argument `name`: a list, or a mapping by id."""
    names = _Names(REFERENCE_FIELDS if name in ("references", "gts") else OUTPUT_FIELDS)
    if isinstance(values, Mapping):
        return _of_pairs(values.items(), f"`{name}`", names)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a list or a dict, with an entry for each item.")
    return _of_values(list(values), f"`{name}`", names)


def folded(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _read(path: PathLike, names: _Names) -> Texts:
    suffix, source = suffix_of(Path(str(path))), str(path)
    if suffix in (*WORKBOOKS, ".parquet"):
        return _of_table(path, names)
    lines = list(read_lines(path, whole=True))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if suffix in DELIMITED and not (filled and begins_with_file_name(filled[0][1])):
        return _of_table(path, names)
    text = "\n".join(lines)
    if suffix not in _JSON_SUFFIXES and not _JSON_START.match(text):
        records = named_lines(filled, source)
        places = [f"line {n}" for n in records or range(1, len(lines) + 1)]
        values: list[Any] = [{"id": a, "text": b} for a, b in records.values()] or lines
        return _of_values(values, source, _Names(("text",)), places)._replace(form="lines")
    if not filled:
        raise InputError(f"{path} is empty. Copy or write it again.")
    if len(filled) > 1 and _is_json(filled[0][1]):
        values = [parse_json(line, path, number) for number, line in filled]
        return _of_values(values, source, names, [f"line {number}" for number, _ in filled])
    content = parse_json(text, path, hook=_without_tokens if '"sentids"' in text[:999] else None)
    if not isinstance(content, dict):
        return _of_values(content if isinstance(content, list) else [content], source, names)
    if any(name in content for name in _ID_FIELDS):
        return _of_values([content], source, names)
    for name in _COLLECTIONS:
        if isinstance(content.get(name), list):
            return _of_values(_with_file_names(content, name), source, names)
    if any(name in content for name in names.text):
        return _of_values([content], source, names)
    # Parsed again as pairs, because a dict forgets a repeated id.
    ids = [name for name, _ in json.loads(text, object_pairs_hook=list, strict=False)]
    return _of_pairs(((name, content[name]) for name in ids), source, names)


def _of_table(path: PathLike, names: _Names) -> Texts:
    def is_column(name: str) -> bool:
        return bool(_matches((name,), (*names.text, *names.id, "file_name")))

    places, records = [], []
    for where, fields in read_records(expand_home(path), is_column):
        for name in _text_fields(tuple(fields), names):
            if isinstance(cell := fields[name], str) and (listed := list_in_cell(cell)) is not None:
                fields[name] = listed
        places.append(where.removeprefix(f"{expand_home(path)}, "))
        records.append(fields)
    header = records[0] if records else ()
    names = names._replace(
        id=tuple(x for name in names.id for x in header if folded(x) == folded(name))
    )
    return _of_values(records, str(path), names, places)._replace(form="table")


def _with_file_names(content: dict[str, Any], collection: str) -> list[Any]:
    """COCO's layout has them apart from the captions."""
    images, records = content.get("images"), content[collection]
    if collection != "annotations" or not isinstance(images, list):
        return records
    files = {str(x.get("id")): x.get("file_name") for x in images if isinstance(x, dict)}
    for record in records:
        if isinstance(record, dict):
            record.setdefault("file_name", files.get(str(record.get("image_id"))))
    return records


def _without_tokens(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("tokens", None)  # They are most of Karpathy's files.
    return record


def _of_pairs(pairs: Iterable[tuple[Any, Any]], source: str, names: _Names) -> Texts:
    entries = []
    for name, value in pairs:
        texts, _, record = _parts(value, f"{source}, id {name}", names)
        entries.append(Entry(parse_id(name, source), texts, True, record))
    return Texts(source, entries, lined=False)


def _of_values(values: list[Any], source: str, names: _Names, places: Sequence[str] = ()) -> Texts:
    first = values[0] if values and isinstance(values[0], dict) else {}
    id_field = next((name for name in names.id if name in first), "")
    entries, rejected, seen = [], collections.Counter[str](), set()
    for index, value in enumerate(values):
        where = f"{source}, {places[index] if places else f'entry {index + 1}'}"
        name = str(index + 1)
        if id_field:
            if not isinstance(value, dict) or id_field not in value:
                raise InputError(f'{where} has no "{id_field}", as the first entry has. Add it.')
            name = parse_id(value[id_field], where)
        entry = Entry(name, *_parts(value, where, names))
        if id_field and any(entry.record.get(flag) is True for flag in _DISCARDED):
            rejected[name] += 1
        # TextCaps has a record for each caption, and in each all of its image's.
        elif "caption_str" not in entry.record or (name, *entry.texts) not in seen:
            entries.append(entry)
        if "caption_str" in entry.record:
            seen.add((name, *entry.texts))
    if rejected:
        logger.warning(
            "Left out %d caption(s) that %s marks as canned or rejected.", rejected.total(), source
        )
    discarded = frozenset(rejected.keys() - {entry.id for entry in entries})
    return Texts(source, entries, not id_field, "json", id_field, discarded)


def _parts(value: Any, where: str, names: _Names) -> tuple[list[str], bool, Mapping[str, Any]]:
    """An entry's texts, whether they are a list, and its other fields."""
    if not isinstance(value, dict):
        return _strings(value, where, names), isinstance(value, list), {}
    # A number is a label or a score, whatever its name.
    chosen = _text_fields(tuple(x for x in value if not isinstance(value[x], int | float)), names)
    if not (chosen := chosen or _text_fields(tuple(value), names)):
        cure = f"Name its field one of: {', '.join(names.text[:7])}; or give its name in "
        cure += "--hypothesis-column or --reference-column"
        raise InputError(
            f"{where} has the fields {reprlib.repr(list(value))}, and "
            + (f"no {' or '.join(names.text)}." if names.named else f"no text. {cure}.")
        )
    texts = [text for name in chosen for text in _strings(value[name], where, names)]
    whole = any(isinstance(value[name], list) for name in chosen)
    return texts, whole, {name: value[name] for name in value if name not in chosen}


@lru_cache(maxsize=64)
def _text_fields(fields: tuple[Any, ...], names: _Names) -> list[str]:
    found = [_matches(fields, (name,)) for name in names.text]
    if names.named:
        return list(dict.fromkeys(x for one in found for x in one)) if all(found) else []
    return next(filter(None, found), [])


def _matches(fields: Sequence[Any], names: Sequence[str]) -> list[str]:
    wanted = set(map(folded, names))
    return [x for x in fields if {folded(x), folded(x).rstrip("0123456789")} & wanted]


def _strings(value: Any, where: str, names: _Names) -> list[str]:
    texts = []
    for text in value if isinstance(value, list | tuple) else [value]:
        if isinstance(text, dict):
            texts += _parts(text, where, _Names(("raw", *names.text)))[0]
            continue
        if text is not None and not isinstance(text, str):
            raise InputError(f"{where}: a caption is {reprlib.repr(text)}. Write it as a string.")
        check_words(text or "", where)
        texts.append(text or "")
    return texts


def _is_json(line: str) -> bool:
    try:
        json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
