"""Handing freed memory back to the system."""

import contextlib
import ctypes


def release_memory() -> None:
    """XLA's compiler frees hundreds of megabytes that glibc would keep. Elsewhere, nothing."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
