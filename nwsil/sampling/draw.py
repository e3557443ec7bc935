"""Drawing one token from one row of logits."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.sampling.policy import BANNED

_BLOCK = 64


def draw_token(logits: Array, uniforms: Array, greedy: Array) -> tuple[Array, Array]:
    """A token and its log-probability, by inverse CDF: first a block of words, then a word.

    That needs two random numbers where the Gumbel trick needs one for every word.

    Args:
      logits: `[vocabulary]`.
      uniforms: `[2]` in [0, 1).
      greedy: take the likeliest token instead.
    """
    logits = jnp.asarray(logits)
    peaks = _by_block(jnp.max, logits)
    peak = peaks.max()
    masses = _by_block(jnp.sum, jnp.exp(logits - peak))
    block = jnp.where(greedy, peaks.argmax(), invert_cdf(masses, uniforms[0]))
    words = (
        logits.at[block * _BLOCK + jnp.arange(_BLOCK)].get(mode="fill", fill_value=BANNED) - peak
    )
    word = jnp.where(greedy, words.argmax(), invert_cdf(jnp.exp(words), uniforms[1]))
    return (block * _BLOCK + word).astype(jnp.int32), words[word] - jnp.log(masses.sum())


def _by_block(reduce: Callable[..., Array], values: Array) -> Array:
    """The last block may be short. Padding it would copy the row, at twice the cost of all this."""
    whole = (values.size - 1) // _BLOCK * _BLOCK
    return jnp.append(reduce(values[:whole].reshape(-1, _BLOCK), 1), reduce(values[whole:]))


def invert_cdf(masses: Array, uniform: Array) -> Array:
    """The index whose share of the total holds `uniform`. Rounding never selects a zero mass."""
    cumulative, indices = jnp.cumsum(masses), jnp.arange(masses.size)
    last = jnp.where(masses > 0, indices, 0).max()
    return jnp.where((masses > 0) & (cumulative > uniform * cumulative[-1]), indices, last).min()


def truncate(logits: Array, top_k: int, top_p: float) -> Array:
    """Keeps the `top_k` likeliest tokens, then the fewest of those that hold `top_p` of the mass.

    Tokens tied with the last one kept stay too.
    """
    if top_k == 0 and top_p == 1:
        return logits
    best, _ = jax.lax.top_k(logits, min(top_k or logits.shape[-1], logits.shape[-1]))
    if top_p < 1:
        shares = jax.nn.softmax(best)
        best = jnp.where(jnp.cumsum(shares, -1) - shares < top_p, best, jnp.inf)
    return jnp.where(logits >= best.min(-1, keepdims=True), logits, BANNED)
