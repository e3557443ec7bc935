"""Outputs or references to score, from any of the files that people keep them in."""

import json
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.fields import parse_id
from nwsil.data.io.files import parse_json, read_lines
from nwsil.data.io.storage import PathLike
from nwsil.errors import InputError
from nwsil.limits import check_words

OUTPUT_FIELDS = ("hypothesis", "hyp", "prediction", "output", "caption", "captions", "text")
REFERENCE_FIELDS = ("references", "refs", "reference", "captions", "caption", "sentences", "text")
_ID_FIELDS = ("image_id", "video_id", "seg_id", "cocoid", "id", "filename")
_COLLECTIONS = ("annotations", "sentences", "images")  # COCO's, MSR-VTT's and Karpathy's.
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xls", ".xlsx"}
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


class Entry(NamedTuple):
    """`whole` is true if the entry is a list, and so claims to hold all of its item's texts."""

    id: str
    texts: list[str]
    whole: bool


class Texts(NamedTuple):
    """A source without ids is `lined`, and its ids are its line numbers."""

    source: str
    entries: list[Entry]
    lined: bool


def read_texts(path: PathLike, fields: Sequence[str]) -> Texts:
    """JSON, JSON lines or plain lines. A record's text is in the first of `fields` that it has."""
    suffix, source = Path(Path(str(path)).name.lower().removesuffix(".gz")).suffix, str(path)
    if suffix in _TABLE_SUFFIXES:
        raise InputError(
            f"{path} is a table. Save its captions alone, one a line, as .txt; or with their ids "
            'as JSON lines such as {"id": 7, "caption": "A dog."}.'
        )
    lines = list(read_lines(path, whole=True))
    text = "\n".join(lines)
    if suffix not in _JSON_SUFFIXES and not _JSON_START.match(text):
        return _of_values(lines, source, fields, [f"line {n + 1}" for n in range(len(lines))])
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty. Copy or write it again.")
    if len(filled) > 1 and _is_json(filled[0][1]):
        values = [parse_json(line, path, number) for number, line in filled]
        return _of_values(values, source, fields, [f"line {number}" for number, _ in filled])
    content = parse_json(text, path)
    if not isinstance(content, dict):
        return _of_values(content if isinstance(content, list) else [content], source, fields)
    if any(name in content for name in _ID_FIELDS):
        return _of_values([content], source, fields)
    for name in _COLLECTIONS:
        if isinstance(content.get(name), list):
            return _of_values(content[name], source, fields)
    if any(name in content for name in fields):
        return _of_values([content], source, fields)
    # Parsed again as pairs, because a dict forgets a repeated id.
    ids = [name for name, _ in json.loads(text, object_pairs_hook=list, strict=False)]
    return _of_pairs(((name, content[name]) for name in ids), source, fields)


def given_texts(values: Any, name: str) -> Texts:
    """The Python argument `name`: a list, or a mapping by id."""
    fields = REFERENCE_FIELDS if name in ("references", "gts") else OUTPUT_FIELDS
    if isinstance(values, Mapping):
        return _of_pairs(values.items(), f"`{name}`", fields)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a list or a dict, with an entry for each item.")
    return _of_values(list(values), f"`{name}`", fields)


def _of_pairs(pairs: Iterable[tuple[Any, Any]], source: str, fields: Sequence[str]) -> Texts:
    entries = [
        Entry(parse_id(name, source), _strings(value, f"{source}, id {name}", fields), True)
        for name, value in pairs
    ]
    return Texts(source, entries, lined=False)


def _of_values(
    values: list[Any], source: str, fields: Sequence[str], places: Sequence[str] = ()
) -> Texts:
    first = values[0] if values and isinstance(values[0], dict) else {}
    id_field = next((name for name in _ID_FIELDS if name in first), None)
    entries = []
    for index, value in enumerate(values):
        where = f"{source}, {places[index] if places else f'entry {index + 1}'}"
        name = str(index + 1)
        if id_field:
            if not isinstance(value, dict) or id_field not in value:
                raise InputError(f'{where} has no "{id_field}", as the first entry has. Add it.')
            name = parse_id(value[id_field], where)
        text = _text_of(value, where, fields) if isinstance(value, dict) else value
        entries.append(Entry(name, _strings(text, where, fields), isinstance(text, list)))
    return Texts(source, entries, lined=not id_field)


def _text_of(record: Mapping[str, Any], where: str, fields: Sequence[str]) -> Any:
    for name in fields:
        if name in record:
            return record[name]
    raise InputError(
        f"{where} has the fields {reprlib.repr(list(record))}, and no text. "
        f"Name its field one of: {', '.join(fields)}."
    )


def _strings(value: Any, where: str, fields: Sequence[str]) -> list[str]:
    texts = []
    for text in value if isinstance(value, list | tuple) else [value]:
        text = _text_of(text, where, ["raw", *fields]) if isinstance(text, dict) else text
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
