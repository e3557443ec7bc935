"""Which fields of a user's record are its source and its references, and the text in them."""

import ast
import collections
import functools
import json
import re
import reprlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from nwsil.data.io.tables import Record
from nwsil.data.tokenizers.word_splitting import clean
from nwsil.errors import InputError

_SOURCES = (
    "source|src|input|mr|meaningrepresentation|prompt|instruction|question|context|document|"
    "article|dialogue|original|complex|concept"
)
_REFERENCES = (
    "reference|ref|humanreference|target|tgt|trg|output|completion|response|answer|summary|"
    "summaries|highlight|simple|simplification|paraphrase|translation|description"
)
_USUAL = {
    role: re.compile(rf"(?:{names})(?:text|sentence)?s?")
    for role, names in (("source", _SOURCES), ("target", _REFERENCES))
}
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING.pattern})\s*(?:,\s*)?)*\]", re.DOTALL)
_LIST_START = re.compile(r"""\[\s*['"].*['"]\s*\]""", re.DOTALL)
# What people put between references in one cell. The first is text in no language.
_SURE_MARK, _LIKELY_MARK = re.compile(r"\|\|+|<sep>"), re.compile(r"\||(?<=[.!?]);")
_MARK_IN_PLURAL = re.compile(r"[|;]|(?<=[.!?])\s*\n")


@dataclass(frozen=True)
class Columns:
    """The config's `data.source`, `data.target` and `data.separator`. Empty ones are found.

    >>> records = [Record("row 1", {"ID": 7, "MR": "a", "Ref 1": "b", "Ref 2": ["c", "d"]})]
    >>> list(Columns().read(records))
    [('row 1', 'a', ['b', 'c', 'd'])]
    """

    source: str = ""
    target: str = ""
    separator: str = ""

    def is_column(self, name: str) -> bool:
        return _stem(name) == "text" or any(self._plays(role, name) for role in _USUAL)

    def read(self, records: Iterable[Record]) -> Iterator[tuple[str, str, list[str]]]:
        """Each record's place, source and references. Blank records are left out."""
        cells, suspects = 0, []
        for where, fields in map(_unnested, records):
            if not any(fields.values()):
                continue
            source, references = self._source(where, fields), []
            for name in self._reference_names(where, fields):
                value = fields[name]
                if isinstance(value, str) and value:
                    cells += 1
                    if not self.separator and (mark := _LIKELY_MARK.search(value)):
                        suspects.append((where, name, mark[0]))
                references += self._references(value, where, name)
            if not source and references:
                raise InputError(
                    f"{where} has a reference but no source. Repeat the source in each of its "
                    "rows, unmerging any merged cells, or delete the row."
                )
            if source:
                yield where, source, references
        if 2 * len(suspects) > cells:
            raise _unsure_list(*suspects[0])

    def sources(self, records: Iterable[Record]) -> Iterator[str]:
        """Of records that need no references."""
        filled = (record for record in map(_unnested, records) if any(record.fields.values()))
        return filter(None, (self._source(*record) for record in filled))

    def _source(self, where: str, fields: dict[str, Any]) -> str:
        names = self._names("source", where, fields)
        one = fields[names[0]] if len(names) == 1 else {name: fields[name] for name in names}
        return clean(_text(one, where))

    def _reference_names(self, where: str, fields: dict[str, Any]) -> list[str]:
        names = self._names("target", where, fields)
        # GEM's sets give "target" in training, and repeat it among "references" elsewhere.
        lists = [name for name in names if _stem(name) == "references" and fields[name]]
        return lists if lists and not self.target else names

    def _names(self, role: str, where: str, fields: dict[str, Any]) -> list[str]:
        try:
            return _chosen(self, role, tuple(fields))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    def _plays(self, role: str, name: str) -> bool:
        if not (named := getattr(self, role)):
            other = "target" if role == "source" else "source"
            taken = getattr(self, other) and self._plays(other, name)
            return not taken and bool(_USUAL[role].fullmatch(_stem(name)))
        wanted = set(map(_folded, named.split(",")))
        return _folded(name) in wanted or (role == "target" and _stem(name) in wanted)

    def _references(self, value: Any, where: str, name: str) -> list[str]:
        if isinstance(value, dict) and "text" in value:  # As SQuAD's answers are.
            value = value["text"]
        if isinstance(value, str) and self.separator != "none":
            value = self._listed(value.strip(), where, name)
        texts = value if isinstance(value, list | tuple) else [value]
        texts = [x.get("text", x) if isinstance(x, dict) else x for x in texts]
        if odd := [x for x in texts if isinstance(x, dict | list | tuple)]:
            raise InputError(f"{where}: {name} holds {reprlib.repr(odd[0])}. Write it as a string.")
        return list(filter(None, (clean(_text(text, where)) for text in texts)))

    def _listed(self, cell: str, where: str, name: str) -> list[str]:
        if (listed := list_in_cell(cell)) is not None:
            return listed
        if _LIST_START.fullmatch(cell):
            raise InputError(
                f"{where}: {name} looks like a list, but its quotes do not match. Correct them, "
                "or set config.data.separator=none if it is one reference."
            )
        if self.separator:
            return cell.split("\n" if self.separator == "newline" else self.separator)
        is_plural = _stem(name).endswith("s") and _stem(name) == _folded(name)
        if mark := _SURE_MARK.search(cell) or (is_plural and _MARK_IN_PLURAL.search(cell)):
            raise _unsure_list(where, name, mark[0])
        return [cell]


