"""Additive attention (Bahdanau et al., 2015), in the form that a recurrent cell can use."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.models.layers import Linear
from nwsil.packing import Packing
from nwsil.sampling.policy import BANNED


class Attendable(NamedTuple):
    """All that attention needs besides the query, as floats with the inputs on the leading axis."""

    keys: Array
    values: Array
    padding: Array
    direction: Array

    def attend(self, query: Array) -> Array:
        scores = (jnp.tanh(self.keys + query[:, None]) * self.direction[:, None]).sum(-1)
        return (jax.nn.softmax(scores + self.padding)[..., None] * self.values).sum(1)


class AdditiveAttention(nn.Module):
    """Prepares packed values once, for all decoding steps."""

    size: int

    @nn.compact
    def __call__(self, values: Array, packing: Packing, mask: Array) -> Attendable:
        direction = self.param("direction", nn.initializers.normal(self.size**-0.5), (self.size,))
        return Attendable(
            packing.unpack(Linear(self.size)(values, packing.size)),
            packing.unpack(values),
            jnp.where(mask, 0.0, BANNED),
            jnp.broadcast_to(direction, (len(mask), self.size)),
        )
