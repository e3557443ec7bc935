"""Turns a config's plain values into checked, typed settings."""

import contextlib
import dataclasses
import difflib
import math
import typing
from collections.abc import Iterable, Iterator, Mapping
from operator import ge, gt, le, lt
from typing import Any, Literal, TypeVar

from nwsil import plugins
from nwsil.errors import InputError

T = TypeVar("T")

_BOUNDS = {"at_least": ge, "above": gt, "at_most": le, "below": lt}
_KINDS = {bool: "True or False", int: "a whole number", float: "a finite number", str: "text"}


def bounded(default: Any, **bounds: float) -> Any:
    """A dataclass field with any of the bounds `at_least`, `above`, `at_most` and `below`."""
    return dataclasses.field(default=default, metadata={"bounds": bounds})


def added(default: Any, **bounds: float) -> Any:
    """As `bounded`, for a field that the first release lacked.

    While it has its default, runs do not record it. Their digests then equal those of older runs.
    """
    return dataclasses.field(default=default, metadata={"bounds": bounds, "added": True})


def derived(default: Any) -> Any:
    """A field that follows from others, so that no config has it, and no run records it."""
    return dataclasses.field(default=default, metadata={"derived": True})


def settable(settings: Any) -> dict[str, Any]:
    """A dataclass as plain values, for a config."""
    hidden = {field.name for field in dataclasses.fields(settings) if "derived" in field.metadata}
    return {x: value for x, value in dataclasses.asdict(settings).items() if x not in hidden}


def or_plugin(default: Any) -> Any:
    """A field of choices, which may also name the user's code."""
    return dataclasses.field(default=default, metadata={"plugin": True})


def recorded(settings: Any) -> dict[str, Any]:
    """A dataclass as plain values, for `run.json`."""
    values = ((field, getattr(settings, field.name)) for field in dataclasses.fields(settings))
    return {
        field.name: recorded(value) if dataclasses.is_dataclass(value) else value
        for field, value in values
        if "derived" not in field.metadata
        and ("added" not in field.metadata or value != field.default)
    }


def build(kind: type[T], values: Any, prefix: str = "") -> T:
    """An instance of the dataclass `kind`. Fields that `values` lacks keep their defaults.

    A dataclass refuses a combination of fields by raising `InputError` in `__post_init__`,
    with `{}` in the message wherever its place in the config belongs.
    """
    if not isinstance(values, Mapping):
        raise InputError(f"config.{prefix[:-1]} must be a section of fields, not {values!r}.")
    fields = {field.name: field for field in dataclasses.fields(typing.cast(Any, kind))}
    hints, checked = typing.get_type_hints(kind), {}
    for name, value in values.items():
        if name not in fields:
            raise unknown_field(prefix + name, (prefix + known for known in fields))
        checked[name] = _checked(hints[name], fields[name].metadata, value, prefix + name)
    with in_section(prefix):
        return kind(**checked)


@contextlib.contextmanager
def in_section(prefix: str) -> Iterator[None]:
    """Fills each `{}` of an `InputError` with the section's place, such as `config.wsil.`."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("{}", f"config.{prefix}")) from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one mapping with dotted names."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def unknown_field(name: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(name, list(known), n=1)
    cure = f"Did you mean config.{close[0]}?" if close else "See the fields with --print-config."
    return InputError(f"There is no field config.{name}. {cure}")


def _checked(hint: Any, metadata: Mapping[str, Any], value: Any, name: str) -> Any:
    if dataclasses.is_dataclass(hint):
        return build(typing.cast(type, hint), value, f"{name}.")
    if typing.get_origin(hint) is Literal:
        plugin = "plugin" in metadata
        if value not in typing.get_args(hint) and not (plugin and plugins.is_plugin(value)):
            choices = ", ".join(typing.get_args(hint))
            choices += f"; or your own, as {plugins.FORM}" if plugin else ""
            raise InputError(f"config.{name} is {value!r}. Choose one of: {choices}.")
        return value
    if hint is float and type(value) is int:
        value = float(value)
    if type(value) is not hint or (hint is float and not math.isfinite(value)):
        raise InputError(f"config.{name} must be {_KINDS[hint]}, not {value!r}.")
    for bound, limit in metadata.get("bounds", {}).items():
        if not _BOUNDS[bound](value, limit):
            raise InputError(
                f"config.{name} must be {bound.replace('_', ' ')} {limit}, not {value}."
            )
    return value
