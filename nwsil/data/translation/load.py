"""Finds the parallel text of a run, and turns it into ids once."""

import dataclasses
import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.io.cache_entries import cached
from nwsil.data.io.files import digest_of, read_json
from nwsil.data.io.location import data_folder, demo_notice, names_demo
from nwsil.data.io.storage import write_atomically
from nwsil.data.loader import loader_corpus
from nwsil.data.tfds.readers import read_tfds_translation
from nwsil.data.tokenizers import training
from nwsil.data.tokenizers.reversible import Tokenizer, load_tokenizer
from nwsil.data.tokenizers.training import SIDES, has_text
from nwsil.data.tokenizers.word_splitting import clean
from nwsil.data.translation.demo import demo_corpus
from nwsil.data.translation.parallel_text import Corpus, read_parallel_folder
from nwsil.data.translation.token_cache import TokenisedPairs, read_tokens, write_tokens
from nwsil.errors import InputError, logger
from nwsil.limits import check_words
from nwsil.schema import bounded

_TOKENISED_NOTICE = (
    "The references are already tokenised, so these scores are not comparable with scores on "
    "detokenised text."
)


@dataclass(frozen=True)
class TranslationDataSettings:
    name: str = "multi30k"  # the set's folder under $NWSIL_DATA, when `dir` is empty
    dir: str = ""  # holds {train,val,test}.{source,target}[.gz]; "demo" is the built-in set
    tfds: str = ""  # a TFDS translation set; `dir` is then TFDS's data_dir
    loader: str = ""
    source: str = "de"
    target: str = "en"
    units: Literal["words", "pieces"] = "pieces"
    source_size: int = bounded(8000, at_least=1)  # subwords, or the most words
    target_size: int = bounded(8000, at_least=1)
    min_count: int = bounded(1, at_least=1)  # words only
    lowercase: bool = False
    max_source_length: int = bounded(50, at_least=2)  # in training only, with EOS
    max_eval_sentences: int = bounded(0, at_least=0)

    def __post_init__(self) -> None:
        if self.source == self.target:
            raise InputError(f"{{}}source and {{}}target are both {self.source!r}. Change one.")


class HeldOut(NamedTuple):
    sources: list[str]
    references: list[str]  # in their original case, even if the tokenizers lower it
    source_ids: Ragged


@dataclass(frozen=True, repr=False, eq=False)
class TranslationData:
    """Every list of ids ends with EOS."""

    name: str
    notice: str  # sentences to print beside any score, or ""
    fingerprint: str  # of the training text and the settings that shape its ids
    source: Tokenizer
    target: Tokenizer
    train_source: Ragged
    train_target: Ragged  # words that the vocabulary lacks have ids after its last
    target_words: tuple[str, ...]  # the text of every id of `train_target`
    target_counts: np.ndarray  # how often each of them occurs there
    held_out: dict[str, HeldOut]  # "val" and "test"

    def target_spellings(self) -> list[str]:
        """For each of `target_words`, the string under which to look up its word vector."""
        further = self.target_words[len(self.target.vocabulary) :]
        return [*self.target.spellings(), *map(self.target.spelling, further)]


def load_translation_data(
    settings: TranslationDataSettings, max_target_length: int, stored: Path | None
) -> TranslationData:
    """Reads the data that `settings` name. Tokenizers in the folder `stored` are used again."""
    corpus = _find_corpus(settings)
    # First, so that a fault in a small file does not wait for a large one to be tokenised.
    texts = {split: _read_held_out(corpus, split, settings) for split in ("val", "test")}
    text_digest, usable = _survey(corpus)
    recipe = {
        "text": text_digest,
        "units": settings.units,
        "sizes": (settings.source_size, settings.target_size),
        "min_count": settings.min_count if settings.units == "words" else 1,
        "lowercase": settings.lowercase,
    }
    source, target = (load_tokenizer(stored, side) if stored else None for side in SIDES)
    if source is None or target is None:
        trained = _trained_tokenizers(corpus, usable, recipe)
        source, target = source or trained[0], target or trained[1]
    limits = settings.max_source_length, max_target_length
    train = _tokenised(corpus, text_digest, source, target, limits)
    held_out = {
        split: HeldOut(
            [clean(text) for text in sources],
            [clean(text) for text in references],
            Ragged.of(list(map(source.vocabulary.ended, source.encode_all(sources)))),
        )
        for split, (sources, references) in texts.items()
    }
    notices = corpus.notice, _TOKENISED_NOTICE * _is_tokenised(held_out["test"].references)
    return TranslationData(
        name=corpus.name,
        notice=" ".join(filter(None, notices)),
        fingerprint=digest_of([recipe, limits]),
        source=source,
        target=target,
        train_source=train.source,
        train_target=train.target,
        target_words=target.vocabulary.words + train.further_words,
        target_counts=train.target_counts,
        held_out=held_out,
    )


