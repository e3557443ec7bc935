"""From a `config.json` to a model, or to the reason why nwsil cannot run it exactly."""

from typing import Any

from nwsil.errors import InputError
from nwsil.models.pretrained.base import ACTIVATIONS, Pretrained
from nwsil.models.pretrained.llama import Llama, rope_of
from nwsil.models.pretrained.t5 import T5

# By model_type: the family, and the classes of transformers that generate text with it.
_FAMILIES: dict[str, tuple[type[Pretrained], list[str]]] = {
    "t5": (T5, ["T5ForConditionalGeneration", "T5WithLMHeadModel"]),
    "mt5": (T5, ["MT5ForConditionalGeneration", "T5ForConditionalGeneration"]),
    "llama": (Llama, ["LlamaForCausalLM"]),
    "qwen2": (Llama, ["Qwen2ForCausalLM"]),
    "qwen3": (Llama, ["Qwen3ForCausalLM"]),
}
# Settings that would change the logits, with the values that are implemented besides null.
_IMPLEMENTED: dict[str, list[Any]] = {
    "auto_map": [],  # It names code in the model's repository.
    "quantization_config": [],
    "use_sliding_window": [False],
    "layer_types": ["full_attention"],
    "partial_rotary_factor": [1.0],
    "rope_interleaved": [False],
    "rope_type": ["default", "linear", "llama3"],
    "hidden_act": [*ACTIVATIONS],
    "feed_forward_proj": ["relu", "gelu", "gated-gelu", "gated-relu", "gated-silu"],
}


def model_of(config: Any, where: str, **fields: Any) -> Pretrained:
    """`where` names the file in messages. `fields` are those of `Pretrained` that it lacks."""
    kind = config.get("model_type") if isinstance(config, dict) else None
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise InputError(
            f"{where} has the model_type {kind!r}, and nwsil implements {', '.join(_FAMILIES)}. "
            "Choose such a model, as google/flan-t5-small or HuggingFaceTB/SmolLM2-135M."
        )
    family, classes = _FAMILIES[kind]
    try:
        settings = config | rope_of(config)
        for name, values in (_IMPLEMENTED | {"architectures": classes}).items():
            for value in found if isinstance(found := settings.get(name), list) else [found]:
                if value is not None and value not in values:
                    raise InputError(
                        f"{where} sets {name} to {value!r}, which nwsil does not implement. "
                        f"Choose a model with {' or '.join(map(str, values)) or 'no such setting'}."
                    )
        return family(vocabulary_size=config["vocab_size"], **family.fields_of(config), **fields)
    except KeyError as error:
        raise InputError(f"{where} has no {error.args[0]}. Save the model again.") from None
    except (TypeError, AttributeError) as error:
        raise InputError(f"{where} has a value of the wrong kind ({error}). Correct it.") from None
