"""A record of arrays as one safetensors file, which runs no code when it is read."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nwsil.errors import InputError

PathLike = str | os.PathLike[str]
_FORMAT_VERSION = 1


def save_arrays(path: PathLike, kind: str, arrays: Mapping[str, Any], **values: Any) -> None:
    """`kind` names the record in messages. Arrays that are None are left out."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    header = json.dumps({"kind": kind, "format_version": _FORMAT_VERSION, **values})
    present = {name: np.ascontiguousarray(x) for name, x in arrays.items() if x is not None}
    try:
        save_file(present, os.path.expanduser(path), {"nwsil": header})
    except (SafetensorError, OSError) as error:
        raise InputError(f"Cannot write {path} ({error}). Name a file in a local folder.") from None


def load_arrays(
    path: PathLike, kind: str, names: Sequence[str], optional: str = ""
) -> tuple[list[Any], dict[str, Any]]:
    """The arrays `names`, with None for an `optional` one that is missing; and the other values."""
    from safetensors import SafetensorError, safe_open

    cure = f"Name a local file that a {kind}'s `save` wrote."
    try:
        with safe_open(os.path.expanduser(path), "np") as file:
            header = json.loads((file.metadata() or {}).get("nwsil", "{}"))
            if header.get("kind") != kind:
                raise InputError(f"{path} holds no {kind}. {cure}")
            if header.get("format_version") != _FORMAT_VERSION:
                raise InputError(f"{path} was saved by a newer nwsil. Upgrade nwsil.")
            missing = {optional} - set(file.keys())
            return [None if x in missing else file.get_tensor(x) for x in names], header
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read {path} ({error}). {cure}") from None
