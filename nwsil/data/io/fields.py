"""Checked access to the fields of users' JSON records. `where` names the place in messages."""

import reprlib
from typing import Any

import numpy as np

from nwsil.errors import InputError


def parse_id(value: Any, where: str) -> str:
    """An id as text, so that 7, 7.0 and "7" name the same image."""
    whole = type(value) is int or isinstance(value, np.integer)
    if whole or (type(value) is float and value.is_integer()):
        return str(int(value))
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise InputError(f"{where}: an id must be text or a whole number, not {reprlib.repr(value)}.")


def field(record: Any, name: str, where: str) -> Any:
    """`record[name]`, for a record that may be any JSON value."""
    if not isinstance(record, dict):
        raise InputError(
            f'{where}: expected an object with "{name}", found {reprlib.repr(record)}.'
        )
    if name not in record:
        raise InputError(
            f'{where}: "{name}" is missing from an object with the fields '
            f"{reprlib.repr(list(record))}. Add it, or check its spelling."
        )
    return record[name]


def id_field(record: Any, name: str, where: str) -> str:
    return parse_id(field(record, name, where), f'{where}, "{name}"')


def list_field(record: Any, name: str, where: str) -> list[Any]:
    value = field(record, name, where)
    if not isinstance(value, list):
        raise InputError(f'{where}: "{name}" must be a list, not {reprlib.repr(value)}.')
    return value
