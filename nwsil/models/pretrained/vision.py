"""Image encoders: SigLIP (Zhai et al., 2023), DINOv2 (Oquab et al., 2024) and SmolVLM's tower."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.errors import InputError
from nwsil.models.attention import unmasked_attention
from nwsil.models.pretrained.base import ACTIVATIONS, Shape, Stack
from nwsil.models.pretrained.weights import Weights

FAMILIES = ("siglip", "siglip_vision_model", "dinov2", "idefics3")
_TOWER_DEFAULTS = {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}


class Names(NamedTuple):
    """Hugging Face's names for a family's parts, by default SigLIP's. An absent part has none."""

    patches: str = "embeddings.patch_embedding"
    positions: str = "embeddings.position_embedding.weight"
    class_token: str = ""
    blocks: str = "encoder.layers"
    norms: tuple[str, str] = ("layer_norm1", "layer_norm2")
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    attention_output: str = "self_attn.out_proj"
    layer_scales: tuple[str, str] = ("", "")
    final_norm: str = "post_layernorm"
    connector: str = ""


_DINOV2 = Names(
    "embeddings.patch_embeddings.projection",
    "embeddings.position_embeddings",
    "embeddings.cls_token",
    "encoder.layer",
    ("norm1", "norm2"),
    tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
    "attention.output.dense",
    ("layer_scale1.lambda1", "layer_scale2.lambda1"),
    "layernorm",
)
_IDEFICS3 = Names(
    patches="vision_model.embeddings.patch_embedding",
    positions="vision_model.embeddings.position_embedding.weight",
    blocks="vision_model.encoder.layers",
    final_norm="vision_model.post_layernorm",
    connector="connector.modality_projection.proj",
)


def is_of_tower(tensor: str) -> bool:
    """Whether a tensor of SmolVLM's files is one of those that turn an image into vectors."""
    return tensor.removeprefix("model.").startswith(("vision_model.", "connector."))


