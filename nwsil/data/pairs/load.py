"""Turns a run's sources and references into ids, once."""

import collections
import hashlib
import itertools
import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nwsil import limits
from nwsil.data.batches import Ragged
from nwsil.data.io.cache_entries import cached
from nwsil.data.io.files import digest_of, read_json
from nwsil.data.io.storage import write_atomically
from nwsil.data.pairs.corpus import Corpus, Example
from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.settings import TranslationDataSettings
from nwsil.data.pairs.token_cache import (
    Limits,
    TokenisedPairs,
    kept_inputs,
    read_tokens,
    write_tokens,
)
from nwsil.data.tokenizers import training
from nwsil.data.tokenizers.reversible import Tokenizer, load_tokenizer
from nwsil.data.tokenizers.training import SIDES
from nwsil.data.tokenizers.word_splitting import clean
from nwsil.errors import InputError, logger

_TOKENISED_NOTICE = (
    "The references are already tokenised, so these scores are not comparable with scores on "
    "detokenised text."
)
_MEASURED_INPUTS = 20_000
_LONGEST_CHOSEN = 400, 250  # Of a source and of a reference. A user may set more.
ROOM_FOR_NAMES = 12  # Tokens. A name that training never saw takes more than one that it did.


@dataclass(frozen=True, repr=False, eq=False)
class PairData:
    """Every list of ids ends with EOS."""

    name: str
    notice: str  # sentences to print beside any score, or ""
    fingerprint: str  # of the training text and the settings that shape its ids
    source: Tokenizer
    target: Tokenizer
    limits: Limits
    train_source: Ragged  # a row for each input
    train_target: Ragged  # a row for each reference; unknown words have ids after the last
    references_of: np.ndarray  # input `i` has the rows `references_of[i]:references_of[i + 1]`
    target_words: tuple[str, ...]  # the text of every id of `train_target`
    target_counts: np.ndarray  # how often each of them occurs there
    held_out: dict[str, list[Example]]  # "val" and "test", in their original case
    corpus: Corpus
    text_digest: str  # of the training text alone

    @cached_property
    def as_given(self) -> list[Example]:
        """Each row's text as the user wrote it, which a tokenizer may not give back."""
        sides = self.source, self.target, self.limits
        chunks = kept_inputs(self.corpus.examples("train"), *sides, collections.Counter())
        return [one.example for chunk in chunks for one in chunk]

    def target_spellings(self) -> list[str]:
        """For each of `target_words`, the string under which to look up its word vector."""
        return [*self.target.spellings(), *map(self.target.spelling, self._further)]

    def source_text(self, row: int) -> str:
        return self.source.decode(self.train_source.row(row))

    def reference_ids(self, row: int) -> list[np.ndarray]:
        return list(map(self.train_target.row, range(*self.references_of[row : row + 2])))

    def reference_text(self, ids: Any) -> str:
        return self.target.decode(ids, self.target_words)

    def example(self, row: int) -> Example:
        """A training input, as the model knows it."""
        return Example(
            self.source_text(row), list(map(self.reference_text, self.reference_ids(row)))
        )

    @property
    def _further(self) -> tuple[str, ...]:
        return self.target_words[len(self.target.vocabulary) :]


class _Survey(NamedTuple):
    digest: str
    inputs: int  # that have text on both sides


def load_pair_data(
    settings: TranslationDataSettings,
    max_target_length: int,
    stored: Path | None,
    pretrained: tuple[Tokenizer, Tokenizer] | None = None,
) -> PairData:
    """Reads the data that `settings` name.

    Its tokenizers are the `pretrained` ones, or those in the folder `stored`, or else are learnt.
    """
    corpus = find_corpus(settings)
    # First, so that a fault in a small file does not wait for a large one to be tokenised.
    held_out = {split: _read_held_out(corpus, split, settings) for split in ("val", "test")}
    survey = _survey(corpus)
    recipe: dict[str, Any] = {
        "text": survey.digest,
        "units": settings.units,
        "sizes": (settings.source_size, settings.target_size),
        "min_count": settings.min_count if settings.units == "words" else 1,
        "lowercase": settings.lowercase,
    }
    if pretrained:
        recipe = {"text": survey.digest}
    source, target = pretrained or (
        load_tokenizer(stored, side) if stored else None for side in SIDES
    )
    if source is None or target is None:
        trained = _trained_tokenizers(corpus, survey.inputs, recipe)
        source, target = source or trained[0], target or trained[1]
    lengths = [settings.max_source_length, max_target_length]
    if not all(lengths):
        room = 0 if pretrained else ROOM_FOR_NAMES
        chosen = _chosen_lengths(corpus, survey.inputs, source, target, room)
        lengths = [named or found for named, found in zip(lengths, chosen, strict=True)]
    kept = Limits(lengths[0], lengths[1], cuts_sources=not settings.translates)
    train = _tokenised(corpus, survey.digest, source, target, kept)
    notices = corpus.notice, _TOKENISED_NOTICE * _is_tokenised(held_out["test"])
    return PairData(
        name=corpus.name,
        notice=" ".join(filter(None, notices)),
        fingerprint=digest_of([recipe, lengths]),
        source=source,
        target=target,
        limits=kept,
        train_source=train.source,
        train_target=train.target,
        references_of=train.references_of,
        target_words=target.vocabulary.words + train.further_words,
        target_counts=train.target_counts,
        held_out=held_out,
        corpus=corpus,
        text_digest=survey.digest,
    )


