"""The top-down attention captioner of Anderson et al. (2018)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.attention import AdditiveAttention
from nwsil.models.layers import Project, dropout, lstm
from nwsil.models.recurrent import RecurrentGenerator
from nwsil.models.source import Source, SourceEmbedding


class TopDown(RecurrentGenerator, kw_only=True):
    """An attention LSTM chooses among the regions, and a language LSTM reads its choice."""

    attends = True

    source_tokens: int = 0
    attention_size: int = 128

    def setup(self) -> None:
        size = self.hidden_size
        self.regions = SourceEmbedding(self.source_tokens, size, scale=1.0)
        self.attention = AdditiveAttention(self.attention_size)
        self.mean_gates = nn.Dense(4 * size)
        self.language_bias = self.param("language_bias", nn.initializers.zeros, 4 * size)
        self.setup_decoder(
            size,
            attention_gates=(self.embedding_size + 2 * size, 4 * size),
            query=(size, self.attention_size),
            language_gates=(3 * size, 4 * size),
        )

    def encode(self, inputs: Source, seeds: Array | None) -> PyTree:
        parts, packing, part_seeds = self.regions(inputs, seeds)
        parts = dropout(nn.relu(parts), self.dropout, part_seeds, 3)
        regions = self.attention(parts, packing, inputs.mask)
        mean_gates = self.mean_gates(regions.values.sum(1) / inputs.mask.sum(1, keepdims=True))
        bias = jnp.broadcast_to(self.language_bias, mean_gates.shape)
        return (regions, mean_gates, bias), (jnp.zeros((len(bias), self.hidden_size)),) * 4

    @staticmethod
    def cell(project: Project, context: PyTree, carry: PyTree, word: Array) -> tuple[PyTree, Array]:
        regions, mean_gates, language_bias = context
        focus, focus_memory, output, memory = carry
        gates = project("attention_gates", jnp.hstack([word, output, focus])) + mean_gates
        focus, focus_memory = lstm(gates, focus_memory)
        seen = regions.attend(project("query", focus))
        gates = project("language_gates", jnp.hstack([seen, focus, output])) + language_bias
        output, memory = lstm(gates, memory)
        return (focus, focus_memory, output, memory), output
