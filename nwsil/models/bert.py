"""The forward pass of BERT (Devlin et al., 2019) and RoBERTa, for vectors of words and sentences.

It is in NumPy because it runs on the host, on texts of any length, and never trains.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import erf, softmax


def bert_outputs(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray], embedded: np.ndarray
) -> np.ndarray:
    """The last layer for `[rows, length, width]` embedded tokens, of which none is padding."""
    rows, length, width = embedded.shape

    def linear(name: str, x: np.ndarray) -> np.ndarray:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: np.ndarray) -> np.ndarray:
        x = x - x.mean(1, keepdims=True)
        x /= np.sqrt((x * x).mean(1, keepdims=True) + config.get("layer_norm_eps", 1e-12))
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    first = 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1
    x = embedded + weights["embeddings.position_embeddings.weight"][first : first + length]
    x = x.reshape(-1, width) + weights["embeddings.token_type_embeddings.weight"][0]
    x = norm("embeddings", x)
    for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
        queries, keys, values = (
            linear(f"{layer}.attention.self.{part}", x)
            .reshape(rows, length, config["num_attention_heads"], -1)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        read = softmax(queries @ keys.swapaxes(2, 3) * keys.shape[3] ** -0.5, -1) @ values
        name = f"{layer}.attention.output"
        x = norm(name, x + linear(f"{name}.dense", read.swapaxes(1, 2).reshape(x.shape)))
        hidden = linear(f"{layer}.intermediate.dense", x)
        hidden *= (1 + erf(hidden * 0.5**0.5)) / 2
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", hidden))
    return x.reshape(rows, length, width)
