"""Additive attention (Bahdanau et al., 2015) for recurrent cells, and dot-product attention."""

import contextlib
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.models.layers import Linear, activation_type
from nwsil.packing import Packing
from nwsil.sampling.policy import BANNED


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
    queries: Array, keys: Array, values: Array, lengths: Array | None
) -> Array:
    """`[rows, n, heads, dim]` queries over each row's first `lengths` keys, or causally if None.

    JAX has a fused kernel, cuDNN's, for bfloat16 on a GPU, but never chooses it itself.
    """
    attend = partial(
        jax.nn.dot_product_attention, key_value_seq_lengths=lengths, is_causal=lengths is None
    )
    operands = queries, keys, values
    fused = (
        jax.default_backend() == "gpu"
        and queries.dtype == jnp.bfloat16
        and queries.shape[1] > 1  # One step of a rollout has no matrix of scores to save.
    )
    if fused:
        # Its gradient takes only even lengths. No real query can see the added key.
        even = (jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in operands)
        # JAX knows which cards, library versions and head sizes the kernel takes.
        with contextlib.suppress(NotImplementedError, RuntimeError):
            return attend(*even, implementation="cudnn")[:, : queries.shape[1]]
    return attend(*operands)
