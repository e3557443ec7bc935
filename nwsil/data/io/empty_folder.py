"""Filling a user's folder, which may be a link, a mount point or `.`, and so is never replaced."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from nwsil.data.io import storage
from nwsil.errors import InputError

# Not hidden, so that what a kill leaves can be seen. The next try clears it away.
STAGING = "unfinished-export"
_LOCK = "lock"


@contextlib.contextmanager
def filling(target: Path, last: str) -> Iterator[Path]:
    """A local folder whose files then move into the empty `target`, the one named `last` last."""
    with storage.writing(target), _staging(target) as staging:
        yield staging
        files = sorted(staging.iterdir(), key=lambda file: file.name == last)
        for name in {file.name for file in files}.intersection(storage.names_in(target)):
            raise InputError(f"{target / name} has appeared meanwhile. Name another --out.")
        for file in files:
            storage.move_in(file, target / file.name)


@contextlib.contextmanager
def _staging(target: Path) -> Iterator[Path]:
    names = set(storage.names_in(target))
    is_ours = STAGING in names and (target / STAGING / _LOCK).exists()
    if target.is_file() or names - {"lost+found", *([STAGING] if is_ours else [])}:
        raise InputError(f"{target} is not an empty folder. Name a new one with --out.")
    if storage.is_remote(target):
        with tempfile.TemporaryDirectory() as local:
            yield Path(local)
        return
    target = target.resolve()
    is_new = not target.exists()
    (staging := target / STAGING).mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(staging / _LOCK)
    try:
        with contextlib.suppress(NotImplementedError):  # Some file systems have no locks.
            lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another export is writing {target}. Name another --out.") from None
    try:
        shutil.rmtree(files := staging / "files", ignore_errors=True)
        files.mkdir()
        yield files
    finally:
        lock.release()
        shutil.rmtree(staging, ignore_errors=True)
        if is_new and not storage.names_in(target):
            target.rmdir()
