"""The tokenizer of free generation and of style transfer."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from nwsil.data.batches import Ragged
from nwsil.data.records.splits import input_key
from nwsil.data.sentences.corpus import LineSettings
from nwsil.data.tokenizers.languages import WordRules, spaced
from nwsil.data.tokenizers.reversible import Tokenizer, load_tokenizer
from nwsil.data.tokenizers.training import train_sentence_tokenizer
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import logger

_KNOWN_BY = 10  # A split's first sentences.
# Of those of Texygen's COCO and EMNLP News, and of Yelp: their training and test splits.
_BENCHMARKS = {
    "d08f2b94272b",
    "5ad13234ebfc",
    "a1f0b158aa9c",
    "aaf3d23a3bc1",
    "edb6c8718c8c",
    "49764486bc91",
}


class BenchmarkWords(Tokenizer):
    """Whole words, written with a space between any two, as the published benchmarks have them."""

    def __init__(self, vocabulary: Vocabulary, settings: LineSettings) -> None:
        super().__init__(vocabulary, lowercase=False)
        self._settings = settings

    def tokens(self, text: str) -> list[str]:
        return self._settings.words(text)

    def spelling(self, token: str) -> str:
        return token

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        return self._join(self.vocabulary.decode(ids))

    def save(self, folder: Path, side: str) -> None:
        """The run's vocabulary and settings are all of it."""

    def _join(self, tokens: Iterable[str]) -> str:
        return " ".join(tokens)


def sentence_tokenizer(
    settings: LineSettings, splits: Mapping[str, Sequence[str]], is_demo: bool, stored: Path | None
) -> Tokenizer:
    """The `stored` run's tokenizer; or whole words for a benchmark, and else new subwords."""
    if stored and (subwords := _stored_subwords(stored)):
        return subwords
    train, units = splits["train"], settings.units
    is_benchmark = is_demo or any(signature(split) in _BENCHMARKS for split in splits.values())
    if not (stored or units == "words" or (units == "auto" and is_benchmark)):
        size, with_bytes = settings.target_size, units != "pieces"
        return train_sentence_tokenizer(train, size, settings.lowercase, with_bytes=with_bytes)
    sentences = list(map(settings.words, train))
    vocabulary = Vocabulary.of_training_text(sentences, settings.min_count)
    known = set(vocabulary.words)
    unknown = sum(word not in known for words in sentences for word in words)
    logger.info(
        "The tokens are whole words, as in the published benchmarks, and %.1f%% of the training "
        "text's are too rare to be known. config.data.units=shared spells every word.",
        100 * unknown / sum(map(len, sentences)),
    )
    return BenchmarkWords(vocabulary, settings)


def restored_tokenizer(settings: LineSettings, folder: Path) -> Tokenizer:
    vocabulary = Vocabulary.load(folder / "vocabulary.json")
    return _stored_subwords(folder) or BenchmarkWords(vocabulary, settings)


def encoded(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    return Ragged.of(list(map(tokenizer.vocabulary.ended, tokenizer.encode_all(texts))))


def scored_words(tokenizer: Tokenizer, texts: Sequence[str]) -> Callable[[str], list[str]]:
    """What cuts text like `texts` into the words that BLEU counts."""
    if isinstance(tokenizer, BenchmarkWords):
        return tokenizer.tokens
    words = LineSettings(lowercase=tokenizer.lowercase).words
    if WordRules.of(texts) is WordRules.CHARACTERS:
        return lambda text: words(spaced(text))
    return words


def signature(sentences: Sequence[str]) -> str:
    return hashlib.sha256(input_key("".join(sentences[:_KNOWN_BY])).encode()).hexdigest()[:12]


def _stored_subwords(folder: Path) -> Tokenizer | None:
    """An earlier try in that folder may have left the files of others."""
    found = load_tokenizer(folder, "target")
    return (
        found if found and found.vocabulary == Vocabulary.load(folder / "vocabulary.json") else None
    )
