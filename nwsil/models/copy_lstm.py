"""The Bi-LSTM translator with a way to copy from its source, for one shared vocabulary."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, fold_seeds
from nwsil.models.attention import AdditiveAttention
from nwsil.models.bi_lstm import BothWays
from nwsil.models.layers import Linear, Project, dropout, lstm
from nwsil.models.recurrent import RecurrentGenerator
from nwsil.models.source import Source
from nwsil.packing import Packing

_STEERING = 4.0  # Attention scores span about ten, and Adam moves a weight by thousandths a step.


class CopyLstm(RecurrentGenerator, kw_only=True):
    """The encoder, the decoder and the output layer share one embedding.

    The decoder adds the embeddings that it attends to to its output, by a gate. That raises the
    logits of those very tokens (after Nguyen and Chiang, 2018), and unlike a pointer network it
    leaves a plain softmax, which every loss takes. Attention also knows where it was last, so that
    it can spell a name out, and where it has been (Tu et al., 2016), so that it can say all once.
    """

    attends = True

    attention_size: int = 128
    layers: int = 1

    def setup(self) -> None:
        size, words = self.hidden_size, self.embedding_size
        self.encoder = [BothWays((size + 1) // 2) for _ in range(self.layers)]
        self.attention = AdditiveAttention(self.attention_size)
        self.meanings = Linear(words)
        self.bridge = nn.Dense(size)
        self.gates_bias = self.param("gates_bias", nn.initializers.zeros, 4 * size)
        self.setup_decoder(
            None,
            gates=(2 * words + size, 4 * size),
            query=(size, self.attention_size + 2),
            mix=(size, words),
            copy=(size + words, 1),
        )

    def encode(self, inputs: Source, seeds: Array | None) -> PyTree:
        assert inputs.tokens is not None
        packing, mask = Packing.of(inputs.mask), inputs.mask
        if seeds is not None:
            seeds = fold_seeds(seeds[packing.row], packing.time)
        parts = embeddings = self.words(packing.pack(inputs.tokens))
        for site, layer in enumerate(self.encoder, 4):
            parts = layer(dropout(parts, self.dropout, seeds, site), packing)
        parts = dropout(parts, self.dropout, seeds, 3)
        source = self.attention(parts, packing, mask)
        state = jnp.tanh(self.bridge(source.values.sum(1) / mask.sum(1, keepdims=True)))
        values = jnp.hstack([self.meanings(parts, packing.size), embeddings])
        source = source._replace(values=packing.unpack(values.astype(source.values.dtype)))
        bias = jnp.broadcast_to(self.gates_bias, (len(state), self.gates_bias.size))
        output, nowhere = jnp.zeros((len(state), self.embedding_size)), jnp.zeros(mask.shape)
        return (source, bias), (state, jnp.zeros_like(state), output, nowhere, nowhere)

    @staticmethod
    def cell(project: Project, context: PyTree, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        (source, bias), (state, memory, output, last, coverage) = context, carry
        state, memory = lstm(project("gates", jnp.hstack([word, output, state])) + bias, memory)
        size = source.keys.shape[-1]
        query, onwards, again = jnp.split(project("query", state), (size, size + 1), 1)
        following = jnp.pad(last[:, :-1], ((0, 0), (1, 0)))
        weights = source.weights(query, _STEERING * (onwards * following + again * coverage))
        seen, copied = jnp.hsplit((weights[..., None] * source.values).sum(1), 2)
        output = jnp.tanh(project("mix", state) + seen)
        gate = jax.nn.softplus(project("copy", jnp.hstack([state, output])))
        coverage += (1 - coverage) * weights
        return (state, memory, output, weights, coverage), output + gate * copied
