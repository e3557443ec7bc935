"""A pretrained model's own tokenizer, as the two sides of a text-to-text run."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.prompts import Prompt, token_text
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.tokenizers.word_splitting import clean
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
    named = token_text(files.settings("tokenizer_config.json").get("eos_token"))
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


def added_text(tokenizer: tokenizers.Tokenizer) -> str:
    """The special tokens that the tokenizer puts before any text."""
    encoding = tokenizer.encode("a")
    return "".join(encoding.tokens[: encoding.special_tokens_mask.index(0)])


class PretrainedTokenizer(Tokenizer):
    """Of the references. Text that spells a special token gets a space in it, and stays text."""

    def __init__(self, tokenizer: tokenizers.Tokenizer, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary, lowercase=False)
        self.library = tokenizer
        added = (x.content for x in tokenizer.get_added_tokens_decoder().values() if x.special)
        starts = [f"{re.escape(x[0])}(?={re.escape(x[1:])})" for x in added]
        self._special = re.compile("|".join(starts) or "(?!)")

    def tokens(self, text: str) -> list[str]:
        return self.library.encode(self._normalized(text), add_special_tokens=False).tokens

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [x.ids for x in self._encoded(map(self._normalized, texts))]

    def spelling(self, token: str) -> str:
        return self._join([token])

    def _encoded(self, texts: Iterable[str]) -> list[tokenizers.Encoding]:
        return self.library.encode_batch(list(texts), add_special_tokens=False)

    def _normalized(self, text: str) -> str:
        return self._special.sub(r"\g<0> ", clean(text))

    def _join(self, tokens: Iterable[str]) -> str:
        decoder, subwords = self.library.decoder, list(tokens)
        text = decoder.decode(subwords) if decoder and subwords else " ".join(subwords)
        return " ".join(text.replace("\0", " ").split())

    def _description(self) -> dict[str, Any]:
        checksum = hashlib.sha256(self.library.to_str().encode()).hexdigest()
        return {"tokenizer": checksum, "special": self.vocabulary.special.eos}


class PromptTokenizer(PretrainedTokenizer):
    """Of the sources. Each is tokenised inside its prompt, as transformers would do it."""

    def __init__(
        self, tokenizer: tokenizers.Tokenizer, vocabulary: Vocabulary, prompt: Prompt
    ) -> None:
        super().__init__(tokenizer, vocabulary)
        self.prompt = prompt
        self._frame = [self._plain(x.ids) for x in self._encoded(prompt[:2])]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [x.ids for x in self._encoded(map(self._prompted, texts))]

    def sources(self, texts: Sequence[str], limit: int) -> tuple[list[list[int]], list[bool]]:
        """Only the source itself is cut, never the prompt around it."""
        prompts, rows, cut = list(map(self._prompted, texts)), [], []
        for prompt, encoding in zip(prompts, self._encoded(prompts), strict=True):
            ids, surplus = encoding.ids, len(encoding) - limit
            cut.append(surplus > 0)
            if surplus > 0:
                bounds = len(self.prompt.before), len(prompt) - len(self.prompt.after)
                inside = [
                    n
                    for n, (a, b) in enumerate(encoding.offsets)
                    if bounds[0] <= a and b <= bounds[1]
                ]
                if len(inside) <= surplus:
                    raise InputError(
                        f"The prompt alone fills the {limit} tokens that a source may have. "
                        "Raise config.data.max_source_length, or shorten config.model.prompt."
                    )
                del ids[inside[-surplus] : inside[-1] + 1]
            rows.append(ids)
        return rows, cut

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        """The source alone."""
        return self._plain(ids).removeprefix(self._frame[0]).removesuffix(self._frame[1]).strip()

    def _plain(self, ids: Iterable[int]) -> str:
        return " ".join(self.library.decode(list(map(int, ids))).split())

    def _prompted(self, text: str) -> str:
        return self.prompt.before + self._normalized(text) + self.prompt.after

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"prompt": self.prompt[:2]}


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
