"""Users' own code, named in a config as `FILE.py:NAME` or `package.module:NAME`."""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError, failing_place

_NAME = re.compile(r"(.+\.py|\w[\w.]*):(\w+)")
FORM = "FILE.py:NAME or package.module:NAME"


def is_plugin(text: object) -> bool:
    return isinstance(text, str) and bool(_NAME.fullmatch(text))


def names_in(field: str) -> list[str]:
    """The plugins of a field that may name several.

    >>> names_in("a,b.py:f, my.module:g"), names_in("")
    (['a,b.py:f', 'my.module:g'], [])
    """
    return [name.strip() for name in re.sub(r"(:\w+)\s*,", "\\1\n", field).splitlines()]


def file_of(name: str) -> Path | None:
    source = name.rpartition(":")[0]
    return expand_home(source) if source.endswith(".py") else None


def load_plugin(name: str, field: str) -> Any:
    if not is_plugin(name):
        raise InputError(f"config.{field} is {name!r}. Write it as {FORM}.")
    (source, _, attribute), path = name.rpartition(":"), file_of(name)
    if path and not path.is_file():
        raise InputError(f"config.{field} names {path}, which does not exist. Correct the path.")
    with users_code(name, f"config.{field}"):
        module = _module_at(path) if path else importlib.import_module(source)
    if not callable(getattr(module, attribute, None)):
        raise InputError(f"config.{field}: {source} defines no function or class {attribute}.")
    return getattr(module, attribute)


@contextlib.contextmanager
def users_code(name: str, what: str) -> Iterator[None]:
    """Turns a failure inside the plugin `name` into one message, with the line if it has one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not is_plugin(name):
            raise
        module = sys.modules.get(name.rpartition(":")[0])
        path = os.path.abspath(str(file_of(name) or getattr(module, "__file__", None)))
        where = failing_place(error, path) or name
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{what} failed in {where}: {type(error).__name__}: {reason}") from None


def _module_at(path: Path) -> Any:
    """Runs each version of a file once. Flax's modules need theirs to be in `sys.modules`."""
    place, source = os.path.abspath(str(path)), path.read_bytes()
    name = f"nwsil_plugin_{hashlib.sha256(os.fsencode(place) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, place)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader, which would leave a __pycache__ in a run's folder.
            exec(compile(source, place, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