class VisionTransformer(nn.Module, kw_only=True):
    """Its weights are the frozen collection `base`.

    DINOv2 sums an image up in its class token. SigLIP has none, and pools by attention instead.
    SmolVLM's connector maps each `merged` x `merged` patches to one vector of its language model,
    and their mean serves as a summary.

    `side` counts the patches along one side of the images that its positions were learnt for.
    """

    names: Names
    width: int
    hidden_size: int
    layers: int
    heads: int
    patch_size: int
    side: int
    activation: str
    epsilon: float
    merged: int = 1
    connector_width: int = 0

    @property
    def output_side(self) -> int:
        return self.side // self.merged

    def layout(self) -> dict[str, Shape | Stack]:
        """Every weight's name and shape."""
        names, width = self.names, self.width
        mlp = {"mlp.fc1": (self.hidden_size, width), "mlp.fc2": (width, self.hidden_size)}
        block = dict.fromkeys([*names.qkv, names.attention_output], (width, width)) | mlp
        shapes = _with_biases(block | dict.fromkeys(names.norms, (width,)))
        shapes |= {name: (width,) for name in names.layer_scales if name}
        patches = width, 3, self.patch_size, self.patch_size
        outer = _with_biases({names.patches: patches, names.final_norm: (width,)})
        if names.class_token:
            outer[names.class_token] = 1, 1, width
            outer[names.positions] = 1, 1 + self.side**2, width
        elif names.connector:
            outer[f"{names.connector}.weight"] = self.connector_width, width * self.merged**2
            outer[names.positions] = self.side**2, width
        else:
            head = mlp | {"attention.out_proj": (width, width), "layernorm": (width,)}
            outer |= _with_biases({f"head.{name}": shape for name, shape in head.items()})
            outer["head.attention.in_proj_weight"] = 3 * width, width
            outer["head.attention.in_proj_bias"] = (3 * width,)
            outer |= {"head.probe": (1, 1, width), names.positions: (self.side**2, width)}
        return {**outer, names.blocks: Stack(self.layers, shapes)}

    def __call__(self, pixels: Array) -> tuple[Array, Array]:
        """From normalised `[images, height, width, 3]` to summaries, and a grid of patches."""
        names, weights = self.names, Weights({}, dict(self.variables["base"]), self.epsilon, 1, 0)
        images, rows, columns = len(pixels), *(x // self.patch_size for x in pixels.shape[1:3])
        patches = pixels[:, : rows * self.patch_size, : columns * self.patch_size]
        patches = patches.reshape(images, rows, self.patch_size, columns, self.patch_size, 3)
        x = jnp.einsum("irycxk,dkyx->ircd", patches, weights[f"{names.patches}.weight"])
        positions = weights[names.positions].reshape(-1, self.width)
        grid = positions[-(self.side**2) :].reshape(self.side, self.side, -1)
        grid = jnp.einsum(
            "ry,cx,yxd->rcd", *(_bicubic(self.side, n) for n in (rows, columns)), grid
        )
        x = (x + weights[f"{names.patches}.bias"] + grid).reshape(images, -1, self.width)
        if names.class_token:
            first = jnp.repeat(weights[names.class_token] + positions[0], images, 0)
            x = jnp.concatenate([first, x], 1)

        def block(x: Array, layer: Weights) -> tuple[Array, None]:
            scales = [layer[name] if name else 1 for name in names.layer_scales]
            read = self._attend(images, *layer.normed_linears(names.norms[0], names.qkv, x, None))
            x += scales[0] * layer.linear(names.attention_output, read)
            return x + scales[1] * self._mlp(layer, names.norms[1], "mlp", x), None

        x, _ = jax.lax.scan(
            block, x.reshape(-1, self.width), weights.stack(names.blocks, self.layers)
        )
        x = weights.norm(names.final_norm, x).reshape(images, -1, self.width)
        if names.connector:
            rows, columns = rows // self.merged, columns // self.merged
            x = x.reshape(images, rows, self.merged, columns, -1).swapaxes(2, 3)
            x = weights.linear(names.connector, x.reshape(images * rows * columns, -1))
            x = x.reshape(images, rows, columns, -1)
            return x.mean((1, 2)), x
        summary = x[:, 0] if names.class_token else self._pooled(weights, x)
        return summary, x[:, -rows * columns :].reshape(images, rows, columns, -1)

    def _attend(self, images: int, *qkv: Array) -> Array:
        queries, keys, values = (
            x.reshape(images, -1, self.heads, self.width // self.heads) for x in qkv
        )
        return unmasked_attention(queries, keys, values).reshape(-1, self.width)

    def _mlp(self, weights: Weights, norm: str, name: str, x: Array) -> Array:
        hidden = weights.normed_linears(norm, [f"{name}.fc1"], x, None)
        return weights.activated_linear(f"{name}.fc2", ACTIVATIONS[self.activation], hidden, None)

    def _pooled(self, weights: Weights, x: Array) -> Array:
        """What one learnt query reads of the patches."""
        kernels, biases = (
            jnp.split(weights[f"head.attention.in_proj_{part}"], 3) for part in ("weight", "bias")
        )
        inputs = jnp.repeat(weights["head.probe"], len(x), 0), x, x
        qkv = (one @ w.T + b for one, w, b in zip(inputs, kernels, biases, strict=True))
        read = weights.linear("head.attention.out_proj", self._attend(len(x), *qkv))
        return read + self._mlp(weights, "head.layernorm", "head.mlp", read)


def vision_model(config: Mapping[str, Any], name: str) -> VisionTransformer:
    """From a `config.json`. A field that it lacks has transformers' default."""
    if (family := config.get("model_type")) not in FAMILIES or config.get("use_swiglu_ffn"):
        raise InputError(
            f"{name} is of the type {family!r}, or is DINOv2's giant. Name a SigLIP or another "
            "DINOv2, such as google/siglip-base-patch16-224."
        )
    is_dino, own = family == "dinov2", config.get("vision_config", config)
    own = _TOWER_DEFAULTS | own if family == "idefics3" else own
    width, patch_size = own.get("hidden_size", 768), own.get("patch_size", 14 if is_dino else 16)
    activation = own.get("hidden_act", "gelu" if is_dino else "gelu_pytorch_tanh")
    if activation not in ACTIVATIONS:
        raise InputError(f"{name} has the activation {activation!r}. Choose another model.")
    model = VisionTransformer(
        names=_DINOV2 if is_dino else Names(),
        width=width,
        hidden_size=(
            int(width * own.get("mlp_ratio", 4)) if is_dino else own.get("intermediate_size", 3072)
        ),
        layers=own.get("num_hidden_layers", 12),
        heads=own.get("num_attention_heads", 12),
        patch_size=patch_size,
        side=own.get("image_size", 224) // patch_size,
        activation=activation,
        epsilon=own.get("layer_norm_eps", 1e-6),
    )
    if family != "idefics3":
        return model
    language = config.get("text_config", {}).get("hidden_size", 4096)
    return model.clone(
        names=_IDEFICS3, merged=config.get("scale_factor", 2), connector_width=language
    )


def cells(patches: Array, side: int) -> Array:
    """`[images, side * side, dim]`: a grid, averaged as by PyTorch's `adaptive_avg_pool2d`."""

    def averaging(size: int) -> np.ndarray:
        edges, places = np.arange(side + 1)[:, None] * size / side, np.arange(size)
        inside = (np.floor(edges[:-1]) <= places) & (places < np.ceil(edges[1:]))
        return (inside / inside.sum(1, keepdims=True)).astype(np.float32)

    found = jnp.einsum("ry,cx,iyxd->ircd", *map(averaging, patches.shape[1:3]), patches)
    return found.reshape(len(patches), side * side, -1)


def _with_biases(parts: Mapping[str, Shape]) -> dict[str, Shape]:
    weights = {f"{name}.weight": shape for name, shape in parts.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in parts.items()}


def _bicubic(old: int, new: int) -> np.ndarray:
    """`[new, old]`: PyTorch's resampling, whose kernel and borders differ from `jax.image`'s."""
    matrix, a = np.zeros((new, old), np.float32), -0.75
    for row in range(new):
        centre = (row + 0.5) * old / new - 0.5
        for tap in range(math.floor(centre) - 1, math.floor(centre) + 3):
            d = abs(tap - centre)
            weight = ((a + 2) * d - a - 3) * d * d + 1 if d < 1 else a * (d - 1) * (d - 2) ** 2
            matrix[row, min(max(tap, 0), old - 1)] += weight
    return matrix