def _read_held_out(corpus: Corpus, split: str, settings: TranslationDataSettings) -> list[Example]:
    examples = list(corpus.examples(split))
    if not any(example.has_text for example in examples):
        raise InputError(f"The {split} split of {corpus.name} has no sentence pairs. Add some.")
    if settings.translates:
        for number, (source, references) in enumerate(examples, 1):
            where = f"Line {number} of the {split} split of {corpus.name}"
            limits.check_words(max(source, *references, key=len), where)
    examples = examples[: settings.max_eval_sentences or None]
    if long := sum(x != limits.shortened(x) for example in examples for x in example.references):
        logger.warning(
            "Cut %d references of the %s split to %d words or %d characters.",
            *(long, split, limits.WORDS, limits.CHARACTERS),
        )
    return [
        Example(clean(source), [clean(limits.shortened(text)) for text in references])
        for source, references in examples
    ]


def _survey(corpus: Corpus) -> _Survey:
    """Read once for each stamp."""

    def write(folder: Path) -> None:
        digest, usable = hashlib.sha256(), 0
        for example in corpus.examples("train"):
            references = "\1".join(example.references)
            digest.update(f"{example.source}\0{references}\0".encode())
            usable += example.has_text
        if not usable:
            raise InputError(f"The train split of {corpus.name} has no sentence pairs. Add some.")
        write_atomically(folder / "text.json", json.dumps([digest.hexdigest(), usable]))

    return cached("text", corpus.stamp, write, lambda x: _Survey(*read_json(x / "text.json")))


def _trained_tokenizers(corpus: Corpus, usable: int, recipe: dict[str, Any]) -> list[Tokenizer]:
    def write(folder: Path) -> None:
        logger.info("Learning the vocabularies of %s.", corpus.name)
        examples, sizes, lowercase = corpus.examples("train"), recipe["sizes"], recipe["lowercase"]
        if recipe["units"] == "words":
            tokenizers = training.train_word_tokenizers(
                examples, sizes, recipe["min_count"], lowercase
            )
        elif recipe["units"] == "pieces":
            tokenizers = training.train_subword_tokenizers(examples, usable, sizes, lowercase)
        else:
            tokenizers = training.train_shared_tokenizers(examples, usable, sizes[1], lowercase)
        for side, tokenizer in zip(SIDES, tokenizers, strict=True):
            tokenizer.save(folder, side)

    def read(folder: Path) -> list[Tokenizer]:
        tokenizers = [tokenizer for side in SIDES if (tokenizer := load_tokenizer(folder, side))]
        if len(tokenizers) < len(SIDES):
            raise FileNotFoundError(folder)
        return tokenizers

    return cached("codecs", recipe, write, read)


def _chosen_lengths(
    corpus: Corpus, inputs: int, source: Tokenizer, target: Tokenizer, room: int
) -> list[int]:
    """Room for all text but outliers: those of over one and a half times the 99th centile."""
    stride = -(-inputs // _MEASURED_INPUTS)
    some = list(itertools.islice(corpus.examples("train"), 0, None, stride))
    sides = [x.source for x in some], [text for x in some for text in x.references]
    chosen = []
    for tokenizer, texts, most in zip((source, target), sides, _LONGEST_CHOSEN, strict=True):
        lengths = [len(ids) + 1 for ids in tokenizer.encode_all(texts)]
        usual = int(1.5 * np.quantile(lengths, 0.99))
        chosen.append(min(min(max(lengths), usual) + room, most))
    return chosen


def _tokenised(
    corpus: Corpus, text_digest: str, source: Tokenizer, target: Tokenizer, kept: Limits
) -> TokenisedPairs:
    def write(folder: Path) -> None:
        logger.info("Tokenising %s into %s. Later runs reuse it.", corpus.name, folder.parent)
        write_tokens(folder, corpus.examples("train"), source, target, kept)

    inputs = text_digest, source.digest(), target.digest(), kept if kept.cuts_sources else kept[:2]
    train = cached("tokens", inputs, write, read_tokens)
    pairs, dropped = len(train.target.lengths), train.empty + train.too_long
    source_limit = "" if kept.cuts_sources else f"{kept.source} source or "
    too_long = f"longer than {source_limit}{kept.target} target tokens"
    if not pairs:
        raise InputError(
            f"Every training pair of {corpus.name} is empty or {too_long}. "
            "Raise config.data.max_source_length and the limit of the target's length."
        )
    cut = f" Cut {train.cut} sources to {kept.source} tokens." * kept.cuts_sources
    logger.log(
        logging.WARNING if dropped or train.cut else logging.INFO,
        f"Training on {pairs} of {pairs + dropped} pairs: dropped {train.empty} with an empty side "
        f"and {train.too_long} {too_long}.{cut}",
    )
    return train


def _is_tokenised(examples: list[Example]) -> bool:
    sentences = [text for example in examples for text in example.references]
    return 2 * sum(sentence.endswith(" .") for sentence in sentences) > len(sentences)
