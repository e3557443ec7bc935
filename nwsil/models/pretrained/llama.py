"""Llama (Touvron et al., 2023) and the decoders built like it: SmolLM2, Qwen2 and Qwen3."""

from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.pretrained.attention import Memory, Pass
from nwsil.models.pretrained.base import Layer, Pretrained, Shape, Stack
from nwsil.models.pretrained.weights import Weights
from nwsil.models.source import Source

_QKV = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
_MLP = ["post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
_OUTPUT = "self_attn.o_proj"


class Encoded(NamedTuple):
    """`[layers, inputs, heads, length, dim]` keys and values of a prompt without its last token.

    That token, `last`, is every sentence's first input, in place of BOS.
    """

    keys: Array
    values: Array
    mask: Array
    last: Array


class Llama(Pretrained, kw_only=True):
    """`frequencies` are those of the rotary positions, and `biased` the layers with a bias."""

    embedding = "model.embed_tokens.weight"
    decoder = "model.layers"
    has_encoder = False

    frequencies: tuple[float, ...]
    biased: tuple[str, ...]
    normalises_heads: bool

    @classmethod
    def fields_of(cls, config: dict[str, Any]) -> dict[str, Any]:
        heads, kind = config["num_attention_heads"], config["model_type"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        biased = [*_QKV, _OUTPUT] * config.get("attention_bias", False)
        biased += _MLP[1:] * config.get("mlp_bias", False)
        return {
            "width": config["hidden_size"],
            "hidden_size": config["intermediate_size"],
            "layers": config["num_hidden_layers"],
            "heads": heads,
            "key_heads": config.get("num_key_value_heads") or heads,
            "head_size": head_size,
            "activation": config.get("hidden_act", "silu"),
            "epsilon": config.get("rms_norm_eps", 1e-6),
            "frequencies": _frequencies(rope_of(config), head_size),
            "biased": tuple(_QKV if kind == "qwen2" else biased),
            "normalises_heads": kind == "qwen3",
        }

    def layout(self) -> dict[str, Shape | Stack]:
        inner, keys = self.heads * self.head_size, self.key_heads * self.head_size
        outputs = zip(
            [*_QKV, *_MLP[1:3]], [inner, keys, keys, *[self.hidden_size] * 2], strict=True
        )
        weights: dict[str, Shape] = {name: (size, self.width) for name, size in outputs}
        weights |= {_OUTPUT: (self.width, inner), _MLP[3]: (self.width, self.hidden_size)}
        weights |= dict.fromkeys(["input_layernorm", _MLP[0]], (self.width,))
        if self.normalises_heads:
            weights |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], (self.head_size,))
        shapes = {f"{name}.weight": shape for name, shape in weights.items()}
        shapes |= {f"{name}.bias": weights[name][:1] for name in self.biased}
        stack = Stack(self.layers, shapes)
        return self._tables() | {self.decoder: stack, "model.norm.weight": (self.width,)}

    def encode(self, inputs: Source, seeds: Array | None) -> Encoded:
        tokens, lengths = jnp.asarray(cast(Array, inputs.tokens)), jnp.sum(inputs.mask, 1)
        mask = jnp.arange(tokens.shape[1]) < lengths[:, None] - 1
        x, now = self._source_pass(Source(mask, tokens), seeds)
        _, (keys, values) = self._layers(x, now, now.time, None)
        return Encoded(keys, values, mask, tokens[jnp.arange(len(tokens)), lengths - 1])

    def decode(self, encoded: Encoded, tokens: Array, now: Pass) -> tuple[Array, PyTree]:
        source = now.source(len(encoded.mask))
        x = self._embed(jnp.where(now.time == 0, encoded.last[source], tokens))
        x, new = self._layers(x, now, encoded.mask.sum(1)[source] + now.time, encoded)
        return self._weights().norm("model.norm", x), new

    def _layers(
        self, x: Array, now: Pass, positions: Array, encoded: Encoded | None
    ) -> tuple[Array, PyTree]:
        angles = positions[:, None, None] * jnp.array(self.frequencies)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        size = self.head_size

        def rotated(x: Array, weights: Weights, norm: str) -> Array:
            heads = x.reshape(len(x), -1, size)
            a, b = jnp.split(weights.norm(norm, heads) if self.normalises_heads else heads, 2, -1)
            heads = jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)
            return now.by_head(heads.reshape(x.shape).astype(x.dtype), size)

        def block(x: Array, layer: Layer) -> tuple[Array, PyTree]:
            weights = layer.weights
            queries, keys, values = weights.normed_linears("input_layernorm", _QKV, x, now.live)
            queries = rotated(queries, weights, "self_attn.q_norm") * size**-0.5
            keys, values = rotated(keys, weights, "self_attn.k_norm"), now.by_head(values, size)
            own = now.memory(layer.past, keys, values)
            prompt = encoded and Memory(layer.prompt[0], layer.prompt[1], encoded.mask)
            x = self._add(x, layer, _OUTPUT, [now.attend(queries, own, prompt)], now)
            return self._add_mlp(x, layer, _MLP, now), own[:2]

        return self._scan(block, self.decoder, self.layers, x, now, encoded and encoded[:2])


def rope_of(config: dict[str, Any]) -> dict[str, Any]:
    """The rotary positions' settings, which transformers 4 and 5 spell differently."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta, kind = config.get("rope_theta", 10_000.0), rope.get("type", "default")
    return {"rope_theta": theta, "rope_type": kind} | rope


def _frequencies(rope: dict[str, Any], head_size: int) -> tuple[float, ...]:
    frequencies = float(rope["rope_theta"]) ** (-np.arange(0, head_size, 2) / head_size)
    if rope["rope_type"] == "linear":
        frequencies /= rope["factor"]
    elif rope["rope_type"] == "llama3":  # Slow waves are stretched, and fast ones left alone.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        band = rope["low_freq_factor"], rope["high_freq_factor"]
        frequencies *= np.interp(turns, band, [1 / rope["factor"], 1])
    return tuple(frequencies.tolist())
