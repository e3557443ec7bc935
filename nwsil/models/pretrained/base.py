"""What the pretrained families share: a stack of layers, its cache, and their `Network`."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, fold_seeds, take_rows
from nwsil.device_axis import DEVICE_AXIS, gathered, has_shards
from nwsil.models.generator import Generator, Network
from nwsil.models.layers import dropout
from nwsil.models.pretrained.attention import Cache, Pass
from nwsil.models.pretrained.weights import Weights
from nwsil.models.source import Source
from nwsil.packing import Packing, is_dense
from nwsil.sampling.policy import Step

Shape = tuple[int, ...]
ACTIVATIONS: dict[str, Callable] = {
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
}
HEAD = "lm_head.weight"
# Of one head of a layer. Past this, keeping all layers' for the gradient takes gigabytes.
_MOST_KEPT_SCORES = 1 << 20


class Stack(NamedTuple):
    """Layers that are alike. Hugging Face names their weights `STACK.NUMBER.NAME`."""

    layers: int
    shapes: dict[str, Shape]


class Layer(NamedTuple):
    """With its keys and values of the prompts, and in a step those of the tokens so far."""

    number: Any
    weights: Weights
    prompt: PyTree = None
    past: PyTree = None


class Pretrained(Generator, kw_only=True):
    """A pretrained model. `params` train, and with LoRA the collection `base` is frozen.

    Each prompt is encoded once, and stays so: `decode` takes one row of `encoded` for all of an
    input's sentences. Teacher forcing scans the layers, so that its gradient compiles quickly.
    """

    has_encoder: ClassVar[bool]

    width: int
    hidden_size: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    activation: str
    epsilon: float
    norm_offset: float = 0.0  # Added to the weights of every norm.
    stores_transposed: bool = False  # Whether files hold its layers' matrices by input.
    tied: bool = True
    lora_scale: float = 1.0
    dropout: float = 0.0
    rematerialise: bool = False

    @property
    def embedding(self) -> str:
        """The name of the input table."""
        raise NotImplementedError

    @property
    def decoder(self) -> str:
        """The name of the decoder's stack."""
        raise NotImplementedError

    @property
    def reads_images(self) -> bool:
        return False

    def layout(self) -> dict[str, Shape | Stack]:
        """Every weight's name and shape."""
        raise NotImplementedError

    def decode(self, encoded: PyTree, tokens: Array, now: Pass) -> tuple[Array, PyTree]:
        """The outputs of a pass's tokens, and each layer's keys and values of all so far."""
        raise NotImplementedError

    def force(self, encoded: PyTree, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        return self.decode(encoded, tokens, Pass(packing, seeds))[0]

    def decoder_layers(self, encoded: Any) -> list[tuple[Weights, PyTree]]:
        """Each one's weights, and its keys and values of the prompts, taken out of their stacks."""
        stacked = self._weights().stack(self.decoder, self.layers), encoded[:2]
        return [take_rows(stacked, number) for number in range(self.layers)]

    def output_layer(self) -> tuple[Array, Array]:
        kernel = self._weights()[self.embedding if self.tied else HEAD]
        return kernel, jnp.zeros(len(kernel))

    def _weights(self) -> Weights:
        trained, frozen = (dict(self.variables.get(name, {})) for name in ("params", "base"))
        return Weights(trained, frozen, self.epsilon, self.lora_scale, self.norm_offset)

    def _tables(self) -> dict[str, Shape | Stack]:
        names = [self.embedding] + [HEAD] * (not self.tied)
        return dict.fromkeys(names, (self.vocabulary_size, self.width))

    def _embed(self, tokens: Array) -> Array:
        return self._weights().rows(self.embedding, tokens)

    def _source_pass(self, inputs: Source, seeds: Array | None) -> tuple[Array, Pass]:
        packing = Packing.of(inputs.mask)
        if seeds is not None:
            seeds = fold_seeds(seeds[packing.row], packing.time)
        return self._embed(packing.pack(cast(Array, inputs.tokens))), Pass(packing, seeds)

    def _scan(
        self, block: Callable, stack: str, layers: int, x: Array, now: Pass, prompts: PyTree = None
    ) -> tuple[Array, PyTree]:
        """The last `x` and all results, of `block(x, layer) -> (x, result)` on each `Layer`."""
        is_sharded = has_shards(self._weights())
        if is_sharded:
            block = partial(_with_whole_layer, block)
        if now.cache:
            results, block = [], jax.jit(block)  # So that it is traced once.
            for number, (weights, prompt) in enumerate(now.layers):
                x, result = block(x, Layer(number, weights, prompt, now.cache.layers[number]))
                results.append(result)
            return x, results
        # Without repeating the forward pass, the gradient would keep every gathered layer.
        if self.rematerialise or is_sharded or len(x) * now.length > _MOST_KEPT_SCORES:
            block = jax.checkpoint(block, prevent_cse=False)
        each = Layer(jnp.arange(layers), self._weights().stack(stack, layers), prompts)
        return jax.lax.scan(block, x, each)

    def _add(
        self,
        x: Array,
        layer: Layer,
        name: str,
        inputs: Sequence[Array],
        now: Pass,
        activation: Callable = lambda x: x,
        norm: str = "",
    ) -> Array:
        """Ends a residual branch, with the linear layer `name` and then any `norm`."""
        y = layer.weights.activated_linear(name, activation, inputs, now.live)
        y = layer.weights.norm(norm, y) if norm else y
        seeds = None if now.seeds is None else fold_seeds(now.seeds, layer.number)
        return x + dropout(y, self.dropout, seeds, zlib.crc32(name.encode()) >> 1)

    def _add_mlp(
        self, x: Array, layer: Layer, names: Sequence[str], now: Pass, output_norm: str = ""
    ) -> Array:
        """`names` are those of its norm, its one or, if gated, two inputs, and its output."""
        (norm, *inputs, output), function = names, ACTIVATIONS[self.activation]
        hidden = layer.weights.normed_linears(norm, inputs, x, now.live)
        return self._add(
            x, layer, output, hidden, now, lambda x, up=1: function(x) * up, output_norm
        )


def _with_whole_layer(block: Callable, x: Array, layer: Layer) -> tuple[Array, PyTree]:
    """The barrier makes a layer's gathering wait for its input, so that few are whole at once."""
    x, weights = jax.lax.optimization_barrier((x, layer.weights))
    return block(x, layer._replace(weights=gathered(weights)))


class PretrainedNetwork(Network):
    """A `Network` whose samples share one copy of their prompt's keys and values."""

    def gathered(self) -> Network:
        """Gathers the tables. Stacks stay divided, and each layer is gathered in its turn."""

        def but_stacks(weights: dict[str, PyTree] | None) -> PyTree:
            return weights and {
                name: part if isinstance(part, dict) else gathered(part)
                for name, part in weights.items()
            }

        return self._replace(parameters=but_stacks(self.parameters), base=but_stacks(self.base))

    @property
    def bounds(self) -> dict[str, Any]:
        """Gathering a layer takes every device, so none may stop decoding before the others."""
        is_sharded = has_shards((self.parameters, self.base))
        return super().bounds | ({"axis_name": DEVICE_AXIS} if is_sharded else {})

    def for_sentences(self, encoded: PyTree, count: int) -> PyTree:
        return encoded

    def decoder(
        self, encoded: PyTree, max_length: int, copies: int = 1, *, beams: int = 1
    ) -> tuple[Step, Cache]:
        model, inputs = cast(Pretrained, self.model), len(encoded.mask)

        # A CPU copies a layer's weights to take them out of their stack. Doing that once, and not
        # for every token, nearly halves a rollout's time, at the price of holding the copies.
        layers = None
        if not is_dense() and not model.rematerialise:
            layers = jax.lax.optimization_barrier(self.call("decoder_layers", encoded))

        def step(cache: Cache, tokens: Array) -> tuple[Cache, Array]:
            cache = cache.claimed()
            now = Pass.step(cache, inputs, copies, layers or self.call("decoder_layers", encoded))
            hidden, written = self.call("decode", encoded, tokens, now)
            return cache.advanced(written), self.output_layer()(hidden)

        source = jnp.arange(inputs * copies) // copies
        sizes = model.layers, model.key_heads, model.head_size
        return step, Cache.empty(source, *sizes, max_length, beams)
