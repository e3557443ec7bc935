"""A phase's checkpoints: arrays through Orbax, and beside them their checksums and the progress."""

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from nwsil.arrays import PyTree
from nwsil.data.io import storage
from nwsil.data.io.files import check_version, digest_of, read_json, write_json
from nwsil.errors import InputError, logger

FORMAT_VERSION = 2  # It adds `criterion`, and a best step of 0.
_INDEX = "checkpoint.json"  # Written last. Without it a folder is no checkpoint.
# Fields of the state whose stored names differ from those in the code.
_STORED_NAMES = {
    "algorithm": "memory",
    "discriminator_optimizer": "critic_optimizer",
    "reference_policy": "anchor",
    "rollout_policy": "trailing",
}


class Progress(NamedTuple):
    """`sums` and `warnings` are those of the log's coming line.

    A `best_step` of 0 is the phase's start. `criterion` is a digest of how `best_score` was found.
    """

    step: int = 0
    validated_step: int = 0
    best_step: int = 0
    best_score: float | None = None
    sums: dict[str, list[float]] | None = None
    warnings: list[str] | None = None
    seconds: float = 0.0
    criterion: str = ""


class Checkpoint(NamedTuple):
    """The best parameters travel with the state, so that the two can never disagree."""

    state: PyTree
    best: PyTree
    progress: Progress


class _DamagedError(Exception):
    pass


def save(folder: Path, checkpoint: Checkpoint, previous: int) -> None:
    """Saves whole or not at all, and only then drops all others but that of step `previous`.

    Those that are not earlier must be damaged, or this run would have resumed from them.
    """
    step, others = checkpoint.progress.step, _steps(folder)
    for later in (other for other in others if other >= step):
        with contextlib.suppress(_DamagedError):
            _read(folder / str(later))
            raise InputError(
                f"{folder} has a sound checkpoint of step {later}, but this run is at step {step}. "
                "Repeat the command, to resume from it."
            )
    storage.remove_partials(folder)
    with storage.new_folder(folder / str(step), last=_INDEX) as local:
        for item in ("state", "best"):
            arrays = ocp.args.StandardSave(_named(jax.device_get(getattr(checkpoint, item))))
            try:
                _checkpointer().save(local / item, args=arrays)
            except ValueError as error:  # How TensorStore reports a full disk.
                if code := re.search(r"os_error_code='(\d+)'", str(error)):
                    raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
                raise
        for marker in local.glob("*/commit_success.txt"):
            marker.write_bytes(b"")  # Orbax puts this machine's path there, and runs get shared.
        _write_index(local, checkpoint.progress, _checksums(local))
    for other in set(others) - {step, previous}:
        storage.remove(folder / str(other))


def record_validation(folder: Path, progress: Progress) -> None:
    """Validation follows a save and changes no array: if it is best, `state` holds the best."""
    place = folder / str(progress.step)
    _write_index(place, progress, read_json(place / _INDEX)["checksums"])


def exists(folder: Path) -> bool:
    return any((folder / str(step) / _INDEX).exists() for step in _steps(folder))


def restore(folder: Path, like: PyTree) -> Checkpoint:
    """The newest sound checkpoint. `like` is a state with the shapes to expect."""
    place, state, best, progress = _newest(folder)
    return Checkpoint(_fitted(place, state, like), _fitted(place, best, like.parameters), progress)


def restore_best(folder: Path, like: PyTree) -> PyTree:
    """The best parameters, or before any validation the newest, in the shapes of `like`."""
    place, state, best, progress = _newest(folder)
    return _fitted(place, best if progress.validated_step else _parameters(state), like)


def _steps(folder: Path) -> list[int]:
    return sorted(
        (int(name) for name in storage.names_in(folder) if name.isdecimal()), reverse=True
    )


def _newest(folder: Path) -> tuple[Path, dict[str, Any], dict[str, Any], Progress]:
    faults = []
    for step in _steps(folder):
        place = folder / str(step)
        try:
            found = _read(place)
        except _DamagedError as error:
            faults.append(f"The checkpoint {place} is damaged: {error}.")
            continue
        if faults:
            logger.warning("%s Going back to step %d.", " ".join(faults), step)
        return place, *found
    raise InputError(
        f"{' '.join(faults)} None is left. Restore one, or delete {folder} to start its phase anew."
    )


def _read(place: Path) -> tuple[dict[str, Any], dict[str, Any], Progress]:
    try:
        # Not `read_json`: a read that fails must not pass for damage.
        index = dict(json.loads((place / _INDEX).read_bytes()))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, TypeError, ValueError):
        raise _DamagedError(f"its {_INDEX} is missing or unreadable") from None
    check_version(place, index.get("format_version"), FORMAT_VERSION)
    if index.pop("digest", None) != digest_of(index):
        raise _DamagedError(f"its {_INDEX} has changed")
    with storage.local_copy(place, index["checksums"]) as local:
        for name, checksum in index["checksums"].items():
            if not (local / name).is_file() or _checksum(local / name) != checksum:
                raise _DamagedError(f"its file {name} is missing or has changed")
        state, best = (_checkpointer().restore(local / item) for item in ("state", "best"))
    progress = Progress(**index["progress"])
    return state, _parameters(state) if progress.best_step == progress.step else best, progress


def _parameters(state: dict[str, Any]) -> dict[str, Any]:
    names = (name for name in state if name.startswith("parameters-"))
    return {name.removeprefix("parameters-"): state[name] for name in names}


def _fitted(place: Path, stored: dict[str, Any], like: PyTree) -> PyTree:
    wanted = _named(like)
    for key in sorted({*wanted, *stored}):
        shapes = [getattr(side.get(key), "shape", "missing") for side in (stored, wanted)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"The checkpoint {place} does not fit this run: {key} is {shapes[0]} there and "
                f"{shapes[1]} here. Use the same model and features."
            )
    return jax.tree.unflatten(jax.tree.structure(like), [np.asarray(stored[key]) for key in wanted])


def _named(tree: PyTree) -> dict[str, Any]:
    """Arrays by their path, so that the stored form holds no Python class and no device."""

    def spelt(key: Any) -> str:
        field = getattr(key, "name", None)  # Of a named tuple, never of a model's parameters.
        return _STORED_NAMES.get(field or "") or jax.tree_util.keystr((key,), simple=True)

    return {"-".join(map(spelt, path)): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _checkpointer() -> ocp.Checkpointer:
    """For this host alone: every host holds the whole state."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksums(local: Path) -> dict[str, str]:
    return {file.relative_to(local).as_posix(): _checksum(file) for file in storage.files_in(local)}


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _write_index(place: Path, progress: Progress, checksums: dict[str, str]) -> None:
    index = {"format_version": FORMAT_VERSION, "progress": progress._asdict()}
    index["checksums"] = checksums
    write_json(place / _INDEX, index | {"digest": digest_of(index)})
