"""T5 (Raffel et al., 2020), Flan-T5 and mT5."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.pretrained.attention import Memory, Pass
from nwsil.models.pretrained.base import Layer, Pretrained, Shape, Stack
from nwsil.models.source import Source

_SELF, _CROSS = "layer.0.SelfAttention", "layer.1.EncDecAttention"
_POSITIONS = f"block.0.{_SELF}.relative_attention_bias.weight"  # All layers use the first one's.


class Encoded(NamedTuple):
    """Each decoder layer's `[layers, inputs, heads, length, dim]` keys and values of the source."""

    keys: Array
    values: Array
    mask: Array


class T5(Pretrained, kw_only=True):
    """`layers` are the decoder's."""

    has_encoder = True

    encoder_layers: int
    gated: bool
    buckets: int
    max_distance: int
    scales_outputs: bool

    @property
    def embedding(self) -> str:
        return "shared.weight"

    @property
    def decoder(self) -> str:
        return "decoder.block"

    def layout(self) -> dict[str, Shape | Stack]:
        inner, layout = self.heads * self.head_size, self._tables()
        for side, layers, attentions in (
            ("encoder", self.encoder_layers, [_SELF]),
            ("decoder", self.layers, [_SELF, _CROSS]),
        ):
            shapes: dict[str, Shape] = {}
            for number, name in enumerate(attentions):
                shapes[f"layer.{number}.layer_norm.weight"] = (self.width,)
                shapes |= {f"{name}.{part}.weight": (inner, self.width) for part in "qkv"}
                shapes[f"{name}.o.weight"] = self.width, inner
            norm, *inputs, output = self._mlp_names(len(attentions))
            shapes |= {f"{name}.weight": (self.hidden_size, self.width) for name in inputs}
            shapes[f"{norm}.weight"] = (self.width,)
            shapes[f"{output}.weight"] = self.width, self.hidden_size
            layout[f"{side}.block"] = Stack(layers, shapes)
            layout[f"{side}.{_POSITIONS}"] = self.buckets, self.heads
            layout[f"{side}.final_layer_norm.weight"] = (self.width,)
        return layout

    def encode(self, inputs: Source, seeds: Array | None) -> Encoded:
        x, now = self._source_pass(inputs, seeds)
        bias = self._position_bias("encoder", now.length)

        def block(x: Array, layer: Layer) -> tuple[Array, None]:
            x, _ = self._self_attention(x, layer, now, bias, inputs.mask)
            return self._add_mlp(x, layer, self._mlp_names(1), now), None

        def keys_and_values(x: Array, layer: Layer) -> tuple[Array, list[Array]]:
            project = partial(
                layer.weights.activated_linear, activation=lambda x: x, count=now.live
            )
            projected = (project(f"{_CROSS}.{part}", xs=[x]) for part in "kv")
            return x, [now.by_head(one, self.head_size) for one in projected]

        x, _ = self._scan(block, "encoder.block", self.encoder_layers, x, now)
        x = self._weights().norm("encoder.final_layer_norm", x)
        _, (keys, values) = self._scan(keys_and_values, self.decoder, self.layers, x, now)
        return Encoded(keys, values, inputs.mask)

    def decode(self, encoded: Encoded, tokens: Array, now: Pass) -> tuple[Array, PyTree]:
        bias = self._position_bias("decoder", now.length)

        def block(x: Array, layer: Layer) -> tuple[Array, PyTree]:
            x, own = self._self_attention(x, layer, now, bias)
            names, (keys, values) = [f"{_CROSS}.q"], layer.prompt
            (queries,) = layer.weights.normed_linears("layer.1.layer_norm", names, x, now.live)
            read = now.attend(
                now.by_head(queries, self.head_size), None, Memory(keys, values, encoded.mask)
            )
            x = self._add(x, layer, f"{_CROSS}.o", [read], now)
            return self._add_mlp(x, layer, self._mlp_names(2), now), own[:2]

        x, written = self._scan(
            block, self.decoder, self.layers, self._embed(tokens), now, encoded[:2]
        )
        x = self._weights().norm("decoder.final_layer_norm", x)
        return x * self.width**-0.5 if self.scales_outputs else x, written

    def _self_attention(
        self, x: Array, layer: Layer, now: Pass, bias: Array, mask: Array | None = None
    ) -> tuple[Array, Memory]:
        """Causal, or with the `mask` of the encoder's tokens in both directions."""
        names = [f"{_SELF}.{part}" for part in "qkv"]
        projected = layer.weights.normed_linears("layer.0.layer_norm", names, x, now.live)
        queries, keys, values = (now.by_head(one, self.head_size) for one in projected)
        own = now.memory(layer.past, keys, values)
        if mask is None:
            read = now.attend(queries, own, None, bias)
        else:
            read = now.attend(queries, None, own._replace(mask=mask), bias)
        return self._add(x, layer, f"{_SELF}.o", [read], now), own

    def _mlp_names(self, number: int) -> list[str]:
        parts = ["wi_0", "wi_1", "wo"] if self.gated else ["wi", "wo"]
        return [
            f"layer.{number}.layer_norm",
            *(f"layer.{number}.DenseReluDense.{x}" for x in parts),
        ]

    def _position_bias(self, side: str, length: int) -> Array:
        """`[heads, queries, keys]`. Near keys have a bucket each, and far ones share wider ones."""
        behind = np.arange(length)[:, None] - np.arange(length)
        buckets = self.buckets // 2 if side == "encoder" else self.buckets
        distance, near = np.abs(behind), buckets // 2
        octaves = np.log(np.maximum(distance, near).astype(np.float32) / near)
        far = near + (octaves / math.log(self.max_distance / near) * (buckets - near)).astype(int)
        bucket = np.where(distance < near, distance, np.minimum(far, buckets - 1))
        bucket += buckets * (behind < 0) * (side == "encoder")
        table = jnp.asarray(self._weights()[f"{side}.{_POSITIONS}"], jnp.float32)
        return table.T[:, bucket]


def t5_fields(config: dict[str, Any]) -> dict[str, Any]:
    """The fields of `T5`, from `config.json`."""
    multilingual = config["model_type"] == "mt5"
    mlp = config.get("feed_forward_proj", "gated-gelu" if multilingual else "relu")
    original = config.get("tie_word_embeddings", True) and not multilingual
    return {
        "width": config["d_model"],
        "hidden_size": config["d_ff"],
        "encoder_layers": config["num_layers"],
        "layers": config.get("num_decoder_layers") or config["num_layers"],
        "heads": config["num_heads"],
        "key_heads": config["num_heads"],
        "head_size": config["d_kv"],
        "gated": mlp.startswith("gated-"),
        "activation": "gelu_new" if mlp == "gated-gelu" else mlp.removeprefix("gated-"),
        "epsilon": config.get("layer_norm_epsilon", 1e-6),
        "buckets": config.get("relative_attention_num_buckets", 32),
        "max_distance": config.get("relative_attention_max_distance", 128),
        "scales_outputs": config.get("scale_decoder_outputs", original),
        "tied": config.get("tie_word_embeddings", True),
    }
