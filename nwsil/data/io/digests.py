"""Digests that tell whether data has changed, and which of its files."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

WHOLE_BYTES = 1 << 30  # Anything larger is sampled, as a run would wait for it at every start.
_BLOCK, _BLOCKS = 1 << 20, 256
_watchers: list[set[Path]] = []


@contextlib.contextmanager
def watching_reads() -> Iterator[set[Path]]:
    """The local files that are read meanwhile."""
    _watchers.append(read := set[Path]())
    try:
        yield read
    finally:
        _watchers.pop()


def note_read(*paths: Path) -> None:
    for read in _watchers:
        read.update(paths)


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        if (size := os.fstat(stream.fileno()).st_size) <= WHOLE_BYTES:
            return hashlib.file_digest(stream, "sha256").hexdigest()
        digest = hashlib.sha256(str(size).encode())
        for place in np.linspace(0, size - _BLOCK, _BLOCKS, dtype=np.int64).tolist():
            stream.seek(place)
            digest.update(stream.read(_BLOCK))
        return digest.hexdigest()


def content_digest(*values: Any) -> str:
    """Of arrays, and of text and numbers in lists and tuples.

    >>> content_digest([["a"], []]) == content_digest([[], ["a"]])
    False
    """
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(json.dumps(value).encode())
    return digest.hexdigest()
