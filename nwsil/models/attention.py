"""Additive attention (Bahdanau et al., 2015) for recurrent cells, and dot-product attention."""

import contextlib
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import take_rows
from nwsil.models.layers import Linear, activation_type
from nwsil.packing import Packing, is_dense
from nwsil.sampling.policy import BANNED

_BLOCK = 128  # Queries.
_MOST_PARTS = 4  # Of a row's queries. Each is compiled apart.
_MOST_PACKED_SCORES = 1 << 25  # A CPU is faster with all its scores at once, until they are many.


class Attendable(NamedTuple):
    """All that attention needs besides the query, as floats with the inputs on the leading axis."""

    keys: Array
    values: Array
    padding: Array
    direction: Array

    def attend(self, query: Array) -> Array:
        return (self.weights(query)[..., None] * self.values).sum(1)

    def weights(self, query: Array, bias: Array | float = 0.0) -> Array:
        """`[rows, parts]`. `bias` is added to the scores."""
        scores = (jnp.tanh(self.keys + query[:, None]) * self.direction[:, None]).sum(-1)
        return jax.nn.softmax(scores + bias + self.padding)


class AdditiveAttention(nn.Module):
    """Prepares packed values once, for all decoding steps."""

    size: int

    @nn.compact
    def __call__(self, values: Array, packing: Packing, mask: Array) -> Attendable:
        direction = self.param("direction", nn.initializers.normal(self.size**-0.5), (self.size,))
        return Attendable(
            packing.unpack(Linear(self.size)(values, packing.size)),
            packing.unpack(values.astype(activation_type())),
            jnp.where(mask, 0.0, BANNED),
            jnp.broadcast_to(direction, (len(mask), self.size)),
        )


