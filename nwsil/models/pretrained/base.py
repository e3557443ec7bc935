"""What the pretrained families share: a stack of layers, its cache, and their `Network`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, fold_seeds
from nwsil.models.generator import Generator, Network
from nwsil.models.layers import activation_type, dropout
from nwsil.models.pretrained.attention import Cache, Pass
from nwsil.models.pretrained.weights import Weights
from nwsil.models.source import Source
from nwsil.packing import Packing
from nwsil.sampling.policy import Step

Shape = tuple[int, ...]
ACTIVATIONS: dict[str, Callable] = {
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
}
HEAD = "lm_head.weight"


class Stack(NamedTuple):
    """Layers that are alike. Hugging Face names their weights `STACK.NUMBER.NAME`."""

    layers: int
    shapes: dict[str, Shape]


class Pretrained(Generator, kw_only=True):
    """Its `params` are what trains. With LoRA, the collection `base` has the frozen weights.

    Each prompt is encoded once, and stays so: `force` and `advance` take one row of `encoded` for
    all of an input's sentences. Layers are scanned, so depth costs no time to compile.
    """

    embedding: ClassVar[str]  # The name of the input table.
    has_encoder: ClassVar[bool]

    width: int
    hidden_size: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    activation: str
    epsilon: float
    tied: bool = True
    lora_scale: float = 1.0
    dropout: float = 0.0
    rematerialise: bool = False

    @classmethod
    def fields_of(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The family's fields, from `config.json`."""
        raise NotImplementedError

    def layout(self) -> dict[str, Shape | Stack]:
        """Every weight's name and shape."""
        raise NotImplementedError

    def decode(self, encoded: PyTree, tokens: Array, now: Pass) -> tuple[Array, PyTree]:
        """The outputs of a pass's tokens, and each layer's keys and values of them."""
        raise NotImplementedError

    def force(self, encoded: PyTree, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        return self.decode(encoded, tokens, Pass(packing, seeds))[0]

    def advance(
        self, encoded: Any, copies: int, cache: Cache, tokens: Array
    ) -> tuple[Cache, Array]:
        """As `step`, for a cache that began with `copies` rows for each input."""
        hidden, new = self.decode(encoded, tokens, Pass.step(cache, len(encoded.mask), copies))
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(old, one.swapaxes(0, 1), cache.time[0], 3)
            for old, one in zip((cache.keys, cache.values), new, strict=True)
        )
        return Cache(cache.source, cache.time + 1, keys, values), hidden

    def output_layer(self) -> tuple[Array, Array]:
        kernel = self._weights()[self.embedding if self.tied else HEAD]
        return kernel.astype(jnp.float32), jnp.zeros(len(kernel))

    def _weights(self) -> Weights:
        trained, frozen = (dict(self.variables.get(name, {})) for name in ("params", "base"))
        return Weights(trained, frozen, self.epsilon, self.lora_scale)

    def _tables(self) -> dict[str, Shape | Stack]:
        names = [self.embedding] + [HEAD] * (not self.tied)
        return dict.fromkeys(names, (self.vocabulary_size, self.width))

    def _embed(self, tokens: Array) -> Array:
        return jnp.asarray(self._weights()[self.embedding])[tokens].astype(jnp.float32)

    def _source_pass(self, inputs: Source, seeds: Array | None) -> tuple[Array, Pass]:
        packing = Packing.of(inputs.mask)
        if seeds is not None:
            seeds = fold_seeds(seeds[packing.row], packing.time)
        return self._embed(packing.pack(cast(Array, inputs.tokens))), Pass(packing, seeds)

    def _scan(
        self, block: Callable, stack: str, layers: int, x: Array, more: PyTree = None
    ) -> tuple[Array, PyTree]:
        """`block(x, weights, layer, more) -> (x, result)` for each layer and its `more`."""
        block = jax.checkpoint(block, prevent_cse=False) if self.rematerialise else block
        each = self._weights().stack(stack, layers), jnp.arange(layers), more
        return jax.lax.scan(lambda x, one: block(x, *one), x, each)

    def _add_attention(
        self, x: Array, weights: Weights, name: str, read: Array, now: Pass, site: Any
    ) -> Array:
        """`read` is what attention gave, and `name` its output layer."""
        y = weights.activated_linear(name, lambda read: read, [read], now.live)
        return x + dropout(y, self.dropout, now.seeds, site)

    def _add_mlp(
        self, x: Array, weights: Weights, names: Sequence[str], now: Pass, site: Any
    ) -> Array:
        """`names` are those of its norm, its one or, if gated, two inputs, and its output."""
        (norm, *inputs, output), function = names, ACTIVATIONS[self.activation]
        hidden = weights.normed_linears(norm, inputs, x, now.live)
        y = weights.activated_linear(output, lambda x, up=1: function(x) * up, hidden, now.live)
        return x + dropout(y, self.dropout, now.seeds, site)


class PretrainedNetwork(Network):
    """It never repeats an encoded input."""

    def for_sentences(self, encoded: PyTree, count: int) -> PyTree:
        return encoded

    def decoder(self, encoded: PyTree, max_length: int, copies: int = 1) -> tuple[Step, Cache]:
        model = cast(Pretrained, self.model)

        def step(cache: Cache, tokens: Array) -> tuple[Cache, Array]:
            cache, hidden = self.call("advance", encoded, copies, cache, tokens)
            return cache, self.output_layer()(hidden)

        source = jnp.arange(len(encoded.mask) * copies) // copies
        shape = len(source), model.layers, model.key_heads, max_length, model.head_size
        empty = jnp.zeros(shape, activation_type())
        return step, Cache(source, jnp.zeros_like(source), empty, empty)
