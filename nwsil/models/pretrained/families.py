"""From a `config.json` to a model, or to the reason why nwsil cannot run it exactly."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nwsil.errors import InputError
from nwsil.models.pretrained import converters
from nwsil.models.pretrained.base import ACTIVATIONS, Pretrained
from nwsil.models.pretrained.decoder import DecoderOnly
from nwsil.models.pretrained.t5 import T5, t5_fields


class _Family(NamedTuple):
    kind: type[Pretrained]
    fields_of: Callable[[dict[str, Any]], dict[str, Any]]
    classes: list[str]  # Those of transformers that generate text with it.


_T5_CLASS = "T5ForConditionalGeneration"
_FAMILIES = {  # By model_type.
    "t5": _Family(T5, t5_fields, [_T5_CLASS, "T5WithLMHeadModel"]),
    "mt5": _Family(T5, t5_fields, ["MT5ForConditionalGeneration", _T5_CLASS]),
    "llama": _Family(DecoderOnly, converters.llama, ["LlamaForCausalLM"]),
    "mistral": _Family(DecoderOnly, converters.mistral, ["MistralForCausalLM"]),
    "qwen2": _Family(DecoderOnly, converters.qwen2, ["Qwen2ForCausalLM"]),
    "qwen3": _Family(DecoderOnly, converters.qwen3, ["Qwen3ForCausalLM"]),
    "gemma3_text": _Family(DecoderOnly, converters.gemma3, ["Gemma3ForCausalLM"]),
    "gpt2": _Family(DecoderOnly, converters.gpt2, ["GPT2LMHeadModel"]),
    "idefics3": _Family(DecoderOnly, converters.idefics3, ["Idefics3ForConditionalGeneration"]),
}
# Settings that would change the logits, with the values that are implemented besides null.
_IMPLEMENTED: dict[str, Sequence[Any]] = {
    "auto_map": [],  # It names code in the model's repository.
    "quantization_config": [],
    "text_config.model_type": ["llama"],
    "layer_types": [converters.FULL, converters.SLIDING],
    "attn_logit_softcapping": [],
    "final_logit_softcapping": [],
    "use_bidirectional_attention": [False],
    "add_cross_attention": [False],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "partial_rotary_factor": [1.0],
    "rope_interleaved": [False],
    "rope_type": ["default", "linear", "llama3"],
    **dict.fromkeys(["hidden_act", "hidden_activation", "activation_function"], tuple(ACTIVATIONS)),
    "feed_forward_proj": ["relu", "gelu", "gated-gelu", "gated-relu", "gated-silu"],
}


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """With the settings of its language model at the top, if it also reads images."""
    return config.get("text_config", {}) | config


def model_of(config: Any, where: str, **fields: Any) -> Pretrained:
    """`where` names the file in messages. `fields` are any others of `Pretrained`."""
    kind = config.get("model_type") if isinstance(config, dict) else None
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise InputError(
            f"{where} has the model_type {kind!r}, and nwsil implements {', '.join(_FAMILIES)}. "
            "Choose such a model, as google/flan-t5-small or HuggingFaceTB/SmolLM2-135M."
        )
    family, fields_of, classes = _FAMILIES[kind]
    try:
        layers, config = (converters.FULL, converters.SLIDING), text_config(config)
        settings = config | {
            "rope_type": [converters.rope_of(config, x)["rope_type"] for x in layers],
            "text_config.model_type": config.get("text_config", {}).get("model_type"),
        }
        for name, values in (_IMPLEMENTED | {"architectures": classes}).items():
            for value in found if isinstance(found := settings.get(name), list) else [found]:
                if value is not None and value not in values:
                    raise InputError(
                        f"{where} sets {name} to {value!r}, which nwsil does not implement. "
                        f"Choose a model with {' or '.join(map(str, values)) or 'no such setting'}."
                    )
        return family(vocabulary_size=config["vocab_size"], **fields_of(config) | fields)
    except KeyError as error:
        raise InputError(f"{where} has no {error.args[0]}. Save the model again.") from None
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{where} has a value of the wrong kind ({error}). Correct it.") from None