def _find_corpus(settings: TranslationDataSettings) -> Corpus:
    """Data that the user named is never replaced by other data."""
    languages = settings.source, settings.target
    if settings.loader:
        return loader_corpus(settings.loader)
    if names_demo(settings.dir):
        return demo_corpus(*languages)
    if settings.tfds:
        return read_tfds_translation(settings.tfds, settings.dir, *languages)
    if folder := data_folder(settings.dir, settings.name):
        return read_parallel_folder(folder, *languages)
    demo = demo_corpus(*languages)
    return dataclasses.replace(demo, notice=demo_notice(demo.notice, settings.dir))


def _read_held_out(
    corpus: Corpus, split: str, settings: TranslationDataSettings
) -> tuple[list[str], list[str]]:
    pairs = list(corpus.pairs(split))
    if not any(map(has_text, pairs)):
        raise InputError(f"The {split} split of {corpus.name} has no sentence pairs. Add some.")
    for number, pair in enumerate(pairs, 1):
        check_words(max(pair, key=len), f"Line {number} of the {split} split of {corpus.name}")
    pairs = pairs[: settings.max_eval_sentences or None]
    return [source for source, _ in pairs], [target for _, target in pairs]


def _survey(corpus: Corpus) -> tuple[str, int]:
    """The digest of the training text and its number of usable pairs, read once per stamp."""

    def write(folder: Path) -> None:
        digest, usable = hashlib.sha256(), 0
        for pair in corpus.pairs("train"):
            digest.update(f"{pair[0]}\0{pair[1]}\0".encode())
            usable += has_text(pair)
        if not usable:
            raise InputError(f"The train split of {corpus.name} has no sentence pairs. Add some.")
        write_atomically(folder / "text.json", json.dumps([digest.hexdigest(), usable]))

    def read(folder: Path) -> tuple[str, int]:
        digest, usable = read_json(folder / "text.json")
        return digest, usable

    return cached("text", corpus.stamp, write, read)


def _trained_tokenizers(corpus: Corpus, usable: int, recipe: dict[str, Any]) -> list[Tokenizer]:
    def write(folder: Path) -> None:
        logger.info("Learning the vocabularies of %s.", corpus.name)
        pairs, sizes, lowercase = corpus.pairs("train"), recipe["sizes"], recipe["lowercase"]
        if recipe["units"] == "words":
            tokenizers = training.train_word_tokenizers(
                pairs, sizes, recipe["min_count"], lowercase
            )
        else:
            tokenizers = training.train_subword_tokenizers(pairs, usable, sizes, lowercase)
        for side, tokenizer in zip(SIDES, tokenizers, strict=True):
            tokenizer.save(folder, side)

    def read(folder: Path) -> list[Tokenizer]:
        tokenizers = [tokenizer for side in SIDES if (tokenizer := load_tokenizer(folder, side))]
        if len(tokenizers) < len(SIDES):
            raise FileNotFoundError(folder)
        return tokenizers

    return cached("codecs", recipe, write, read)


def _tokenised(
    corpus: Corpus, text_digest: str, source: Tokenizer, target: Tokenizer, limits: tuple[int, int]
) -> TokenisedPairs:
    def write(folder: Path) -> None:
        logger.info("Tokenising %s into %s. Later runs reuse it.", corpus.name, folder.parent)
        write_tokens(folder, corpus.pairs("train"), source, target, limits)

    inputs = text_digest, source.digest(), target.digest(), limits
    train = cached("tokens", inputs, write, read_tokens)
    kept, dropped = len(train.source.offsets) - 1, train.empty + train.too_long
    too_long = f"longer than {limits[0]} source or {limits[1]} target tokens"
    if not kept:
        raise InputError(
            f"Every training pair of {corpus.name} is empty or {too_long}. "
            "Raise config.data.max_source_length and the limit of the target's length."
        )
    logger.log(
        logging.WARNING if dropped else logging.INFO,
        f"Training on {kept} of {kept + dropped} pairs: dropped {train.empty} with an empty side "
        f"and {train.too_long} {too_long}.",
    )
    return train


def _is_tokenised(sentences: list[str]) -> bool:
    return 2 * sum(sentence.endswith(" .") for sentence in sentences) > len(sentences)
