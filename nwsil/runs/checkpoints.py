"""A phase's checkpoints: arrays through Orbax, and beside them their checksums and the progress."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.data.io import storage
from nwsil.data.io.files import check_version, digest_of, read_json, write_json
from nwsil.device_axis import is_shard
from nwsil.errors import InputError, logger
from nwsil.runs import hosts, stored_arrays

# Version 2 adds `criterion`, and a best step of 0. `current_name` has what version 3 changes.
FORMAT_VERSION = 3
_INDEX = "checkpoint.json"  # Written last. Without it a folder is no checkpoint.
_PARAMETERS = "parameters-"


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
    state_bytes_per_device: int = 0


class Checkpoint(NamedTuple):
    """The best parameters travel with the state, so that the two can never disagree."""

    state: PyTree
    best: PyTree
    progress: Progress


class _DamagedError(Exception):
    pass


class _Sound(NamedTuple):
    """A checkpoint whose checksums hold. Its arrays can be read from `arrays`."""

    place: Path
    arrays: Path
    progress: Progress


def save(folder: Path, checkpoint: Checkpoint, previous: int) -> None:
    """Saves whole or not at all, and only then drops all others but that of step `previous`.

    All hosts call it. The first writes alone, unless the arrays are divided among them.
    """
    step = checkpoint.progress.step
    target = folder / str(step)
    others: list[int] = []

    def make_room() -> None:
        others.extend(_steps(folder))
        _refuse_to_replace(folder, [other for other in others if other >= step], step)
        storage.remove_partials(folder)

    def write_alone() -> None:
        with storage.new_folder(target, last=_INDEX) as local:
            _write_arrays(local, checkpoint, together=False)
            _seal(local, checkpoint.progress)

    def drop_others() -> None:
        for other in set(others) - {step, previous}:
            storage.remove(folder / str(other))

    hosts.on_first(make_room)
    if stored_arrays.spans_hosts(checkpoint.state):
        _write_together(target, checkpoint)
    else:
        hosts.on_first(write_alone)
    hosts.on_first(drop_others)


def record_validation(folder: Path, progress: Progress) -> None:
    """Validation follows a save and changes no array: if it is best, `state` holds the best."""
    place = folder / str(progress.step)
    _write_index(place, progress, read_json(place / _INDEX)["checksums"])


def exists(folder: Path) -> bool:
    return any((folder / str(step) / _INDEX).exists() for step in _steps(folder))


def restore(folder: Path, like: PyTree) -> Checkpoint:
    """The newest sound checkpoint. `like` is a state with the shapes, and any shards, to expect."""
    with _newest(folder, stored_arrays.spans_hosts(like)) as found:
        best_is_newest = found.progress.best_step == found.progress.step
        best = _parameters(found, like.parameters, from_state=best_is_newest)
        return Checkpoint(_fitted(found, "state", like), best, found.progress)


def restore_best(folder: Path, like: PyTree) -> PyTree:
    """The best parameters, or before any validation the newest, in the shapes of `like`."""
    with _newest(folder, stored_arrays.spans_hosts(like)) as found:
        progress = found.progress
        from_state = progress.best_step == progress.step or not progress.validated_step
        return _parameters(found, like, from_state=from_state)


def current_name(stored: str) -> str | None:
    """An array's name since version 3, or None if the state no longer has that array.

    Before, a KL penalty kept the method's state under its own, and a discriminator in its anchor.

    >>> current_name("memory-method-buffer-tokens"), current_name("memory-anchor-critic-bias")
    ('memory-buffer-tokens', None)
    """
    name = re.sub(r"^memory-method\b", "memory", stored)
    return None if name.startswith("memory-anchor-critic-") else name


def _steps(folder: Path) -> list[int]:
    return sorted(
        (int(name) for name in storage.names_in(folder) if name.isdecimal()), reverse=True
    )


def _refuse_to_replace(folder: Path, later: list[int], step: int) -> None:
    """The `later` checkpoints must be damaged, or this run would have resumed from them."""
    for other in later:
        with contextlib.suppress(_DamagedError), _opened(folder / str(other), together=False):
            raise InputError(
                f"{folder} has a sound checkpoint of step {other}, but this run is at step {step}. "
                "Repeat the command, to resume from it."
            )


def _write_arrays(place: Path, checkpoint: Checkpoint, *, together: bool) -> None:
    stored_arrays.write(place / "state", checkpoint.state, together=together)
    stored_arrays.write(place / "best", checkpoint.best, together=together)


def _write_together(target: Path, checkpoint: Checkpoint) -> None:
    staged = storage.shared_staging(target)

    def publish() -> None:
        _seal(staged, checkpoint.progress)
        storage.finish_staging(staged, target)

    with storage.writing(target):
        hosts.on_first(partial(storage.remove, staged))
        _write_arrays(staged, checkpoint, together=True)
        hosts.on_first(publish)


def _seal(place: Path, progress: Progress) -> None:
    names = storage.names_below(place)
    for name in (name for name in names if name.endswith("commit_success.txt")):
        (place / name).write_bytes(
            b""
        )  # Orbax puts this machine's path there, and runs get shared.
    _write_index(place, progress, {name: _stored_checksum(place, name) for name in names})


@contextlib.contextmanager
def _newest(folder: Path, together: bool = False) -> Iterator[_Sound]:
    faults = []
    for step in _steps(folder):
        with contextlib.ExitStack() as stack:
            try:
                found = stack.enter_context(_opened(folder / str(step), together))
            except _DamagedError as error:
                faults.append(f"The checkpoint {folder / str(step)} is damaged: {error}.")
                continue
            if faults:
                logger.warning("%s Going back to step %d.", " ".join(faults), step)
            yield found
            return
    raise InputError(
        f"{' '.join(faults)} None is left. Restore one, or delete {folder} to start its phase anew."
    )


@contextlib.contextmanager
def _opened(place: Path, together: bool) -> Iterator[_Sound]:
    """`together`, the hosts share out the checksums, and each reads its shards where they lie."""
    try:
        # Not `read_json`: a read that fails must not pass for damage.
        index = dict(json.loads((place / _INDEX).read_bytes()))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, TypeError, ValueError):
        raise _DamagedError(f"its {_INDEX} is missing or unreadable") from None
    check_version(place, index.get("format_version"), FORMAT_VERSION)
    if index.pop("digest", None) != digest_of(index):
        raise _DamagedError(f"its {_INDEX} has changed")
    checksums = index["checksums"]
    names = list(checksums)
    readable = contextlib.nullcontext(place) if together else storage.local_copy(place, names)
    with readable as arrays:
        own = names[jax.process_index() :: jax.process_count()] if together else names
        changed = np.array(
            [name in own and _stored_checksum(arrays, name) != checksums[name] for name in names]
        )
        if together:
            changed = devices.of_every_host(changed).max(0)
        if changed.any():
            raise _DamagedError(f"its file {names[changed.argmax()]} is missing or has changed")
        yield _Sound(place, arrays, Progress(**index["progress"]))


def _parameters(found: _Sound, like: PyTree, *, from_state: bool) -> PyTree:
    return (
        _fitted(found, "state", like, _PARAMETERS) if from_state else _fitted(found, "best", like)
    )


def _fitted(found: _Sound, item: str, like: PyTree, prefix: str = "") -> PyTree:
    """The arrays of `item` whose names have the `prefix`, in the structure of `like`."""
    place = storage.absolute(found.arrays / item)
    shapes = stored_arrays.stored_shapes(place)
    stored = {
        name.removeprefix(prefix): key
        for key in shapes
        if (name := current_name(key)) and name.startswith(prefix)
    }
    wanted = stored_arrays.named(like)
    for name in sorted({*wanted, *stored}):
        there = shapes[stored[name]] if name in stored else "missing"
        here = devices.whole_shape(wanted[name]).shape if name in wanted else "missing"
        if there != here:
            raise InputError(
                f"The checkpoint {found.place} does not fit this run: {name} is {there} there and "
                f"{here} here. Use the same model and features."
            )
    arrays = stored_arrays.read(place, {stored[name]: leaf for name, leaf in wanted.items()})
    return jax.tree.unflatten(jax.tree.structure(like, is_leaf=is_shard), arrays.values())


def _stored_checksum(place: Path, name: str) -> str:
    """Empty if there is no such file."""
    with storage.local_copy(place, [name]) as local:
        return _checksum(local / name) if (local / name).is_file() else ""


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _write_index(place: Path, progress: Progress, checksums: dict[str, str]) -> None:
    index: dict = {"format_version": FORMAT_VERSION, "progress": progress._asdict()}
    index["checksums"] = checksums
    write_json(place / _INDEX, index | {"digest": digest_of(index)})
