"""The captioner of Zhang et al. (2020): a one-layer LSTM over a fixed vector of image tags."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, take_rows
from nwsil.models.generator import Generator
from nwsil.models.layers import dropout, lstm
from nwsil.models.recurrence import Project, apply_cell, recur
from nwsil.packing import Packing


class TagLstm(Generator):
    """The LSTM reads the embedded image beside every word."""

    embedding_size: int = 128
    hidden_size: int = 256
    dropout: float = 0.3

    def setup(self) -> None:
        size, gates = self.hidden_size, 4 * self.hidden_size
        self.image = nn.Dense(self.embedding_size)
        self.image_gates = nn.Dense(gates)
        self.words = nn.Embed(
            self.vocabulary_size, self.embedding_size, embedding_init=nn.initializers.normal(0.3)
        )
        self.gates = self.param(
            "gates", nn.initializers.lecun_normal(), (self.embedding_size + size, gates)
        )
        self.output_kernel = self.param(
            "output_kernel", nn.initializers.normal(size**-0.5), (self.vocabulary_size, size)
        )
        self.output_bias = self.param("output_bias", nn.initializers.zeros, self.vocabulary_size)

    def encode(self, inputs: Array, seeds: Array | None) -> Array:
        # The image's share of the gates is the same at every step, so it is computed once.
        return self.image_gates(dropout(self.image(inputs), self.dropout, seeds, 0))

    def start(self, encoded: Array, max_length: int) -> PyTree:
        zeros = jnp.zeros((len(encoded), self.hidden_size))
        return encoded, (zeros, zeros)

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        image, carry = state
        carry, output = apply_cell(_cell, {"gates": self.gates}, image, carry, self.words(tokens))
        return (image, carry), output

    def force(self, encoded: Array, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        image, carry = self.start(take_rows(encoded, packing.order), packing.live.size)
        words = dropout(self.words(tokens), self.dropout, seeds, 1)
        outputs = recur(_cell, {"gates": self.gates}, image, carry, words, packing)
        return dropout(outputs, self.dropout, seeds, 2)

    def output_layer(self) -> tuple[Array, Array]:
        return self.output_kernel, self.output_bias


def _cell(project: Project, image: Array, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
    output, memory = carry
    output, memory = lstm(project("gates", jnp.concatenate([word, output], -1)) + image, memory)
    return (output, memory), output
