"""A one-layer LSTM language model with no input: the generator of SeqGAN (Yu et al., 2017)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.recurrent_generator import RecurrentGenerator
from nwsil.models.tag_lstm import TagLstm


class PlainLstm(RecurrentGenerator):
    """Of its `inputs`, only their number matters."""

    cell = staticmethod(TagLstm.cell)

    def setup(self) -> None:
        size = self.hidden_size
        self.gates_bias = self.param("gates_bias", nn.initializers.zeros, 4 * size)
        self.setup_decoder(size, gates=(self.embedding_size + size, 4 * size))

    def encode(self, inputs: Array, seeds: Array | None) -> PyTree:
        rows = len(inputs)
        return jnp.tile(self.gates_bias, (rows, 1)), (jnp.zeros((rows, self.hidden_size)),) * 2
