"""The recurrent decoder, and the one-layer LSTMs that are its simplest cases."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, take_rows
from nwsil.models.generator import Generator
from nwsil.models.layers import Project, dropout, embed, lstm, multiply, recur
from nwsil.packing import Packing


class RecurrentGenerator(Generator, kw_only=True):
    """A decoder made of one cell. A subclass's `encode` returns the cell's `(context, carry)`."""

    embedding_size: int = 128
    hidden_size: int = 256
    dropout: float = 0.3

    @staticmethod
    def cell(project: Project, context: PyTree, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        raise NotImplementedError

    def setup_decoder(self, output_size: int | None, **kernels: tuple[int, int]) -> None:
        """Makes the cell's kernels. With no `output_size` the output layer is the embedding."""
        words = self.vocabulary_size
        self.kernels = {
            name: self.param(name, nn.initializers.lecun_normal(), shape)
            for name, shape in kernels.items()
        }
        self.words = nn.Embed(
            words, self.embedding_size, embedding_init=nn.initializers.normal(0.3)
        )
        self.output_bias = self.param("output_bias", nn.initializers.zeros, words)
        self.tied = output_size is None
        if output_size is not None:
            spread = nn.initializers.normal(output_size**-0.5)
            self.output_kernel = self.param("output_kernel", spread, (words, output_size))

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        def project(name: str, x: Array) -> Array:
            return multiply(x, self.kernels[name])

        context, carry = state
        carry, output = self.cell(project, context, carry, embed(self.words.embedding, tokens))
        return (context, carry), output

    def force(self, encoded: PyTree, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        context, carry = take_rows(encoded, packing.order)
        words = dropout(self.words(tokens), self.dropout, seeds, 1)
        outputs = recur(self.cell, dict(self.kernels), context, carry, words, packing)
        return dropout(outputs, self.dropout, seeds, 2)

    def output_layer(self) -> tuple[Array, Array]:
        return self.words.embedding if self.tied else self.output_kernel, self.output_bias


class TagLstm(RecurrentGenerator):
    """The captioner of Zhang et al. (2020): it reads a fixed vector of tags beside every word.

    With an `encoder_size`, the tags pass through a hidden layer, which can tell a person on a
    horse from the sum of the two. Without one, their encoder is linear, as in the paper.
    """

    encoder_size: int = 0

    def setup(self) -> None:
        size = self.hidden_size
        self.image = nn.Dense(self.encoder_size or self.embedding_size)
        self.image_gates = nn.Dense(4 * size)
        self.setup_decoder(size, gates=(self.embedding_size + size, 4 * size))

    def encode(self, inputs: Array, seeds: Array | None) -> PyTree:
        # The image's share of the gates is the same at every step, so it is computed once.
        image = nn.gelu(self.image(inputs)) if self.encoder_size else self.image(inputs)
        image = self.image_gates(dropout(image, self.dropout, seeds, 0))
        return image, (jnp.zeros((len(inputs), self.hidden_size)),) * 2

    @staticmethod
    def cell(project: Project, context: Array, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        output, memory = carry
        output, memory = lstm(project("gates", jnp.hstack([word, output])) + context, memory)
        return (output, memory), output


class PlainLstm(RecurrentGenerator):
    """The generator of SeqGAN (Yu et al., 2017). Of its `inputs`, only their number matters."""

    cell = staticmethod(TagLstm.cell)

    def setup(self) -> None:
        size = self.hidden_size
        self.gates_bias = self.param("gates_bias", nn.initializers.zeros, 4 * size)
        self.setup_decoder(size, gates=(self.embedding_size + size, 4 * size))

    def encode(self, inputs: Array, seeds: Array | None) -> PyTree:
        rows = len(inputs)
        return jnp.tile(self.gates_bias, (rows, 1)), (jnp.zeros((rows, self.hidden_size)),) * 2
