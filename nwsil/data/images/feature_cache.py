"""One encoder's features of images, kept by the images' content."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from nwsil.errors import InputError, logger

KEY_BYTES = 32


class FeatureCache:
    """Two files that only grow: float32 `features`, and then the `keys` that vouch for them.

    So a kill loses one batch at most. `shape` is that of one image's features.
    """

    def __init__(self, folder: Path, shape: tuple[int, int]) -> None:
        self._folder, self._shape = folder, shape
        self._keys, self._features = folder / "keys", folder / "features"
        self._image_bytes = 4 * math.prod(shape)

    def places(self) -> dict[bytes, int]:
        """Each key's place in `table`."""
        count = self._count()
        keys = self._keys.read_bytes() if count else b""
        return {keys[n * KEY_BYTES : (n + 1) * KEY_BYTES]: n for n in range(count)}

    def table(self) -> np.ndarray:
        """`[images, regions, dim]`, mapped and unread."""
        if not (count := self._count()):
            return np.zeros((0, *self._shape), np.float32)
        return np.asarray(np.memmap(self._features, np.float32, "r", shape=(count, *self._shape)))

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """For one process at a time. Any other finds the work done when its turn comes."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._folder / "lock")
            with contextlib.ExitStack() as stack:
                try:
                    stack.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    logger.info("Waiting for another process to encode its images.")
                    stack.enter_context(lock)
                yield
        except OSError as error:
            raise InputError(
                f"Cannot keep the images' features in {self._folder}: {error.strerror}. "
                "Set NWSIL_CACHE to a writable folder with room for them."
            ) from None

    def add(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        """Call it while `writing`."""
        count = self._count()
        parts = [
            (self._features, self._image_bytes, features.astype(np.float32).tobytes()),
            (self._keys, KEY_BYTES, b"".join(keys)),
        ]
        for path, size, _ in parts[::-1]:  # Whatever a kill left half written.
            path.touch()
            os.truncate(path, count * size)
        for path, _, content in parts:
            with path.open("ab") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())

    def _count(self) -> int:
        sizes = (self._keys, KEY_BYTES), (self._features, self._image_bytes)
        return min(path.stat().st_size // size if path.exists() else 0 for path, size in sizes)
