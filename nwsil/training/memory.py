"""Whether a run fits its devices: the choice of sharding, and a refusal before any training."""

import os
from typing import Any

import jax

from nwsil.arrays import PyTree

_COPIES = 5  # Of each parameter that trains: itself, AdamW's two moments, its gradient and update.
_STATE_SHARE = 0.6  # Of a device's memory. The rest is left for activations.


def device_bytes() -> int | None:
    """What JAX may use of one device, if that is known. Of a GPU it takes 75% by default."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"]
    if jax.default_backend() != "cpu" or not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // jax.local_device_count()


def replica_bytes(shapes: PyTree, base: PyTree) -> int:
    """What a step takes without its activations, if every device has all weights."""
    return _COPIES * _bytes(shapes) + _bytes(base)


def is_sharded(setting: str, shapes: PyTree, base: PyTree) -> bool:
    """The meaning of `config.sharding`, for these parameters and this frozen base."""
    if setting == "replicated" or jax.device_count() == 1:
        return False
    if setting == "fsdp":
        return True
    limit = device_bytes()
    return limit is not None and replica_bytes(shapes, base) > _STATE_SHARE * limit


def program_bytes(compiled: Any) -> int:
    """One device's arguments, results and temporaries, by XLA's analysis of a compiled program."""
    found = compiled.memory_analysis()
    results = found.output_size_in_bytes - found.alias_size_in_bytes
    return found.argument_size_in_bytes + results + found.temp_size_in_bytes


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
