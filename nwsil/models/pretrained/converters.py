"""From each decoder-only family's `config.json` to the fields of `DecoderOnly`.

A default here is that of the family's class in transformers.
"""

from typing import Any

import numpy as np

from nwsil.models.pretrained.decoder import UNLIMITED, Names

Fields = dict[str, Any]
FULL, SLIDING = "full_attention", "sliding_attention"
_HEAD_NORMS: Fields = {"query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"}


def llama(config: Fields) -> Fields:
    """Touvron et al. (2023), and SmolLM2."""
    names, layers = Names(), config["num_hidden_layers"]
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    biased = names.attention_linears if config.get("attention_bias") else ()
    biased += names.mlp_linears if config.get("mlp_bias") else ()
    return {
        "names": names,
        "width": config["hidden_size"],
        "hidden_size": config["intermediate_size"],
        "layers": layers,
        "heads": heads,
        "key_heads": config.get("num_key_value_heads") or heads,
        "head_size": head_size,
        "query_scale": head_size**-0.5,
        "activation": config.get("hidden_act", "silu"),
        "epsilon": config.get("rms_norm_eps", 1e-6),
        "frequencies": (_frequencies(rope_of(config), head_size),) * layers,
        "windows": (UNLIMITED,) * layers,
        "biased": biased,
        "tied": config.get("tie_word_embeddings", False),
    }


def idefics3(config: Fields) -> Fields:
    """SmolVLM (Marafioti et al., 2025): a Llama, beside the tower of vision.py."""
    names = Names(
        embedding="model.text_model.embed_tokens.weight",
        blocks="model.text_model.layers",
        final_norm="model.text_model.norm",
    )
    return llama(config) | {"names": names, "image_token": config["image_token_id"]}


def mistral(config: Fields) -> Fields:
    """Jiang et al. (2023): every layer has the window, if there is one."""
    kinds = config.get("layer_types") or [SLIDING] * config["num_hidden_layers"]
    return llama(config) | {"windows": _windows(config, kinds)}


def qwen2(config: Fields) -> Fields:
    return llama(config) | {"biased": Names().qkv, "windows": _qwen_windows(config)}


def qwen3(config: Fields) -> Fields:
    return llama(config) | {"names": Names(**_HEAD_NORMS), "windows": _qwen_windows(config)}


def gemma3(config: Fields) -> Fields:
    """Gemma Team (2025): layers with a window lie between global ones, and turn faster."""
    fields = llama({"head_dim": 256} | config)
    period = config.get("sliding_window_pattern", 6)
    kinds = config.get("layer_types") or [
        SLIDING if (layer + 1) % period else FULL for layer in range(fields["layers"])
    ]
    ropes = {
        FULL: rope_of({"rope_theta": 1e6} | config),
        SLIDING: rope_of(config, SLIDING, {"rope_theta": config.get("rope_local_base_freq", 1e4)}),
    }
    return fields | {
        "names": Names(
            **_HEAD_NORMS,
            attention_output_norm="post_attention_layernorm",
            mlp_norm="pre_feedforward_layernorm",
            mlp_output_norm="post_feedforward_layernorm",
        ),
        "norm_offset": 1.0,
        "embedding_scale": config["hidden_size"] ** 0.5,
        "query_scale": config.get("query_pre_attn_scalar", 256) ** -0.5,
        "activation": config.get("hidden_activation", "gelu_pytorch_tanh"),
        "frequencies": tuple(_frequencies(ropes[kind], fields["head_size"]) for kind in kinds),
        "windows": _windows(config, kinds),
        "tied": config.get("tie_word_embeddings", True),
    }


def gpt2(config: Fields) -> Fields:
    """Radford et al. (2019)."""
    names = Names(
        embedding="transformer.wte.weight",
        positions="transformer.wpe.weight",
        blocks="transformer.h",
        final_norm="transformer.ln_f",
        attention_norm="ln_1",
        qkv=("attn.c_attn",),
        attention_output="attn.c_proj",
        mlp_norm="ln_2",
        mlp_inputs=("mlp.c_fc",),
        mlp_output="mlp.c_proj",
    )
    width, heads = config["n_embd"], config["n_head"]
    norms = names.attention_norm, names.mlp_norm, names.final_norm
    return {
        "names": names,
        "width": width,
        "hidden_size": config.get("n_inner") or 4 * width,
        "layers": config["n_layer"],
        "heads": heads,
        "key_heads": heads,
        "head_size": width // heads,
        "query_scale": (width // heads) ** -0.5,
        "activation": config.get("activation_function", "gelu_new"),
        "epsilon": config.get("layer_norm_epsilon", 1e-5),
        "positions": config.get("n_positions", 1024),
        "windows": (UNLIMITED,) * config["n_layer"],
        "biased": (*names.attention_linears, *names.mlp_linears, *norms),
        "tied": config.get("tie_word_embeddings", True),
        "stores_transposed": True,
    }


def rope_of(config: Fields, kind: str = FULL, otherwise: Fields | None = None) -> Fields:
    """The rotary settings of a kind of layer, which transformers 4 and 5 spell differently."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = rope.get(kind) or otherwise or rope
    theta, scaling = config.get("rope_theta", 10_000.0), rope.get("type", "default")
    return {"rope_theta": theta, "rope_type": scaling} | rope


def _frequencies(rope: Fields, head_size: int) -> tuple[float, ...]:
    frequencies = float(rope["rope_theta"]) ** (-np.arange(0, head_size, 2) / head_size)
    if rope["rope_type"] == "linear":
        frequencies /= rope["factor"]
    elif rope["rope_type"] == "llama3":  # Slow waves are stretched, and fast ones left alone.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        band = rope["low_freq_factor"], rope["high_freq_factor"]
        frequencies *= np.interp(turns, band, [1 / rope["factor"], 1])
    return tuple(frequencies.tolist())


def _windows(config: Fields, kinds: list[str]) -> tuple[int, ...]:
    window = config.get("sliding_window", 4096) or UNLIMITED
    return tuple(window if kind == SLIDING else UNLIMITED for kind in kinds)


def _qwen_windows(config: Fields) -> tuple[int, ...]:
    layers = range(config["num_hidden_layers"])
    if not config.get("use_sliding_window"):
        return (UNLIMITED,) * len(layers)
    first = config.get("max_window_layers", 28)
    kinds = config.get("layer_types") or [SLIDING if layer >= first else FULL for layer in layers]
    return _windows(config, kinds)
