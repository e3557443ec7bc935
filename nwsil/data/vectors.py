"""Fixed word vectors: wordllama's, or those of a fastText or GloVe text file, or of a model."""

import collections
import functools
import importlib.util
import os
import re
from collections.abc import Callable, Collection, Iterable, MutableMapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nwsil.data.io.digests import file_digest
from nwsil.data.io.storage import PathLike, expand_home
from nwsil.data.numerals import with_numerals
from nwsil.data.tokenizers.treebank import UNKNOWN
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS
from nwsil.data.vector_files import VectorFile, vector_file
from nwsil.errors import InputError, logger

_LOW_COVERAGE = 0.8
_BYTE = "\ufffd"  # As tokenizers decode one.
_COMMON_WORDS = 100_000
_BYTES = range(3, 259)  # The ids of wordllama's tokens for single bytes.
_MODEL_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.vec)(?<!\.txt)(?<!\.gz)(?<!\.bin)(?:@[\w.-]+)?")


class WordVectors(NamedTuple):
    table: np.ndarray  # float32 [words, dim]: unit rows, and zero rows where not found
    found: np.ndarray  # bool [words]


def word_vectors(words: Sequence[str], path: PathLike = "") -> np.ndarray:
    """`[words, dim]` unit vectors: the default ones, which are English, or those of `path`.

    `path` is a fastText or GloVe text file, or a Hugging Face model's name or folder. A word
    without a vector gets zeros. Numbers, dates and codes are told apart by their value.
    Space around a word is ignored. For a tokenizer's subwords, use `lexicon`.

    >>> sofa, couch, zebra = word_vectors(["sofa", "couch", "zebra"])
    >>> bool(sofa @ couch > zebra @ couch)
    True
    """
    if isinstance(words, str):
        raise InputError("Give a list of words, such as nwsil.tokenize(sentence), not a string.")
    return load_vectors([word.strip() for word in words], str(path)).table


def token_vectors(
    tokens: Sequence[str], spellings: Sequence[str], path: str, *, are_subwords: bool
) -> np.ndarray:
    """For the tokens of a tokenizer that nwsil learnt, from the vectors of their `spellings`."""
    if not are_subwords:
        return load_vectors(spellings, path).table
    pairs = zip(tokens, spellings, strict=True)
    spellings = [_BYTE if token.startswith("<0x") else spelling for token, spelling in pairs]
    return subword_vectors(spellings, [token.startswith("\u2581") for token in tokens], path)


def subword_vectors(spellings: Sequence[str], starts: Sequence[bool], path: str) -> np.ndarray:
    """For subwords without their marks. `starts` is true on those that begin a word."""
    vectors = load_vectors(spellings, path).table
    # "the" inside a word is no synonym of the word "the", though both have one spelling.
    vectors[np.logical_not(starts)] *= -1
    vectors[[not x or _BYTE in x for x in spellings]] = 0  # A part of a letter means nothing.
    return vectors


def load_vectors(words: Sequence[str], path: str = "") -> WordVectors:
    """A unit vector for each word, from the file or model `path`, or from wordllama if it is empty.

    If `words` begins with the special tokens, as a vocabulary's do, those get no vector.
    """
    special_count = len(SPECIAL_WORDS) if tuple(words[: len(SPECIAL_WORDS)]) == SPECIAL_WORDS else 0
    wanted = list(words[special_count:])
    rows = _unit_vectors(wanted, functools.partial(_read_vectors, path=path))
    rows = np.pad(rows, ((special_count, 0), (0, 0)))
    found = np.count_nonzero(rows, 1) > 0
    if is_file(path):
        _warn_of_gaps(path, int(found.sum()), len(wanted))
    return WordVectors(rows, found)


def expect_words(words: Iterable[str], path: str) -> None:
    """Reads a file of vectors once, for all the words that several later calls will want."""
    if is_file(path):
        with_numerals(sorted(set(words)), vector_file(path).rows)


def _warn_of_gaps(path: str, found: int, wanted: int) -> None:
    if found < _LOW_COVERAGE * wanted:
        logger.warning(
            "%s has vectors for only %d of %d words (%.0f%%). The others match only themselves.",
            *(path, found, wanted, 100 * found / wanted),
        )


