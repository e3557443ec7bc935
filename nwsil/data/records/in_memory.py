"""Records that a caller has in memory, as a file in the cache, so that one reader takes them."""

import json
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nwsil.data.io.cache_entries import cached
from nwsil.data.io.storage import write_atomically
from nwsil.errors import InputError

_FILE = "records.json"


def as_file(data: Any, field: str) -> Path:
    """`data` is a list of dicts, a DataFrame or a `Dataset`; or a dict of splits, or of columns."""

    def plain(value: Any) -> Any:
        """What JSON has for a value that it does not know."""
        if hasattr(value, "notna") and hasattr(value, "columns"):  # A DataFrame of pandas.
            return value.astype(object).where(value.notna(), None).to_dict("records")
        if hasattr(value, "to_dicts"):  # One of Polars.
            return value.to_dicts()
        if hasattr(value, "tolist"):
            return value.tolist()
        if hasattr(value, "isoformat"):
            return value.isoformat()
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Iterable) and not isinstance(value, bytes):
            return list(value)
        raise InputError(
            f"{field} holds {reprlib.repr(value)}, which is no text, number or list. "
            "Leave that column out."
        )

    text = json.dumps(data, default=plain)
    if text[0] not in "[{" or len(text) == 2:
        raise InputError(f"{field} is {reprlib.repr(data)}. Give a path, or some records.")

    def read(folder: Path) -> Path:
        return (folder / _FILE).resolve(strict=True)

    return cached("records", text, lambda folder: write_atomically(folder / _FILE, text), read)
