"""A GRU auto-encoder whose decoder is told which style to write (Hu et al., 2017)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, fold_seeds
from nwsil.models.attention import AdditiveAttention
from nwsil.models.layers import Project, dropout, recur
from nwsil.models.recurrent import RecurrentGenerator
from nwsil.packing import Packing


class Restyling(NamedTuple):
    """`[batch, length]` source sentences, and the `[batch]` styles, 0 or 1, to write them in."""

    tokens: Array
    mask: Array
    style: Array


class StyleGru(RecurrentGenerator, kw_only=True):
    """The decoder attends to the source. One embedding reads both, and is the output layer."""

    attention_size: int = 128

    def setup(self) -> None:
        size, words = self.hidden_size, self.embedding_size
        shapes = {"input": (words, 3 * size), "state": (size, 3 * size)}
        self.encoder = {
            name: self.param(f"encoder_{name}", nn.initializers.lecun_normal(), shape)
            for name, shape in shapes.items()
        }
        self.encoder_bias = self.param("encoder_bias", nn.initializers.zeros, 3 * size)
        self.attention = AdditiveAttention(self.attention_size)
        # A style is a bias of the gates and of the mixing layer, and a first state.
        self.styles = nn.Embed(2, 5 * size, embedding_init=nn.initializers.normal(0.3))
        self.setup_decoder(
            None,
            input=(2 * words, 3 * size),
            state=(size, 3 * size),
            query=(size, self.attention_size),
            mix=(2 * size + words, size),
            output=(size, words),
        )

    def encode(self, inputs: Restyling, seeds: Array | None) -> PyTree:
        rows, size, packing = len(inputs.style), self.hidden_size, Packing.of(inputs.mask)
        if seeds is not None:
            seeds = fold_seeds(seeds[packing.row], packing.time)
        words = dropout(self.words(packing.pack(inputs.tokens)), self.dropout, seeds, 3)
        bias, zeros = jnp.tile(self.encoder_bias, (rows, 1)), jnp.zeros((rows, size))
        states = recur(_encoder_cell, dict(self.encoder), bias, zeros, words, packing)
        source = self.attention(jnp.hstack([words, states]), packing, inputs.mask)
        gates, mix, state = jnp.split(self.styles(inputs.style), [3 * size, 4 * size], 1)
        return (source, gates, mix), (jnp.tanh(state), jnp.zeros((rows, self.embedding_size)))

    @staticmethod
    def cell(project: Project, context: PyTree, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        (source, gates, mix), (state, seen_word) = context, carry
        state = _gru(project, gates, state, jnp.hstack([word, seen_word]))
        seen = source.attend(project("query", state))
        seen_word = seen[:, : word.shape[1]]
        # The attended word goes straight to the output, so copying is all but learnt at the start.
        change = project("output", nn.relu(project("mix", jnp.hstack([state, seen])) + mix))
        return (state, seen_word), seen_word + change


def _encoder_cell(project: Project, bias: Array, state: Array, word: Array) -> tuple[Array, Array]:
    state = _gru(project, bias, state, word)
    return state, state


def _gru(project: Project, bias: Array, state: Array, x: Array) -> Array:
    reset, update, candidate = jnp.hsplit(project("input", x) + bias, 3)
    old_reset, old_update, old = jnp.hsplit(project("state", state), 3)
    kept = jax.nn.sigmoid(update + old_update)
    return kept * state + (1 - kept) * jnp.tanh(candidate + jax.nn.sigmoid(reset + old_reset) * old)
