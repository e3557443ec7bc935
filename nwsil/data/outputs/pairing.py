"""Which field ties outputs to references, where their usual ids do not."""

import itertools
from collections.abc import Sequence

from nwsil.data.io.fields import parse_id
from nwsil.data.outputs.texts import Texts
from nwsil.data.records.names import folded, role_of, stem
from nwsil.errors import InputError, logger

# Fields that name an item in a file that stands alone, besides the usual ids.
_ITEM_FIELDS = (
    "filename",
    "image",
    "imagename",
    "imagepath",
    "imgid",
    "video",
    "videoname",
    "mr",
    "source",
    "input",
)
_TEXT_ROLES = ("gold", "answer", "prediction", "text", "prose")
_ID = ""  # Stands for a file's own ids among its fields.
_CURE = (
    "Name the field that does with --id-column, or if their order is the same add --by-position."
)

_Columns = dict[str, list[str]]


def with_item_ids(texts: Texts) -> Texts:
    """With ids from a field such as `file_name`, if it has none or they number its rows."""
    columns = _columns(texts) if texts.lined or folded(texts.id_field) == "id" else {}
    ids = next((columns[x] for name in _ITEM_FIELDS for x in columns if folded(x) == name), None)
    is_better = ids and (texts.lined or len(set(ids)) < len(set(columns[_ID])))
    return _keyed(texts, ids) if ids and is_better else texts


def in_order(texts: Texts, *, merges: bool) -> Texts:
    """With its items numbered as they first appear. It `merges` the entries of one item."""
    if (texts := with_item_ids(texts) if merges else texts).lined or not merges:
        entries = [x._replace(id=str(n), record={}) for n, x in enumerate(texts.entries, 1)]
        return texts._replace(entries=entries, lined=True, id_field="")
    numbers = {name: str(n) for n, name in enumerate(dict.fromkeys(x.id for x in texts.entries), 1)}
    entries = [x._replace(id=numbers[x.id], record={}) for x in texts.entries]
    return Texts(texts.source, entries, lined=False)


def paired(outputs: Texts, references: Sequence[Texts]) -> tuple[Texts, Sequence[Texts]]:
    """The same texts, with ids from any field that the two sides share."""
    first = references[0]
    if not (outputs.entries and first.entries):
        return outputs, references
    ours, theirs = _columns(outputs), _columns(first)
    if not (pair := _shared_field(outputs, first, ours, theirs)) or pair == (_ID, _ID):
        return outputs, references
    values = ours[pair[0]]
    if not first.lined:  # Keep the references' ids, if the field only spells them differently.
        ids = dict(zip(theirs[pair[1]], theirs[_ID], strict=True))
        if len(ids) == len(set(theirs[_ID])):
            return _keyed(outputs, [ids.get(value, value) for value in values]), references
    keyed = [_keyed(x, found) if (found := _columns(x).get(pair[1])) else x for x in references]
    return _keyed(outputs, values), keyed


def _shared_field(
    outputs: Texts, references: Texts, ours: _Columns, theirs: _Columns
) -> tuple[str, str] | None:
    """The two sides' names for it, or None to pair them as they are."""
    both = f"{outputs.source} and {references.source}"
    alike = [(a, b) for a, b in itertools.product(ours, theirs) if folded(a) == folded(b)]
    telling = [(a, b) for a, b in alike if len(set(ours[a])) > 1]
    if (
        outputs.lined
        and references.lined
        and telling
        and all(ours[a] == theirs[b] for a, b in telling)
    ):
        return None
    distinct = [name for name, values in ours.items() if len(set(values)) == len(values)]
    sets = {name: set(values) for name, values in theirs.items()} if distinct else {}
    fits = [(a, b) for a in distinct for b in theirs if sets[b].issuperset(ours[a])]

    def is_sure(a: str, b: str) -> bool:
        """Numbers in two fields may agree by chance."""
        if not all(map(str.isdecimal, ours[a])) or (a, b) == (_ID, _ID):
            return True
        names = folded(a or outputs.id_field), folded(b or references.id_field)
        same = names[0] == names[1] and (outputs.lined or references.lined)
        return same or (names[1] == "imgid" and (_ID, _ID) not in fits)

    if fits := [pair for pair in fits if is_sure(*pair)]:
        fits.sort(key=lambda pair: pair != (_ID, _ID))
        firsts = [dict(zip(theirs[b][::-1], itertools.count())) for _, b in fits]
        rows = [[first[x] for x in ours[a]] for (a, _), first in zip(fits, firsts, strict=True)]
        if other := next((pair for pair, x in zip(fits, rows, strict=True) if x != rows[0]), None):
            fields = (a or outputs.id_field or "id" for a, _ in (fits[0], other))
            raise InputError(
                f"{both} pair differently by {' and by '.join(fields)}. Choose with --id-column."
            )
        return fits[0]
    if not (outputs.lined or references.lined):
        return None
    for a, b in telling:  # Alignment then says what is missing or repeated.
        if a in distinct or sorted(ours[a]) == sorted(theirs[b]):
            return a, b
    sides = [
        [x for x in distinct if len(ours[x]) > 1],
        [x for x in theirs if len(set(theirs[x])) > 1],
    ]
    if outputs.lined and references.lined and (names := ", ".join([*sides[0], *sides[1]])):
        if all(sides) or "table" in (outputs.form, references.form):
            raise InputError(
                f"The records of {both} differ in {names}, but no field pairs them. {_CURE}"
            )
        logger.warning("%s are paired by position, as only one of them has %s.", both, names)
    return None


def _columns(texts: Texts) -> _Columns:
    """The fields that could name an item: those with text or a whole number in every record."""
    columns = {} if texts.lined else {_ID: [entry.id for entry in texts.entries]}
    for name in texts.entries[0].record if texts.entries else ():
        is_text = role_of(name) in _TEXT_ROLES or stem(name) in ("", "captionstr")
        if name != texts.id_field and not is_text:
            values = [entry.record.get(name) for entry in texts.entries]
            if all(type(x) is int or (isinstance(x, str) and x.strip()) for x in values):
                columns[name] = [" ".join(parse_id(x, texts.source).split()) for x in values]
    return columns


def _keyed(texts: Texts, ids: Sequence[str]) -> Texts:
    entries = [entry._replace(id=name) for entry, name in zip(texts.entries, ids, strict=True)]
    return texts._replace(entries=entries, lined=False)
