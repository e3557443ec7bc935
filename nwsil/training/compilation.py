"""How programs are compiled: their layout and precision, their cache, and the memory it takes."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from nwsil import accelerators
from nwsil.data.io.files import cache_dir
from nwsil.errors import logger
from nwsil.models.layers import BFLOAT16_PRODUCTS
from nwsil.packing import is_dense, use_layout

_CACHE_BYTES = 2 << 30
_KEPT_BYTES = 256 << 20
_LARGE_PROGRAM_SECONDS = 0.1  # To compile it, or to load it from the cache.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # As in glibc's malloc.h.
# Of the model's products. Rewards and transport ask for full precision themselves.
# Left to itself a TPU rounds float32 operands to bfloat16, and a recent GPU to TensorFloat-32.
_PRODUCTS = {"float32": "highest", "bfloat16": BFLOAT16_PRODUCTS}
_FIRST_WITH_BFLOAT16 = 8.0  # NVIDIA's compute capability: Ampere.
# Else XLA builds and times dozens of Triton kernels for each product, where cuBLAS has one ready.
_GPU_FLAGS = {"--xla_gpu_enable_triton_gemm": "false", "--xla_gpu_autotune_level": "0"}


class Mode(NamedTuple):
    """The layout, packed or dense, and the precision that programs really get on these devices."""

    layout: str
    precision: str

    @classmethod
    def of(cls, layout: str, precision: str) -> "Mode":
        """From a config's fields. A CPU rounds to bfloat16 only in the dense layout, as a trial."""
        with use_layout(layout):
            dense = is_dense()
        usable = _has_bfloat16() and (dense or jax.default_backend() != "cpu")
        return cls("dense" if dense else "packed", precision if usable else "float32")

    def applied(self, function: Callable) -> Callable:
        def in_mode(*arguments: Any) -> Any:
            with use_layout(self.layout), jax.default_matmul_precision(_PRODUCTS[self.precision]):
                return function(*arguments)

        return in_mode


def announce_devices(layout: str, precision: str) -> None:
    """The log's first line, and a warning if the machine could do better."""
    mode, kind = Mode.of(layout, precision), jax.devices()[0].device_kind
    hosts = f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
    logger.info(
        "Devices: %d x %s%s. The layout is %s, in %s.", jax.device_count(), kind, hosts, *mode
    )
    if precision == "bfloat16" and not _has_bfloat16():
        logger.warning("The %s has no bfloat16, so this run is in float32.", kind)
    if jax.default_backend() == "cpu" and (found := accelerators.find()):
        logger.warning(accelerators.why_unused(found))


def start_quickly(*, several_processes: bool = False) -> None:
    """Settings for the whole process, to be made before it reads its data."""
    gc.set_threshold(200_000, 50, 100)  # Reading and tracing make millions of small objects.
    _keep_scratch_memory()
    _release_after_compiling()
    _skip_autotuning()
    # Only the first process writes the cache. With one on each host, it alone would skip a
    # compilation that it has done before, and the others would wait for its share of a GPU's
    # autotuning for ever.
    if not several_processes:
        for name, value in _cache_settings().items():
            jax.config.update(name, value)
    _mend_cache()


@contextlib.contextmanager
def programs_kept() -> Iterator[None]:
    """For a call from Python: what is compiled meanwhile goes to the commands' cache.

    JAX has one cache for the whole process, so this puts its settings back afterwards.
    """
    ours = _cache_settings() if jax.process_count() == 1 else {}
    before = {name: getattr(jax.config, name) for name in ours}

    def switch(settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        if settings:
            reset_cache()

    switch(ours)
    try:
        if ours:
            _mend_once(ours["jax_compilation_cache_dir"])
        yield
    finally:
        switch(before)


def release_memory() -> None:
    """XLA's compiler frees hundreds of megabytes that glibc would keep. Elsewhere, nothing."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


@functools.cache
def _release_after_compiling() -> None:
    """Before a large program's first call, which would add its scratch to what was left over."""

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("/backend_compile_duration") and duration_secs > _LARGE_PROGRAM_SECONDS:
            release_memory()

    jax.monitoring.register_event_duration_secs_listener(listen)


def _keep_scratch_memory() -> None:
    """glibc unmaps a CPU program's scratch after each call, and the next pays for its pages again.

    It can keep so large a block only for the main thread, so programs are started from there.
    """
    with contextlib.suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _KEPT_BYTES)
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def _skip_autotuning() -> None:
    if importlib.util.find_spec("jax_plugins"):  # Such as that for GPUs.
        add_xla_flags(_GPU_FLAGS)


def add_xla_flags(ours: Mapping[str, str]) -> None:
    """Unless the user has set any of them."""
    flags = os.environ.get("XLA_FLAGS", "")
    if not any(name in flags for name in ours):
        os.environ["XLA_FLAGS"] = " ".join([flags, *map("=".join, ours.items())]).strip()


def _has_bfloat16() -> bool:
    device = jax.local_devices()[0]
    capability = getattr(device, "compute_capability", "")  # AMD's cards have names there.
    return not capability[:1].isdigit() or float(capability) >= _FIRST_WITH_BFLOAT16


def _cache_folder() -> str | None:
    return jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]


def _cache_settings() -> dict[str, Any]:
    """JAX's settings for nwsil's cache. None if the user has one, or ours cannot be written."""
    if _cache_folder():
        return {}
    with contextlib.suppress(OSError):
        (folder := cache_dir() / "compiled").mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return {
                "jax_compilation_cache_dir": str(folder),
                "jax_compilation_cache_max_size": _CACHE_BYTES,
                "jax_persistent_cache_min_compile_time_secs": 0.2,
            }
    return {}


def _mend_cache() -> None:
    if (folder := _cache_folder()) and "://" not in folder:
        with contextlib.suppress(OSError):
            _drop_damaged_entries(Path(folder))


@functools.cache
def _mend_once(folder: str) -> None:
    """As it looks at every entry, which a short `generate` would feel."""
    _mend_cache()


def _drop_damaged_entries(folder: Path) -> None:
    """JAX writes an entry in place and never again, so one cut short by a kill would stay so.

    Each entry is read once: the first time that a process starts after it was written.
    """
    stamp, next_stamp = folder / ".checked", folder / f".checking-{os.getpid()}"
    since = stamp.stat().st_mtime_ns if stamp.exists() else 0
    next_stamp.touch()
    for entry in folder.glob("*-cache"):
        last_use = entry.with_name(entry.name.removesuffix("cache") + "atime")
        if entry.stat().st_mtime_ns >= since and not _is_whole(entry):
            entry.unlink(missing_ok=True)
            last_use.unlink(missing_ok=True)
        elif not last_use.exists():  # JAX writes it last, and without it can add no entry.
            last_use.touch()
    next_stamp.replace(stamp)


def _is_whole(entry: Path) -> bool:
    content = entry.read_bytes()
    try:
        return bool(decompress_executable(content))
    except Exception:  # Each of JAX's three compressors has an error of its own.
        return False