def _unit_vectors(words: list[str], read: Callable[[list[str]], np.ndarray]) -> np.ndarray:
    rows = with_numerals(words, read)
    rows[[word.startswith(UNKNOWN) for word in words]] = 0
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / np.where(norms > 0, norms, 1)).astype(np.float32)


def _read_vectors(words: list[str], path: str) -> np.ndarray:
    if is_file(path):
        return vector_file(path).rows(words)
    if path:
        from nwsil.data.pretrained.encoder import text_encoder

        return text_encoder(path)(words)
    return _read_wordllama(words)


def is_file(path: str) -> bool:
    """Whether `path` names a file of vectors, which need not exist, and not a model."""
    place = expand_home(path)
    is_name = _MODEL_NAME.fullmatch(path) and not place.parent.is_dir()
    return bool(path) and not (place.is_dir() or is_name)


def vectors_digest(path: str) -> dict[str, str]:
    """By a name for messages. The default vectors are pinned, and have none."""
    if is_file(path):
        digest = file_digest(file) if os.path.isfile(str(file := expand_home(path))) else ""
    elif digest := path:
        from nwsil.data.pretrained.files import ModelFiles

        digest = ModelFiles.find(path, "config.vectors.path").checksum
    return {f"the word vectors {path}": digest} if digest else {}


class VectorCache:
    """The vectors of any words, for a caller that asks again and again.

    A file is read once, for the `expected` words and for its first ones, which are the commonest.
    """

    def __init__(self, path: str = "", expected: Collection[str] = ()) -> None:
        words, read = ["a"], functools.partial(_read_vectors, path=path)
        self._read: Callable[[list[str]], np.ndarray] = read
        if is_file(path):
            file = VectorFile(path, _COMMON_WORDS)
            words, self._read = sorted({"a", *expected}), file.kept_rows
            rows = _unit_vectors(words, file.rows)
            _warn_of_gaps(path, int(rows.any(1).sum()), len(words))
        else:
            rows = _unit_vectors(words, read)
        self._rows = dict(zip(words, rows, strict=True))

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        rows: MutableMapping[str, np.ndarray] = self._rows
        new = [word for word in words if word not in rows]
        if new:
            # A policy invents words without end, so not all are kept.
            rows = rows if len(rows) < _COMMON_WORDS else collections.ChainMap({}, rows)
            rows.update(zip(new, _unit_vectors(new, self._read), strict=True))
        return np.array([rows[word] for word in words]).reshape(-1, len(rows["a"]))


def _read_wordllama(words: list[str]) -> np.ndarray:
    table = _wordllama()[0]
    rows = np.zeros((len(words), table.shape[1]))
    for row, word, ids in zip(rows, words, _wordllama_subwords(words), strict=True):
        # A mean of bytes is much the same for all the letters of a script.
        if ids and not (word.isalpha() and any(token in _BYTES for token in ids)):
            row[:] = table[ids].mean(axis=0, dtype=np.float64)
    return rows


def _wordllama_subwords(words: Sequence[str]) -> list[list[int]]:
    tokenizer = _wordllama()[1]
    return [tokenizer.encode(word, add_special_tokens=False).ids for word in words]


@functools.cache  # Rewards ask for new words at every step.
def _wordllama() -> tuple[np.ndarray, Any]:
    """The subwords' vectors, and their tokenizer."""
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    # Located, not imported: importing wordllama reconfigures the logging of the whole process.
    spec = importlib.util.find_spec("wordllama")
    folder = Path(spec.origin).parent if spec and spec.origin else Path("wordllama")
    weights = folder / "weights" / "l2_supercat_256.safetensors"
    subwords = folder / "tokenizers" / "l2_supercat_tokenizer_config.json"
    if not (weights.is_file() and subwords.is_file()):
        raise InputError(
            "The default word vectors are missing. Run `pip install 'wordllama>=0.4,<0.5'`, "
            "or set vectors.path to a fastText or GloVe text file."
        )
    tokenizer = Tokenizer.from_file(str(subwords))
    tokenizer.encode_special_tokens = True  # "<s>" in a text is then three characters.
    return load_file(weights)["embedding.weight"], tokenizer
