"""A fine-tuned run as a folder that transformers loads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from nwsil.data.io.files import write_json
from nwsil.data.io.storage import PathLike, new_folder, write_atomically
from nwsil.data.pretrained.files import INDEX, WEIGHTS
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.sampling.policy import allowed_tokens
from nwsil.tasks.trained import restore
from nwsil.training.settings import RunSettings

_SHARD_BYTES = 2 << 30  # A shard is held in memory whole.
_OUTDATED = ("task_specific_params", "_name_or_path")


def export(name: PathLike, out: Path) -> None:
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Name a new one with --out.")
    pipeline, run, parameters, _ = restore(name, trust_code=False, for_export=True)
    tuning = pipeline.fine_tuning
    assert tuning is not None
    origin, vocabulary = tuning.origin, pipeline.vocabulary
    prompt = origin.source.frame.prompt
    config = {name: value for name, value in origin.config.items() if name not in _OUTDATED}
    config |= {name: "float32" for name in ("dtype", "torch_dtype") if name in config}
    with new_folder(out) as folder:
        write_json(folder / "config.json", config)
        write_json(folder / "generation_config.json", _generation_config(run, vocabulary))
        write_json(
            folder / "tokenizer_config.json", _tokenizer_config(vocabulary, config) | prompt.tokens
        )
        write_atomically(folder / "tokenizer.json", origin.target.library.to_str())
        write_atomically(folder / "chat_template.jinja", prompt.template)
        _write_weights(folder, tuning.tensors(parameters))


def _generation_config(run: RunSettings, vocabulary: Vocabulary) -> dict[str, Any]:
    """So that a bare `generate` decodes as the run does."""
    special, decode = vocabulary.special, run.decode
    allowed = allowed_tokens(len(vocabulary), special, decode.allow_unknown)
    config: dict[str, Any] = {"eos_token_id": list(special.eos), "pad_token_id": special.pad}
    config |= {"suppress_tokens": np.flatnonzero(~allowed).tolist() or None}
    config |= {"max_new_tokens": run.max_length * 3 // 2, "renormalize_logits": True}
    if special.bos is not None:
        config["decoder_start_token_id"] = special.bos
    if decode.method == "beam" and decode.beam_size > 1:
        config |= {"num_beams": decode.beam_size, "length_penalty": decode.length_penalty}
    elif decode.method == "sample":
        config |= {"do_sample": True, "temperature": decode.temperature}
        config |= {"top_k": decode.top_k, "top_p": decode.top_p}
    return config


def _tokenizer_config(vocabulary: Vocabulary, model: dict[str, Any]) -> dict[str, Any]:
    """The generic class takes tokenizer.json as it stands. A family's own may rebuild parts."""
    special, encodes = vocabulary.special, vocabulary.special.bos is not None
    ids = {"eos": special.eos[0], "pad": special.pad, "unk": special.unk}
    ids["bos"] = None if encodes else model.get("bos_token_id")
    tokens = {f"{name}_token": vocabulary.words[x] for name, x in ids.items() if x is not None}
    return tokens | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "padding_side": "right" if encodes else "left",
        "clean_up_tokenization_spaces": False,
    }


def _write_weights(folder: Path, tensors: Iterator[tuple[str, np.ndarray]]) -> None:
    places: dict[str, str] = {}
    total = 0
    for number, shard in enumerate(_shards(tensors), 1):
        save_file(shard, folder / (file := f"model-{number:05}.safetensors"), {"format": "pt"})
        places |= dict.fromkeys(shard, file)
        total += sum(tensor.nbytes for tensor in shard.values())
    if number == 1:
        (folder / file).rename(folder / WEIGHTS)
    else:
        write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": places})


def _shards(tensors: Iterator[tuple[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    for name, tensor in tensors:
        if sum(one.nbytes for one in shard.values()) >= _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = tensor
    yield shard
