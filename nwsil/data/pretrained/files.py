"""The files of a pretrained model, in a folder or on the Hugging Face Hub.

Only JSON, text, SentencePiece and safetensors files are ever read.
"""

import hashlib
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy, and so safetensors, bfloat16.)
import numpy as np
from safetensors import SafetensorError, safe_open

from nwsil.data.io.files import read_json
from nwsil.data.io.location import listing, offline_setting
from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class ModelFiles:
    """`name` is a folder's absolute path, or a name on the Hub, which then has a `revision`."""

    name: str
    revision: str = ""
    setting: str = "config.model.pretrained"  # What names it, for messages.

    @classmethod
    def find(cls, name: str, setting: str = setting) -> "ModelFiles":
        """From `FOLDER`, `OWNER/MODEL` or `OWNER/MODEL@REVISION`. A branch becomes its commit."""
        if (folder := expand_home(name)).is_dir():
            return cls(os.path.abspath(folder))
        if folder.exists() or name.startswith((".", "/", "~")) or "://" in name:
            raise InputError(
                f"{setting} names {name}, which is no local folder. "
                "Name the one that holds config.json, or a model on the Hugging Face Hub."
            )
        name, _, revision = name.partition("@")
        files = cls(name, revision or "main", setting)
        return replace(files, revision=files.needed("config.json").parent.name)

    def path(self, file: str) -> Path | None:
        """Downloads it if need be. None if the model has no such file."""
        if self.revision:
            return self._download(file)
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
        if single := self.path(WEIGHTS):
            return [single]
        if isinstance(places := self.settings(INDEX).get("weight_map"), dict) and places:
            return [
                self.needed(name) for name in sorted({Path(str(x)).name for x in places.values()})
            ]
        raise InputError(
            f"{self.name} has no {WEIGHTS}. nwsil never loads pickled weights, such as "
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

    def read(self, tensor: str) -> np.ndarray:
        # Opened anew each time, so that the file's pages do not pile up in the process's memory.
        with safe_open(self._tensors[tensor][0], "np") as file:
            return file.get_tensor(tensor)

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

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import (
            _CACHED_NO_EXIST,
            errors,
            hf_hub_download,
            try_to_load_from_cache,
        )

        name, offline = self.name, bool(offline_setting())
        try:
            if try_to_load_from_cache(name, file, revision=self.revision) is _CACHED_NO_EXIST:
                return None
            return Path(
                hf_hub_download(name, file, revision=self.revision, local_files_only=offline)
            )
        except errors.GatedRepoError:
            cause = "it is gated. Accept its terms on the Hub, and set HF_TOKEN"
        except errors.RevisionNotFoundError:
            cause = f"it has no revision {self.revision}. Correct what follows the @"
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            cause = (
                "it is neither a folder nor a public model on the Hugging Face Hub. Correct "
                f"{self.setting}, or for a private model set HF_TOKEN"
            )
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 lacks the header by which the Hub says that a file does not exist.
            if file != "config.json" and (
                _status(error.__cause__) == 404 or self._was_downloaded(file)
            ):
                return None
            reason = "NWSIL_OFFLINE is set" if offline else _refusal(error.__cause__)
            cause = f"its {file} is not in the cache, and {reason}. Download it, or name a folder"
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # Each HTTP library has errors of its own.
            cause = f"{_refusal(error)}. Check the name and your access, or name a folder"
        raise InputError(f"Cannot load the model {name}: {cause}.")

    def _was_downloaded(self, other: str) -> bool:
        """If the weights are in the cache, then a file that is not there does not exist."""
        from huggingface_hub import try_to_load_from_cache

        names = {WEIGHTS, INDEX} - {other}
        found = (try_to_load_from_cache(self.name, x, revision=self.revision) for x in names)
        return not other.startswith("model-") and any(isinstance(path, str) for path in found)


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _refusal(error: BaseException | None) -> str:
    status = _status(error)
    return f"the Hub answers {status}" if status else "the Hub cannot be reached"
