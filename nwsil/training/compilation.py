"""How programs are compiled: their precision, their cache, and the memory that it takes."""

import contextlib
import ctypes
import gc
import os

import jax

from nwsil.data.io.files import cache_dir

_CACHE_BYTES = 2 << 30
# Of the model's products. Rewards and transport ask for full precision themselves.
# Left to itself a TPU rounds float32 operands to bfloat16, and a recent GPU to TensorFloat-32.
PRODUCTS = {"float32": "highest", "bfloat16": "BF16_BF16_F32"}


def start_quickly() -> None:
    """Settings for the whole process, to be made before it reads its data."""
    gc.set_threshold(200_000, 50, 100)  # Reading and tracing make millions of small objects.
    _keep_compiled_programs()


def release_memory() -> None:
    """XLA's compiler frees hundreds of megabytes that glibc would keep. Elsewhere, nothing."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def _keep_compiled_programs() -> None:
    """In nwsil's cache, unless JAX has been given another place or that cannot be written."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError):
        (folder := cache_dir() / "compiled").mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
