"""A pretrained model's tokenizer and vocabulary, from its files."""

import json
from pathlib import Path

import tokenizers

from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.special_tokens import SpecialTokens


def read_tokenizer(files: ModelFiles) -> tokenizers.Tokenizer:
    converts = not files.path("tokenizer.json") and files.path("spiece.model")
    path = converts or files.needed("tokenizer.json")
    try:
        tokenizer = (
            _from_sentencepiece(path) if converts else tokenizers.Tokenizer.from_file(str(path))
        )
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"Cannot read {path}: {error}. Download it again.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def vocabulary_of(tokenizer: tokenizers.Tokenizer, files: ModelFiles, size: int) -> Vocabulary:
    """An entry for each of the model's `size` rows. Those without a token are never written."""
    words = {number: word for word, number in tokenizer.get_vocab().items()}
    if max(words) >= size:
        raise InputError(
            f"The tokenizer of {files.name} has {max(words) + 1:,} tokens, but the model has "
            f"embeddings for {size:,}. Call resize_token_embeddings in transformers, and save it."
        )
    config = files.settings("config.json")
    named = named_tokens(files).get("eos_token", "")
    ends = [tokenizer.token_to_id(named)]
    for found in (
        x.get("eos_token_id") for x in (files.settings("generation_config.json"), config)
    ):
        ends += found if isinstance(found, list) else [found]
    if not (eos := tuple(dict.fromkeys(x for x in ends if x in words))):
        raise InputError(f"{files.name} names no EOS token. Set eos_token_id in its config.json.")
    model = json.loads(tokenizer.to_str())["model"]
    unknown = model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or ""))
    added = tokenizer.get_added_tokens_decoder()
    special = SpecialTokens(
        pad=config["pad_token_id"] if config.get("pad_token_id") in words else eos[0],
        bos=config.get("decoder_start_token_id"),
        eos=eos,
        unk=None if unknown in eos else unknown,
        reserved=tuple(
            x for x in range(size) if x not in words or (x in added and added[x].special)
        ),
    )
    return Vocabulary(tuple(words.get(x, f"<unused {x}>") for x in range(size)), special)


def named_tokens(files: ModelFiles) -> dict[str, str]:
    """`bos_token` and the like. In the files each may be an object."""
    config = files.settings("special_tokens_map.json") | files.settings("tokenizer_config.json")
    found = {
        name: config.get(name) for name in ("bos_token", "eos_token", "pad_token", "unk_token")
    }
    return {x: one["content"] if isinstance(one, dict) else one for x, one in found.items() if one}


def added_text(tokenizer: tokenizers.Tokenizer) -> str:
    """The special tokens that the tokenizer puts before any text."""
    encoding = tokenizer.encode("a")
    return "".join(encoding.tokens[: encoding.special_tokens_mask.index(0)])


def _from_sentencepiece(path: Path) -> tokenizers.Tokenizer:
    """For T5 and mT5 repositories that have no tokenizer.json."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model, steps = ModelProto.FromString(path.read_bytes()), tokenizers.pre_tokenizers
    pieces = [(x.piece, x.score) for x in model.pieces]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, model.trainer_spec.unk_id))
    if table := model.normalizer_spec.precompiled_charsmap:
        tokenizer.normalizer = tokenizers.normalizers.Precompiled(table)
    tokenizer.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), steps.Metaspace()])
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    controls = [x.piece for x in model.pieces if x.type in (x.CONTROL, x.UNKNOWN)]
    tokenizer.add_special_tokens(controls)
    eos = [("</s>", model.trainer_spec.eos_id)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, eos)
    return tokenizer
