"""The captioner of Zhang et al. (2020): a one-layer LSTM over a fixed vector of image tags."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.layers import dropout, lstm
from nwsil.models.recurrence import Project
from nwsil.models.recurrent_generator import RecurrentGenerator


class TagLstm(RecurrentGenerator):
    """The LSTM reads the embedded image beside every word."""

    def setup(self) -> None:
        size = self.hidden_size
        self.image = nn.Dense(self.embedding_size)
        self.image_gates = nn.Dense(4 * size)
        self.setup_decoder(size, gates=(self.embedding_size + size, 4 * size))

    def encode(self, inputs: Array, seeds: Array | None) -> PyTree:
        # The image's share of the gates is the same at every step, so it is computed once.
        image = self.image_gates(dropout(self.image(inputs), self.dropout, seeds, 0))
        return image, (jnp.zeros((len(inputs), self.hidden_size)),) * 2

    @staticmethod
    def cell(project: Project, context: Array, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        output, memory = carry
        output, memory = lstm(project("gates", jnp.hstack([word, output])) + context, memory)
        return (output, memory), output
