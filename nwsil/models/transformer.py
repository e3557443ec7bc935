"""A pre-norm Transformer (Vaswani et al., 2017) that decodes with a key-value cache.

Training keeps tokens packed, and pads them only for attention itself.
"""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, fold_seeds
from nwsil.models.attention import dot_product_attention
from nwsil.models.generator import Generator
from nwsil.models.layers import Linear, activation_type, dropout
from nwsil.models.source import Source, SourceEmbedding
from nwsil.packing import Packing

_Attend = Callable[[Array], Array]


class Transformer(Generator, kw_only=True):
    """`embedding_size` is the model's width, and `hidden_size` that of its feed-forward layers."""

    attends = True

    source_tokens: int = 0
    embedding_size: int = 128
    hidden_size: int = 256
    layers: int = 1
    heads: int = 4
    dropout: float = 0.1
    tie_embeddings: bool = True

    def setup(self) -> None:
        size, words = self.embedding_size, self.vocabulary_size
        spread = nn.initializers.normal(size**-0.5)
        self.source = SourceEmbedding(self.source_tokens, size, scale=1.0)
        self.words = nn.Embed(words, size, embedding_init=spread)
        block = partial(_Block, size, self.hidden_size, self.dropout)
        self.encoder = [block() for _ in range(self.layers)]
        self.decoder = [block() for _ in range(self.layers)]
        self.memories = [Linear(2 * size) for _ in range(self.layers)]
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(), nn.LayerNorm()
        self.output_bias = self.param("output_bias", nn.initializers.zeros, words)
        if not self.tie_embeddings:
            self.output_kernel = self.param("output_kernel", spread, (words, size))

    def encode(self, inputs: Source, seeds: Array | None) -> PyTree:
        """Each decoder layer's keys and values of the source, and its length."""
        x, packing, seeds = self.source(inputs, seeds)
        if inputs.features is None:  # Regions carry their own place, and have no order.
            x += _positions(packing.time, self.embedding_size)
        x = dropout(x, self.dropout, seeds, 3)
        lengths = jnp.sum(inputs.mask, 1, jnp.int32)
        self_attention = partial(self._self_attention, packing, lengths)
        for layer, block in enumerate(self.encoder):
            x = block(x, self_attention, None, packing.size, _reseeded(seeds, 2 * layer + 4))
        x = self.encoder_norm(x)
        return [packing.unpack(memory(x, packing.size)) for memory in self.memories], lengths

    def start(self, encoded: PyTree, max_length: int) -> PyTree:
        rows = len(encoded[1])
        cache = jnp.zeros((rows, max_length, 2 * self.embedding_size), activation_type())
        return encoded, [cache] * self.layers, jnp.zeros(rows, jnp.int32)

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        (memories, lengths), caches, times = state
        caches, size = list(caches), self.embedding_size

        def self_attention(layer: int, projected: Array) -> Array:
            caches[layer] = caches[layer].at[:, times[0]].set(projected[:, size:])
            return self._attend(projected[:, None, :size], caches[layer], times + 1)[:, 0]

        def cross_attention(memory: Array, queries: Array) -> Array:
            return self._attend(queries[:, None], memory, lengths)[:, 0]

        x = self._embed(tokens, times)
        for layer, block in enumerate(self.decoder):
            to_source = partial(cross_attention, memories[layer])
            x = block(x, partial(self_attention, layer), to_source, None, None)
        return ((memories, lengths), caches, times + 1), self.decoder_norm(x)

    def force(self, encoded: PyTree, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        memories, lengths = encoded
        self_attention = partial(self._self_attention, packing, None)

        def cross_attention(memory: Array, queries: Array) -> Array:
            return packing.pack(self._attend(packing.unpack(queries), memory, lengths))

        x = dropout(self._embed(tokens, packing.time), self.dropout, seeds, 1)
        for layer, block in enumerate(self.decoder):
            to_source = partial(cross_attention, memories[layer])
            x = block(x, self_attention, to_source, packing.size, _reseeded(seeds, 2 * layer + 5))
        return self.decoder_norm(x)

    def output_layer(self) -> tuple[Array, Array]:
        return self.words.embedding if self.tie_embeddings else self.output_kernel, self.output_bias

    def _embed(self, tokens: Array, times: Array) -> Array:
        size = self.embedding_size
        return self.words(tokens) * size**0.5 + _positions(times, size)

    def _self_attention(self, packing: Packing, lengths: Array | None, projected: Array) -> Array:
        queries, memory = jnp.split(packing.unpack(projected), [self.embedding_size], -1)
        return packing.pack(self._attend(queries, memory, lengths))

    def _attend(self, queries: Array, memory: Array, lengths: Array | None) -> Array:
        """`[rows, n, size]` queries over `[rows, m, 2 * size]` keys and values."""
        q, k, v = (
            x.reshape(*x.shape[:2], self.heads, -1) for x in (queries, *jnp.dsplit(memory, 2))
        )
        return dot_product_attention(q, k, v, lengths, causal=lengths is None).reshape(
            queries.shape
        )


class _Block(nn.Module):
    """Self-attention, then cross-attention if there is a source, then an MLP."""

    size: int
    hidden_size: int
    rate: float

    @nn.compact
    def __call__(
        self,
        x: Array,
        self_attention: _Attend,
        cross_attention: _Attend | None,
        count: Array | None,
        seeds: Array | None,
    ) -> Array:
        branches = {  # The keys name stored parameters.
            "within": (3 * self.size, self_attention),
            "across": (self.size, cross_attention),
            "mlp": (self.hidden_size, nn.relu),
        }
        for site, (name, (width, function)) in enumerate(branches.items()):
            if function is not None:
                y = Linear(width, name=f"{name}_in")(nn.LayerNorm(name=f"{name}_norm")(x), count)
                y = Linear(self.size, name=f"{name}_out")(function(y), count)
                x += dropout(y, self.rate, seeds, site)
        return x


def _positions(times: Array, size: int) -> Array:
    """Sinusoids, so that a sentence may be longer than any seen in training."""
    units = jnp.arange(size)
    return jnp.sin(times[:, None] * 1e4 ** (-(units - units % 2) / size) + units % 2 * jnp.pi / 2)


def _reseeded(seeds: Array | None, site: int) -> Array | None:
    return None if seeds is None else fold_seeds(seeds, site)
