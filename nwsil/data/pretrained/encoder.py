"""Vectors of words or sentences from a Hugging Face model, in NumPy.

An encoder of BERT's kind, such as a sentence-transformers model, reads the text, and its last
layer is pooled as its settings say. Of any other model the input embeddings are averaged, as
wordllama's are.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nwsil.data.io.files import read_json
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.tokenizer import read_tokenizer
from nwsil.errors import InputError
from nwsil.models.bert import bert_outputs

_ENCODERS = ("bert", "roberta", "xlm-roberta")
_WORDS = "embeddings.word_embeddings.weight"
_TABLES = ("embeddings", "embedding.weight", "shared.weight", "embed_tokens.weight", "wte.weight")
_TOKENS_AT_ONCE = 2048
_LONGEST = 512  # Tokens, for a model that names no limit.
# By the names of sentence-transformers, and in its order. Each takes `[texts, tokens, dim]`.
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda x: x[:, 0],
    "max": lambda x: x.max(1),
    "mean": lambda x: x.mean(1),
    "mean_sqrt_len": lambda x: x.sum(1) / x.shape[1] ** 0.5,
    "weightedmean": lambda x: np.average(x, 1, np.arange(1, x.shape[1] + 1)),
    "lasttoken": lambda x: x[:, -1],
}


class TextEncoder:
    def __init__(self, name: str, setting: str = "--vectors or config.vectors.path") -> None:
        files = ModelFiles.find(name, setting)
        self._known: dict[str, np.ndarray] = {}
        self._config, self._tokenizer = files.settings("config.json"), read_tokenizer(files)
        settings = files.settings("sentence_bert_config.json")
        self._lowers = settings.get("do_lower_case", False)
        self.longest = _longest(files, settings, self._config)
        self._tokenizer.enable_truncation(self.longest)
        # A model with a head puts its own name before every weight's.
        tables = [x for x in files.tensors if x.endswith((_WORDS, *_TABLES))]
        if not tables:
            raise InputError(f"{name} has no table of word embeddings. Choose a text model.")
        self._table = files.read(tables[0])
        if self._tokenizer.get_vocab_size() > len(self._table):
            raise InputError(
                f"The tokenizer of {name} has more tokens than the model. Choose another."
            )
        usual = self._config.get("position_embedding_type", "absolute") == "absolute"
        usual &= self._config.get("hidden_act") == "gelu"
        self.reads_context = usual and self._config.get("model_type") in _ENCODERS
        self._poolings = _poolings(files) if self.reads_context else ["mean"]
        prefix = tables[0].removesuffix(_WORDS)
        self._weights = {
            x.removeprefix(prefix)
            .replace(".gamma", ".weight")
            .replace(".beta", ".bias"): files.read(x).astype(np.float32)
            for x in files.tensors
            if self.reads_context and x != tables[0]
        }

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, dim]`. A text that the tokenizer does not know at all gets zeros."""
        encoded = self._encoded(texts)
        special = self._tokenizer.get_added_tokens_decoder()
        known = [row for row, x in enumerate(encoded) if not special.keys() >= set(x.ids)]
        vectors = np.zeros((len(texts), len(self._poolings) * self._table.shape[1]), np.float32)
        # Texts of one length go together, so that nothing is padded.
        by_length = sorted(known, key=lambda row: len(encoded[row]))
        for length, group in itertools.groupby(by_length, lambda row: len(encoded[row])):
            rows, size = list(group), max(_TOKENS_AT_ONCE // length, 1)
            for part in (rows[first : first + size] for first in range(0, len(rows), size)):
                x = self._table[np.array([encoded[row].ids for row in part])].astype(np.float32)
                if self.reads_context:
                    x = bert_outputs(self._config, self._weights, x)
                vectors[part] = np.hstack([_POOLINGS[name](x) for name in self._poolings])
        return vectors

    def count_too_long(self, texts: Iterable[str]) -> int:
        return sum(bool(one.overflowing) for one in self._encoded(texts))

    def _encoded(self, texts: Iterable[str]) -> list[Any]:
        texts = [text.lower() if self._lowers else text for text in texts]
        return self._tokenizer.encode_batch(texts, add_special_tokens=self.reads_context)

    def unit_vectors(self, texts: Iterable[str]) -> Mapping[str, np.ndarray]:
        """Each text's vector. They are kept, as all systems of a comparison share references."""
        vectors = self(new := sorted(set(texts) - self._known.keys()))
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        self._known.update(zip(new, vectors, strict=True))
        return self._known


def _longest(files: ModelFiles, settings: Mapping[str, Any], config: Mapping[str, Any]) -> int:
    """The setting of sentence-transformers, or else the tokenizer's, within the model's limit."""
    positions = config.get("max_position_embeddings") or _LONGEST
    if "roberta" in config.get("model_type", ""):
        positions -= config.get("pad_token_id", 1) + 1
    wanted = settings.get("max_seq_length")
    wanted = wanted or files.settings("tokenizer_config.json").get("model_max_length")
    return int(min(wanted or positions, positions))


def _poolings(files: ModelFiles) -> list[str]:
    """The mean, unless the model has the modules of sentence-transformers."""
    listed = files.path("modules.json")
    try:
        modules = read_json(listed) if listed else []
        folders = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{listed} must list modules. Save the model again.") from None
    others = folders.keys() - {"Transformer", "Pooling", "Normalize"}
    if others:
        raise InputError(
            f"{files.name} ends in a {min(others)} module, which nwsil does not run. Choose a "
            "model that only pools its last layer, such as all-MiniLM-L6-v2."
        )
    settings = files.settings(f"{folders.get('Pooling', '1_Pooling')}/config.json")
    # Newer versions name the modes. Older ones have a flag for each.
    named = settings.get("pooling_mode") or []
    flags = (name for name, is_set in settings.items() if is_set is True)
    flagged = {re.sub(r"^pooling_mode_|_tokens?$", "", name) for name in flags}
    modes = [named] if isinstance(named, str) else named
    modes = [mode.removesuffix("_tokens") for mode in modes]
    modes = modes or [mode for mode in _POOLINGS if mode in flagged] or ["mean"]
    if not _POOLINGS.keys() >= set(modes):
        raise InputError(f"{files.name} pools by {modes}. nwsil knows: {', '.join(_POOLINGS)}.")
    return modes


text_encoder = cache(TextEncoder)
