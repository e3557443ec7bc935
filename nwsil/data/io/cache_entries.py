"""Folders under `cache_dir()` that are made once, appear whole and are named by their inputs."""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from nwsil.data.io.files import cache_dir, digest_of
from nwsil.data.io.storage import publish
from nwsil.errors import InputError, logger

T = TypeVar("T")
_VERSION = 2  # raise it when an entry's files change in layout or meaning
_DAMAGE = (OSError, ValueError, KeyError, TypeError)


def cached(kind: str, inputs: Any, write: Callable[[Path], None], read: Callable[[Path], T]) -> T:
    """Reads the entry for `inputs`, after writing it if it is missing or damaged."""
    entry = cache_dir() / f"translation-v{_VERSION}" / f"{kind}-{digest_of(inputs)[:32]}"
    partial = entry.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        if entry.exists():
            try:
                return read(entry)
            except _DAMAGE:
                logger.warning("%s is damaged, so it is made again.", entry)
                shutil.rmtree(entry, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        publish(partial, entry)
        return read(entry)
    except OSError as error:
        raise InputError(
            f"Cannot write the cache {entry.parent}: {error.strerror}. "
            "Set NWSIL_CACHE to a writable folder with free space."
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