@functools.lru_cache(maxsize=64)
def _chosen(columns: Columns, role: str, names: tuple[str, ...]) -> list[str]:
    found = [name for name in names if columns._plays(role, name)]
    what, cure = "source" if role == "source" else "references", f"config.data.{role}"
    if named := getattr(columns, role):
        for one in named.split(","):
            if not any(_folded(one) in (_folded(name), _stem(name)) for name in found):
                raise InputError(
                    f"{cure} names {one.strip()!r}, but the columns are {_listing(names)}."
                )
        return found
    other = "target" if role == "source" else "source"
    if not found and (role == "source" or any(columns._plays(other, name) for name in names)):
        found = [x for x in names if _stem(x) == "text" and not columns._plays(other, x)]
    if not found:
        usual = "source, input or mr" if role == "source" else "target, output or ref"
        raise InputError(
            f"no column holds the {what}: there are {_listing(names)}. Name one {usual}, in a "
            f"header if there is none, or set {cure} to its name."
        )
    stems = collections.Counter(map(_stem, found))
    alike = len(stems) == 1 or stems.keys() == {"target", "references"}
    if len(found) > 1 and (role == "source" or not alike):
        raise InputError(
            f"any of the columns {_listing(found)} could hold the {what}. Set {cure} to one, or "
            "to several with commas between."
        )
    return found


def list_in_cell(cell: str) -> list[str] | None:
    """The strings of a list that pandas or JSON wrote into one cell, or None if it is no list."""
    return list(map(_unquoted, _STRING.findall(cell))) if _LIST.fullmatch(cell) else None


def _unnested(record: Record) -> Record:
    """Hugging Face's translation sets keep their languages under "translation"."""
    inner = record.fields.get("translation")
    return record._replace(fields=inner) if isinstance(inner, dict) else record


def _text(value: Any, where: str) -> str:
    """A source that is data is written out.

    >>> _text({"name": "Ola", "pets": ["dog", "cat"], "age": 7, "job": None}, "")
    'name: Ola | pets: dog, cat | age: 7'
    """
    if isinstance(value, dict):
        parts = ((name, _text(one, where).strip()) for name, one in value.items())
        return " | ".join(f"{name}: {text}" for name, text in parts if text)
    if isinstance(value, list | tuple):
        return ", ".join(_text(one, where) for one in value)
    try:
        absent = value is None or value != value  # pandas writes NaN for an empty cell.
        text = "" if absent else value.decode() if isinstance(value, bytes) else str(value)
        text.encode()  # JSON can spell half of a surrogate pair.
    except UnicodeError:
        raise InputError(f"{where}: {reprlib.repr(value)} is not UTF-8 text. Correct it.") from None
    return text


def _unquoted(literal: str) -> str:
    """A string as JSON or Python writes it."""
    try:
        return json.loads(literal, strict=False)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # Of backslashes that escape nothing.
            try:
                return ast.literal_eval(literal.replace("\n", " "))
            except (SyntaxError, ValueError):
                return literal[1:-1]


def _unsure_list(where: str, name: str, mark: str) -> InputError:
    separator = "newline" if "\n" in mark else repr(mark)
    return InputError(
        f"{where}: {name} may hold several references in one cell. If so, set "
        f"config.data.separator={separator}, and if not, config.data.separator=none."
    )


def _listing(names: Iterable[str]) -> str:
    return ", ".join(reprlib.repr(name) for name in list(names)[:12])


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


@functools.lru_cache(maxsize=256)
def _stem(name: str) -> str:
    return _folded(name).rstrip("0123456789")
