"""Vectors of words or sentences from a Hugging Face model, in NumPy.

An encoder of BERT's kind, such as a sentence-transformers model, reads the text, and its last
layer is averaged. Of any other model the input embeddings are averaged, as wordllama's are.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.tokenizer import read_tokenizer
from nwsil.errors import InputError
from nwsil.models.bert import bert_outputs

_ENCODERS = ("bert", "roberta", "xlm-roberta")
_WORDS = "embeddings.word_embeddings.weight"
_TABLES = ("embeddings", "embedding.weight", "shared.weight", "embed_tokens.weight", "wte.weight")
_TOKENS_AT_ONCE, _LONGEST = 2048, 128


class TextEncoder:
    def __init__(self, name: str, setting: str = "--vectors or config.vectors.path") -> None:
        files = ModelFiles.find(name, setting)
        self._known: dict[str, np.ndarray] = {}
        self._config, self._tokenizer = files.settings("config.json"), read_tokenizer(files)
        self._tokenizer.enable_truncation(_LONGEST)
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
        encoded = self._tokenizer.encode_batch(list(texts), add_special_tokens=self.reads_context)
        special = self._tokenizer.get_added_tokens_decoder()
        known = [row for row, x in enumerate(encoded) if not special.keys() >= set(x.ids)]
        vectors = np.zeros((len(texts), self._table.shape[1]), np.float32)
        # Texts of one length go together, so that nothing is padded.
        by_length = sorted(known, key=lambda row: len(encoded[row]))
        for length, group in itertools.groupby(by_length, lambda row: len(encoded[row])):
            rows, size = list(group), max(_TOKENS_AT_ONCE // length, 1)
            for part in (rows[first : first + size] for first in range(0, len(rows), size)):
                x = self._table[np.array([encoded[row].ids for row in part])].astype(np.float32)
                if self.reads_context:
                    x = bert_outputs(self._config, self._weights, x)
                vectors[part] = x.mean(1)
        return vectors

    def unit_vectors(self, texts: Iterable[str]) -> Mapping[str, np.ndarray]:
        """Each text's vector. They are kept, as all systems of a comparison share references."""
        vectors = self(new := sorted(set(texts) - self._known.keys()))
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        self._known.update(zip(new, vectors, strict=True))
        return self._known


text_encoder = cache(TextEncoder)
