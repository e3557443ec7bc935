"""The files of a pretrained model, in a folder or on the Hugging Face Hub.

Only JSON, text, SentencePiece and safetensors files are ever read.
"""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy, and so safetensors, bfloat16.)
import numpy as np
from safetensors import SafetensorError, safe_open

from nwsil.data.io.files import read_json
from nwsil.data.io.location import listing
from nwsil.data.io.storage import expand_home
from nwsil.data.pretrained import hub
from nwsil.errors import InputError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class ModelFiles:
    """`name` is a folder's absolute path, or a name on the Hub, which then has a `revision`.

    Any file that `overlay` has is taken from there.
    """

    name: str
    revision: str = ""
    setting: str = "config.model.pretrained"  # What names it, for messages.
    is_adapter: bool = False
    overlay: "ModelFiles | None" = None

    @classmethod
    def find(cls, name: str, setting: str = setting, revision: str = "") -> "ModelFiles":
        """From `FOLDER`, `OWNER/MODEL` or `OWNER/MODEL@REVISION`. A branch becomes its commit."""
        if (folder := expand_home(name)).is_dir():
            is_adapter = (folder / ADAPTER_CONFIG).is_file()
            return cls(os.path.abspath(folder), is_adapter=is_adapter)
        if folder.exists() or name.startswith((".", "/", "~")) or "://" in name:
            raise InputError(
                f"{setting} names {name}, which is no local folder. "
                "Name the one that holds config.json, or a model on the Hugging Face Hub."
            )
        name, _, named = name.partition("@")
        files = cls(name, named or revision or "main", setting)
        for file in files._cached_first("config.json", ADAPTER_CONFIG):
            if path := files.path(file):
                return replace(files, revision=path.parent.name, is_adapter=file == ADAPTER_CONFIG)
        raise InputError(f"Cannot load the model {name}: the Hub answers 404. Correct {setting}.")

    def path(self, file: str) -> Path | None:
        """Downloads it if need be. None if the model has no such file."""
        if self.overlay and (path := self.overlay.path(file)):
            return path
        if self.revision:
            return hub.download(self.name, self.revision, file, self.setting)
        return path if (path := Path(self.name, file)).is_file() else None

    def needed(self, file: str) -> Path:
        if path := self.path(file):
            return path
        held = f" It holds: {listing(Path(self.name))}." if os.path.isdir(self.name) else ""
        raise InputError(f"{self.name} has no {file}.{held} Name a whole Hugging Face model.")

    def settings(self, file: str) -> dict[str, Any]:
        """The fields of a JSON file that a model may lack."""
        fields = read_json(path) if (path := self.path(file)) else {}
        if not isinstance(fields, dict):
            raise InputError(f"{path} must hold a JSON object. Save the model again.")
        return fields

    @cached_property
    def shards(self) -> list[Path]:
        weights = ADAPTER_WEIGHTS if self.is_adapter else WEIGHTS
        if self._cached_first(weights, INDEX)[0] == weights and (single := self.path(weights)):
            return [single]
        if isinstance(places := self.settings(INDEX).get("weight_map"), dict) and places:
            return [
                self.needed(name) for name in sorted({Path(str(x)).name for x in places.values()})
            ]
        raise InputError(
            f"{self.name} has no {weights}. nwsil never loads pickled weights, such as "
            "pytorch_model.bin, as they can run code. If you trust them, load the model with "
            "transformers, call its save_pretrained, and name that folder."
        )

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the weights' files, one after the other."""
        digest = hashlib.sha256()
        for shard in self.shards:
            with shard.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
        return digest.hexdigest()

    @property
    def tensors(self) -> list[str]:
        return list(self._tensors)

    def check(self, shapes: dict[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            _, found, kind = self._tensors.get(name, (None, "missing", "F32"))
            if found != shape:
                raise InputError(
                    f"The weight {name} of {self.name} is {found}, but its config.json asks for "
                    f"{shape}. Save the whole model again."
                )
            if kind not in _FLOATS:
                raise InputError(
                    f"{self.name} stores {name} as {kind}. Choose an unquantised model."
                )

    def dtype(self) -> str:
        """The number type of the largest tensor."""
        _, _, kind = max(self._tensors.values(), key=lambda tensor: math.prod(tensor[1]))
        return _FLOATS.get(kind, "float32")

    def read(self, tensor: str) -> np.ndarray:
        # Opened anew each time, so that the file's pages do not pile up in the process's memory.
        with safe_open(self._tensors[tensor][0], "np") as file:
            return file.get_tensor(tensor)

    def _cached_first(self, *files: str) -> list[str]:
        """Of files that stand in for each other, one in the cache needs no request."""
        if not self.revision:
            return list(files)
        return sorted(files, key=lambda file: not hub.is_cached(self.name, self.revision, file))

    @cached_property
    def _tensors(self) -> dict[str, tuple[Path, tuple[int, ...], str]]:
        tensors = {}
        for shard in self.shards:
            try:
                with safe_open(shard, "np") as file:
                    for name in file.keys():  # noqa: SIM118  (It is no mapping.)
                        tensor = file.get_slice(name)
                        tensors[name] = shard, tuple(tensor.get_shape()), tensor.get_dtype()
            except (SafetensorError, OSError) as error:
                raise InputError(
                    f"{shard} is not a whole safetensors file ({error}). Download it again; in a "
                    "git checkout, run git lfs pull."
                ) from None
        return tensors
