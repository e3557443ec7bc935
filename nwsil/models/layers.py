"""Small pieces that the models share."""

import jax
import jax.numpy as jnp
from jax import Array


def lstm(gates: Array, memory: Array) -> tuple[Array, Array]:
    """The new `(output, memory)` of an LSTM from its `[rows, 4 * size]` gate inputs."""
    write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
    memory = jax.nn.sigmoid(forget + 1) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jax.nn.sigmoid(read) * jnp.tanh(memory), memory


def fold_seeds(seeds: Array, data: Array | int) -> Array:
    """New 32-bit seeds that depend on `data`, by MurmurHash3's finaliser."""
    mixed = seeds + (jnp.asarray(data, jnp.uint32) + 1) * jnp.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        mixed = (mixed ^ (mixed >> shift)) * jnp.uint32(factor)
    return mixed ^ (mixed >> 16)


def dropout(x: Array, rate: float, seeds: Array | None, site: int) -> Array:
    """Dropout whose mask follows from each row's seed; off if `seeds` is None.

    A row's mask is thus the same wherever packing or sharding puts the row, and costs a few
    integer operations. `site` tells the uses within one model apart.
    """
    if seeds is None or rate == 0:
        return x
    units = jnp.arange(x.size // len(x)).reshape(x.shape[1:])
    bits = fold_seeds(fold_seeds(seeds, site).reshape(-1, *[1] * units.ndim), units)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x / (1 - rate), 0)