def dot_product_attention(
    queries: Array,
    keys: Array,
    values: Array,
    lengths: Array | None,
    *,
    causal: bool = False,
    bias: Array | None = None,
    scale: float | None = None,
    window: Array | None = None,
    live: Array | None = None,
) -> Array:
    """Attention over whole sequences, by cuDNN's fused kernel where it applies, else in blocks.

    Args:
      queries: `[rows, n, heads, dim]`.
      keys: `[rows, m, key heads, dim]`. Several heads of queries may share one.
      values: like the keys.
      lengths: `[rows]`, how many of the leading keys are real; or None if none is padding.
      causal: whether the last `n` keys are the queries' own, each seen from its own place on. Any
        keys before them are a prompt, of `lengths` tokens.
      bias: `[heads, n, m]`, added to the scores.
      scale: multiplies the scores. By default it is `1 / sqrt(dim)`.
      window: with `causal`, how many keys a query sees, counting back from its own.
      live: with `causal`, `[rows]`, how many of the queries are real. A CPU skips most others.
    """
    rows, n, heads, _ = queries.shape
    m = keys.shape[1]

    def visible(places: Array, lengths: Array | None) -> Array:
        """`[rows, 1, queries, m]`, for the queries at these places."""
        key = jnp.arange(m)
        seen = causal & (key >= m - n) & (key <= places[:, None] + m - n)
        if lengths is not None:
            seen = seen | (key < lengths[:, None, None, None])
        if window is not None:  # The prompt's padding takes no place.
            ends = m - n if lengths is None else lengths[:, None, None, None]
            seen &= places[:, None] - (key - jnp.where(key < m - n, ends, m - n)) < window
        return jnp.broadcast_to(
            seen, (rows if lengths is None else len(lengths), 1, len(places), m)
        )

    def of_block(queries: Array, places: Array, memory: tuple = (keys, values, lengths)) -> Array:
        """`memory` may have only some rows, and only the leading keys."""
        keys, values, lengths = memory
        own_bias = None if bias is None else bias[:, places, : keys.shape[1]]
        mask = None
        if causal or lengths is not None:
            mask = visible(places, lengths)[: len(keys), ..., : keys.shape[1]]
        return _attend(queries, keys, values, own_bias, mask, scale)

    def of_row(row: tuple) -> Array:
        """Each part of the queries, if any is real, on the keys that it can see."""
        queries, keys, values, lengths, live = take_rows(row, None)
        parts = []
        for first in range(0, n, part):
            last, own = min(first + part, n), queries[:, first : first + part]
            memory = keys[:, : m - n + last], values[:, : m - n + last], lengths
            attend = partial(of_block, own, jnp.arange(first, last), memory)
            parts.append(jax.lax.cond(live[0] > first, attend, partial(jnp.zeros_like, own)))
        return jnp.concatenate(parts, 1)[0]

    # cuDNN gives a bias no gradient on most cards, and one query has no matrix of scores to save.
    if jax.default_backend() == "gpu" and queries.dtype == jnp.bfloat16 and bias is None and n > 1:
        needs_mask = window is not None or (causal and lengths is not None)
        masking: dict[str, Any] = {"is_causal": causal, "key_value_seq_lengths": lengths}
        # JAX knows which cards, library versions and head sizes the kernel takes.
        with contextlib.suppress(NotImplementedError, RuntimeError):
            if needs_mask:
                masking = {"mask": _even(visible(jnp.arange(n), lengths), 2, 3)}
            operands = (_even(x, 1) for x in (queries, keys, values))
            fused = partial(jax.nn.dot_product_attention, implementation="cudnn", scale=scale)
            return fused(*operands, **masking)[:, :n]

    part = max(-(-n // _MOST_PARTS), _BLOCK)
    if live is not None and n > part and heads * part * m <= _MOST_PACKED_SCORES and not is_dense():
        return jax.lax.map(jax.checkpoint(of_row), (queries, keys, values, lengths, live))
    if n <= _BLOCK or not (is_dense() or rows * heads * n * m > _MOST_PACKED_SCORES):
        return of_block(queries, jnp.arange(n))
    # The gradient computes each block's scores again, so no more than one block's are ever held.
    count = -(-n // _BLOCK)
    places = jnp.minimum(jnp.arange(count * _BLOCK), n - 1).reshape(count, _BLOCK)
    blocks = jax.lax.map(jax.checkpoint(lambda own: of_block(queries[:, own], own)), places)
    return jax.lax.collapse(blocks.swapaxes(0, 1), 1, 3)[:, :n]


def unmasked_attention(queries: Array, keys: Array, values: Array) -> Array:
    """Of `[rows, n, heads, dim]`. A CPU takes one head at a time, whose scores stay cached."""
    if is_dense():
        return dot_product_attention(queries, keys, values, None)
    heads = [jax.lax.collapse(x.swapaxes(1, 2), 0, 2) for x in (queries, keys, values)]
    read = jax.lax.map(lambda own: _attend(*(x[None, :, None] for x in own)), heads)
    return read.reshape(queries.swapaxes(1, 2).shape).swapaxes(1, 2)


def _attend(
    queries: Array,
    keys: Array,
    values: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    scale: float | None = None,
) -> Array:
    """What `jax.nn.dot_product_attention` gives, but sooner on a CPU.

    The heads that share keys are one product, and the output is normalised, not the scores.
    """
    rows, n, heads, dim = queries.shape
    product = partial(jnp.einsum, preferred_element_type=jnp.float32)
    keys, values = keys.swapaxes(1, 2), values.swapaxes(1, 2)
    grouped = queries.swapaxes(1, 2).reshape(*keys.shape[:2], -1, dim)
    products = product("rhqd,rhkd->rhqk", grouped, keys)
    scores = products.reshape(rows, heads, n, -1) * (dim**-0.5 if scale is None else scale)
    scores = scores if bias is None else scores + bias
    scores = (scores if mask is None else jnp.where(mask, scores, BANNED)).reshape(products.shape)
    masses = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    read = product("rhqk,rhkd->rhqd", masses.astype(values.dtype), values)
    read = (read / masses.sum(-1, keepdims=True)).astype(values.dtype)
    return read.reshape(rows, heads, n, -1).swapaxes(1, 2)


def _even(x: Array, *axes: int) -> Array:
    """cuDNN's gradient takes only even lengths. No real query can see an added key."""
    return jnp.pad(x, [(0, size % 2 if axis in axes else 0) for axis, size in enumerate(x.shape)])
