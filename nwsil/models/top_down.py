"""The top-down attention captioner of Anderson et al. (2018)."""

from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.attention import AdditiveAttention
from nwsil.models.layers import Project, dropout, lstm
from nwsil.models.recurrent import RecurrentGenerator
from nwsil.models.source import Source, SourceEmbedding


class TopDown(RecurrentGenerator, kw_only=True):
    """An attention LSTM chooses among the regions, and a language LSTM reads its choice.

    If the input `has_summary`, its first region is an encoder's vector of the whole image. The
    attention LSTM reads that at every step, and chooses among the others.
    """

    attends = True

    source_tokens: int = 0
    attention_size: int = 128
    has_summary: bool = False

    def setup(self) -> None:
        size = self.hidden_size
        self.regions = SourceEmbedding(self.source_tokens, size, scale=1.0)
        self.attention = AdditiveAttention(self.attention_size)
        if self.has_summary:
            self.summary = nn.Dense(2 * size)
        self.mean_gates = nn.Dense(4 * size)
        self.language_bias = self.param("language_bias", nn.initializers.zeros, 4 * size)
        self.setup_decoder(
            size,
            attention_gates=(self.embedding_size + 2 * size, 4 * size),
            query=(size, self.attention_size),
            language_gates=(3 * size, 4 * size),
        )

    def encode(self, inputs: Source, seeds: Array | None) -> PyTree:
        whole = []
        if self.has_summary:
            features = jax.nn.standardize(cast(Array, inputs.features))
            summary = self.summary(dropout(features[:, 0], self.dropout, seeds, 4))
            whole = [dropout(nn.gelu(summary), self.dropout, seeds, 5)]
            inputs = Source(inputs.mask[:, 1:], None, features[:, 1:])
        parts, packing, part_seeds = self.regions(inputs, seeds)
        parts = dropout(nn.relu(parts), self.dropout, part_seeds, 3)
        regions = self.attention(parts, packing, inputs.mask)
        mean = regions.values.sum(1) / inputs.mask.sum(1, keepdims=True)
        mean_gates = self.mean_gates(jnp.hstack([*whole, mean]))
        bias = jnp.broadcast_to(self.language_bias, mean_gates.shape)
        return (regions, mean_gates, bias), (jnp.zeros((len(bias), self.hidden_size)),) * 4

    def attention_to(self, inputs: Source, tokens: Array) -> Array:
        """`[rows, length, regions]`: the attention after each of the `[rows, length]` tokens."""
        context, carry = self.encode(inputs, None)

        def weights(model: TopDown, carry: PyTree, column: Array) -> tuple[PyTree, Array]:
            (_, carry), _ = model.step((context, carry), column)
            return carry, context[0].weights(carry[0] @ model.kernels["query"])

        shared: dict[str, Any] = {"variable_broadcast": "params", "split_rngs": {"params": False}}
        return nn.scan(weights, in_axes=1, out_axes=1, **shared)(self, carry, tokens)[1]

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
