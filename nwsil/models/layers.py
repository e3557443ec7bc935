"""Small pieces that the models share."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import fold_seeds


def lstm(gates: Array, memory: Array) -> tuple[Array, Array]:
    """The new `(output, memory)` of an LSTM from its `[rows, 4 * size]` gate inputs."""
    write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
    memory = jax.nn.sigmoid(forget + 1) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jax.nn.sigmoid(read) * jnp.tanh(memory), memory


def embed(table: Array, tokens: Array) -> Array:
    """The vectors of ids, or of soft-argmax's `[..., vocabulary]` mixtures of words."""
    return (
        tokens @ table if jnp.issubdtype(tokens.dtype, jnp.floating) else jnp.asarray(table)[tokens]
    )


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
