"""A fine-tuned run as a folder that transformers loads, or its adapter as one that PEFT loads."""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from nwsil.arrays import PyTree
from nwsil.data.images.pixels import image_settings
from nwsil.data.io.empty_folder import filling
from nwsil.data.io.files import write_json
from nwsil.data.io.storage import PathLike, expand_home, write_atomically
from nwsil.data.pretrained.adapter import peft_name
from nwsil.data.pretrained.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, INDEX, WEIGHTS
from nwsil.data.pretrained.origin import Origin
from nwsil.data.pretrained.tokenizer import read_tokenizer
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, logger
from nwsil.models.pretrained import lora
from nwsil.runs import workdir
from nwsil.runs.finished import unfinished_notice
from nwsil.sampling.policy import allowed_tokens
from nwsil.tasks.trained import restore
from nwsil.training.pipeline import Pipeline
from nwsil.training.pretrained import FineTuning
from nwsil.training.settings import RunSettings

_SHARD_BYTES = 2 << 30  # A shard is held in memory whole.
_OUTDATED = ("task_specific_params", "_name_or_path")
_TOKENIZER_FILES = ["special_tokens_map.json", "added_tokens.json", "spiece.model"]
_TOKENIZER_FILES += ["tokenizer.model", "vocab.json", "merges.txt"]

_Tensors = Iterable[tuple[str, np.ndarray]]


def export(name: PathLike, out: Path, *, adapter: bool = False, dtype: str = "") -> None:
    """Without a `dtype`, an adapter is float32, and a whole model has its base's number type."""
    with filling(out, last=ADAPTER_CONFIG if adapter else "config.json") as folder:
        phase = workdir.trained_phase("The argument", str(name))
        pipeline, run, parameters, _ = restore(name, trust_code=False, for_export=True)
        tuning = pipeline.fine_tuning
        assert tuning is not None
        if adapter and not tuning.settings.lora_rank:
            raise InputError(
                f"{name} trained all of its weights, so it has no adapter. Leave --adapter out, or "
                "train with config.model.lora_rank=16."
            )
        if notice := unfinished_notice(phase.run, phase.name, whole=phase.run == expand_home(name)):
            logger.warning("%s The export has the best parameters so far.", notice)
        write_json(folder / "generation_config.json", _generation_config(run, pipeline))
        _write_tokenizer(folder, tuning.origin)
        if tuning.model.reads_images:
            _write_processor(folder, tuning)
        write = _write_adapter if adapter else _write_model
        write(folder, tuning, parameters, dtype)


def _write_model(folder: Path, tuning: FineTuning, parameters: PyTree, dtype: str) -> None:
    origin = tuning.origin
    if not dtype and origin.dtype != "float32":
        logger.info(
            "The weights are rounded to the base's %s, so an output may differ from the run's. "
            "--dtype float32 keeps them exact.",
            origin.dtype,
        )
    dtype = dtype or origin.dtype
    config = {name: value for name, value in origin.config.items() if name not in _OUTDATED}
    write_json(folder / "config.json", _with_dtype(config, dtype))
    places: dict[str, str] = {}
    total = 0
    for number, shard in enumerate(_shards(_as_type(tuning.tensors(parameters), dtype)), 1):
        _save(shard, folder / (file := f"model-{number:05}.safetensors"))
        places |= dict.fromkeys(shard, file)
        total += sum(tensor.nbytes for tensor in shard.values())
    if number == 1:
        (folder / file).rename(folder / WEIGHTS)
    else:
        write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": places})


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    parts = config.keys() & {"text_config", "vision_config"}
    own = dict.fromkeys(config.keys() & {"dtype", "torch_dtype"}, dtype)
    return config | own | {name: _with_dtype(config[name], dtype) for name in parts}


def _write_processor(folder: Path, tuning: FineTuning) -> None:
    """The run saw each image as one tile, and so must its export."""
    files = tuning.origin.files
    images = image_settings(files) | {"do_image_splitting": False}
    write_json(folder / "preprocessor_config.json", images)
    rest = files.settings("processor_config.json")
    write_json(
        folder / "processor_config.json", {x: rest[x] for x in rest if x != "image_processor"}
    )
    if tuning.settings.prompt:
        logger.info("Prompt the export as the run did, with %r.", tuning.settings.prompt)


