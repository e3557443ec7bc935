"""The inputs that a file of references names beside them, for the metrics that need those."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nwsil.data.io.fields import parse_id
from nwsil.data.outputs.texts import Texts
from nwsil.data.records.names import folded
from nwsil.errors import InputError

_FIELDS = ("objects", "concepts", "mr", "meaningrepresentation", "source", "input")


def with_inputs(references: Texts) -> Texts:
    """Takes them out of the records, which pairing by position forgets."""
    first = references.entries[0].record if references.entries else {}
    field = next((x for name in _FIELDS for x in first if folded(x) == name), None)
    if field is None:
        return references
    entries = [entry._replace(input=entry.record.get(field)) for entry in references.entries]
    return references._replace(entries=entries)


def inputs_of(references: Texts, ids: Collection[str]) -> list[str]:
    """In the order of `ids`, or none at all if an item lacks its own."""
    found = {x.id: x.input for x in references.entries if x.input is not None}
    return [as_text(found[name]) for name in ids] if found.keys() >= set(ids) else []


def given_inputs(inputs: Any, ids: Sequence[str]) -> list[str]:
    """The Python argument `inputs`: a list in the order of `ids`, or a mapping by id."""
    if isinstance(inputs, Mapping):
        by_id = {parse_id(name, "`inputs`"): value for name, value in inputs.items()}
        inputs = [by_id[name] for name in ids if name in by_id]
    if isinstance(inputs, str) or not isinstance(inputs, Collection) or len(inputs) != len(ids):
        raise InputError(
            f"`inputs` must be a list or a dict, with one for each of {len(ids)} items."
        )
    return list(map(as_text, inputs))


def as_text(value: Any) -> str:
    """
    >>> as_text([{"label": "dog", "box": [0.5, 0.5, 0.4, 0.3]}, "couch"])
    'dog, couch'
    """
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    return str(value.get("label", "") if isinstance(value, Mapping) else value)
