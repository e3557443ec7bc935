"""A Bi-LSTM encoder and an LSTM decoder with additive attention (Bahdanau et al., 2015)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.attention import AdditiveAttention
from nwsil.models.layers import Project, dropout, lstm, recur
from nwsil.models.recurrent import RecurrentGenerator
from nwsil.models.source import Source, SourceEmbedding
from nwsil.packing import Packing

_DIRECTIONS = ("forward", "backward")


class BiLstm(RecurrentGenerator, kw_only=True):
    """`layers` encoder layers, whose two directions share `hidden_size`, and one decoder layer.

    The decoder's output mixes its state with what it attended to, and is fed back beside the next
    word (Luong et al., 2015).
    """

    attends = True

    source_tokens: int = 0
    attention_size: int = 128
    layers: int = 1
    tie_embeddings: bool = True

    def setup(self) -> None:
        size, half = self.hidden_size, (self.hidden_size + 1) // 2
        self.source = SourceEmbedding(self.source_tokens, self.embedding_size)
        self.encoder = [BothWays(half) for _ in range(self.layers)]
        self.attention = AdditiveAttention(self.attention_size)
        self.bridge = nn.Dense(size)
        self.gates_bias = self.param("gates_bias", nn.initializers.zeros, 4 * size)
        output = self.embedding_size if self.tie_embeddings else size
        self.setup_decoder(
            None if self.tie_embeddings else size,
            gates=(self.embedding_size + output + size, 4 * size),
            query=(size, self.attention_size),
            mix=(size + 2 * half, output),
        )

    def encode(self, inputs: Source, seeds: Array | None) -> PyTree:
        parts, packing, part_seeds = self.source(inputs, seeds)
        for site, layer in enumerate(self.encoder, 4):
            parts = layer(dropout(parts, self.dropout, part_seeds, site), packing)
        source = self.attention(dropout(parts, self.dropout, part_seeds, 3), packing, inputs.mask)
        state = jnp.tanh(self.bridge(source.values.sum(1) / inputs.mask.sum(1, keepdims=True)))
        bias = jnp.broadcast_to(self.gates_bias, (len(state), self.gates_bias.size))
        output = jnp.zeros((len(state), self.kernels["mix"].shape[1]))
        return (source, bias), (state, jnp.zeros_like(state), output)

    @staticmethod
    def cell(project: Project, context: PyTree, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        (source, bias), (state, memory, output) = context, carry
        state, memory = lstm(project("gates", jnp.hstack([word, output, state])) + bias, memory)
        seen = source.attend(project("query", state))
        output = jnp.tanh(project("mix", jnp.hstack([state, seen])))
        return (state, memory, output), output


class BothWays(nn.Module):
    """Two LSTMs over packed parts. They run in one loop, the second on the mirrored sentence."""

    size: int

    @nn.compact
    def __call__(self, parts: Array, packing: Packing) -> Array:
        rows, shape = packing.order.size, (parts.shape[1] + self.size, 4 * self.size)
        kernels = {
            name: self.param(name, nn.initializers.lecun_normal(), shape) for name in _DIRECTIONS
        }
        bias = self.param("bias", nn.initializers.zeros, 8 * self.size)
        carry = [(jnp.zeros((rows, self.size)),) * 2] * 2
        mirror = packing.mirror()
        both = jnp.hstack([parts, parts[mirror]])
        outputs = recur(_two_cells, kernels, jnp.tile(bias, (rows, 1)), carry, both, packing)
        forward, backward = jnp.hsplit(outputs, 2)
        return jnp.hstack([forward, backward[mirror]])


def _two_cells(project: Project, biases: Array, carry: PyTree, x: Array) -> tuple[PyTree, Array]:
    sides = zip(_DIRECTIONS, jnp.hsplit(x, 2), jnp.hsplit(biases, 2), carry, strict=True)
    carry = [
        lstm(project(name, jnp.hstack([part, output])) + bias, memory)
        for name, part, bias, (output, memory) in sides
    ]
    return carry, jnp.hstack([output for output, _ in carry])