def _write_adapter(folder: Path, tuning: FineTuning, parameters: PyTree, dtype: str) -> None:
    model, settings, base = tuning.model, tuning.settings, tuning.origin.files
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if model.has_encoder else "CAUSAL_LM",
        "base_model_name_or_path": base.name,
        "revision": base.revision or None,
        "r": settings.lora_rank,
        "lora_alpha": settings.lora_alpha,
        "target_modules": lora.short_names(model, settings.lora_targets),
        "fan_in_fan_out": model.stores_transposed,
        "inference_mode": True,
    }
    if model.reads_images:  # The vision tower has layers of the same names.
        names = "|".join(map(re.escape, lora.short_names(model, settings.lora_targets)))
        config["target_modules"] = rf"{re.escape(model.decoder)}\.(.*\.)?({names})"
        config["task_type"] = None
    write_json(folder / ADAPTER_CONFIG, config)
    tensors = ((peft_name(name), matrix) for name, matrix in lora.matrices(parameters))
    _save(dict(_as_type(tensors, dtype or "float32")), folder / ADAPTER_WEIGHTS)


def _as_type(tensors: _Tensors, dtype: str) -> _Tensors:
    for name, tensor in tensors:
        with np.errstate(over="ignore"):
            converted = np.ascontiguousarray(tensor, dtype)
        if not np.isfinite(converted).all():
            raise InputError(f"The weight {name} does not fit {dtype}. Add --dtype float32.")
        yield name, converted


def _save(tensors: dict[str, np.ndarray], path: Path) -> None:
    try:
        save_file(tensors, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    shutil.copymode(path.with_name("tokenizer.json"), path)  # The library's is for its owner alone.


def _shards(tensors: _Tensors) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    for name, tensor in tensors:
        if sum(one.nbytes for one in shard.values()) >= _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = tensor
    yield shard


def _write_tokenizer(folder: Path, origin: Origin) -> None:
    """The run's own tokenizer and prompt, with the other files and settings of the base's."""
    prompt, library = origin.source.frame.prompt, origin.target.library.to_str()
    write_atomically(folder / "tokenizer.json", library)
    write_atomically(folder / "chat_template.jinja", prompt.template)
    settings: dict[str, Any] = {}
    try:
        files = origin.tokenizer_files
        if read_tokenizer(files).to_str() != library:
            raise InputError(f"The tokenizer of {files.name} has changed.")
        settings = files.settings("tokenizer_config.json")
        for name in _TOKENIZER_FILES:
            if path := files.path(name):
                shutil.copyfile(path, folder / name)
    except InputError as error:
        logger.warning("%s So the export may lack files besides its whole tokenizer.json.", error)
    settings = {x: settings[x] for x in settings if x not in ("chat_template", "auto_map")}
    settings |= _tokenizer_config(origin.target.vocabulary, origin.config) | prompt.tokens
    write_json(folder / "tokenizer_config.json", settings)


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


def _generation_config(run: RunSettings, pipeline: Pipeline) -> dict[str, Any]:
    """So that a bare `generate` decodes as the run does."""
    vocabulary = pipeline.vocabulary
    special, decode = vocabulary.special, run.decode
    allowed = allowed_tokens(len(vocabulary), special, decode.allow_unknown)
    config: dict[str, Any] = {"eos_token_id": list(special.eos), "pad_token_id": special.pad}
    config |= {"suppress_tokens": np.flatnonzero(~allowed).tolist() or None}
    config["max_new_tokens"] = decode.max_new_tokens or pipeline.example().groups[0].max_length
    config |= {"repetition_penalty": decode.repetition_penalty, "renormalize_logits": True}
    if special.bos is not None:
        config["decoder_start_token_id"] = special.bos
    if decode.method == "beam" and decode.beam_size > 1:
        config |= {"num_beams": decode.beam_size, "length_penalty": decode.length_penalty}
    elif decode.method == "sample":
        config |= {"do_sample": True, "temperature": decode.temperature}
        config |= {"top_k": decode.top_k, "top_p": decode.top_p}
    return config
