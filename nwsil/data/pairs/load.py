"""Turns a run's sources and references into ids, once."""

import collections
import hashlib
import json
from collections.abc import Sequence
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
from nwsil.errors import InputError, logger

_TOKENISED_NOTICE = (
    "The references are already tokenised, so these scores are not comparable with scores on "
    "detokenised text."
)
_UNANSWERED_LENGTH = 256  # Tokens of an output, where no reference suggests a length.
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
    corpus: Corpus,
    settings: TranslationDataSettings,
    max_target_length: int,
    tokenizers: Sequence[Tokenizer] = (),
    *,
    is_pretrained: bool = False,
    drops_references: bool = False,
) -> PairData:
    """Without `tokenizers` for its two sides, they are learnt. A length of 0 follows the data."""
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
    if is_pretrained:
        recipe = {"text": survey.digest}
    source, target = tokenizers or _trained_tokenizers(corpus, survey.inputs, recipe)
    asked, cuts = (settings.max_source_length, max_target_length), not settings.translates
    most = [length or source.context for length in asked]
    widest = Limits(most[0], most[1], cuts, cuts_references=cuts and not drops_references)
    train = _tokenised(corpus, survey.digest, source, target, widest)
    room = 0 if is_pretrained else ROOM_FOR_NAMES
    lengths = [
        named or min(max(_longest(side, room), 2), source.context)
        for named, side in zip(asked, (train.source, train.target), strict=True)
    ]
    notices = [corpus.notice, _loss_notice(train, widest, source.shared_context)]
    notices += [_shorten_references(held_out), _tokenised_notice(held_out["test"])]
    return PairData(
        name=corpus.name,
        notice=" ".join(filter(None, notices)),
        fingerprint=digest_of([recipe, lengths]),
        source=source,
        target=target,
        limits=widest._replace(source=lengths[0], target=lengths[1]),
        train_source=train.source,
        train_target=train.target,
        references_of=train.references_of,
        target_words=target.vocabulary.words + train.further_words,
        target_counts=train.target_counts,
        held_out=held_out,
        corpus=corpus,
        text_digest=survey.digest,
    )


def _longest(side: Ragged, room: int) -> int:
    return int(side.lengths.max()) + room if len(side.lengths) else _UNANSWERED_LENGTH


def _read_held_out(corpus: Corpus, split: str, settings: TranslationDataSettings) -> list[Example]:
    examples = list(corpus.examples(split))
    if not any(example.has_text for example in examples):
        raise InputError(f"The {split} split of {corpus.name} has no sentence pairs. Add some.")
    if settings.translates:
        for number, (source, references) in enumerate(examples, 1):
            where = f"Line {number} of the {split} split of {corpus.name}"
            limits.check_words(max([source, *references], key=len), where)
    return examples[: settings.max_eval_sentences or None]


def _shorten_references(held_out: dict[str, list[Example]]) -> str:
    """In place, so that scoring stays within memory. Returns a notice if it cut any."""
    cut = 0
    for examples in held_out.values():
        for row, (source, references) in enumerate(examples):
            kept = [limits.shortened(text, limits.SCORED_WORDS) for text in references]
            cut += sum(map(str.__ne__, kept, references))
            examples[row] = Example(source, kept)
    notice = f"{cut:,} reference(s) are scored by their first {limits.SCORED_WORDS:,} words."
    return notice if cut else ""


def _survey(corpus: Corpus) -> _Survey:
    """Hashes and counts the training text. The result is cached until the corpus changes."""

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


def _tokenised(
    corpus: Corpus, text_digest: str, source: Tokenizer, target: Tokenizer, kept: Limits
) -> TokenisedPairs:
    def write(folder: Path) -> None:
        logger.info("Tokenising %s into %s. Later runs reuse it.", corpus.name, folder.parent)
        write_tokens(folder, corpus.examples("train"), source, target, kept)

    inputs = text_digest, source.digest(), target.digest(), kept
    train = cached("tokens", inputs, write, read_tokens)
    pairs, dropped = len(train.target.lengths), train.empty + train.too_long
    if not len(train.source.lengths):
        raise InputError(
            f"Every training pair of {corpus.name} is empty or too long. "
            "Raise config.data.max_source_length and config.max_length."
        )
    if dropped:
        logger.warning(
            f"Training on {pairs} of {pairs + dropped} pairs: dropped {train.empty} with an empty "
            f"side and {train.too_long} longer than the limits."
        )
    return train


def _loss_notice(train: TokenisedPairs, kept: Limits, shared_context: int) -> str:
    """What training does not see whole, with the fields that change it."""
    source = f"{kept.source:,} tokens (config.data.max_source_length)"
    target = f"{kept.target:,} tokens (config.max_length)"
    either = target if kept.cuts_sources else f"{source} in the source, or {target}"
    losses = {
        f"cut {train.cut_sources:,} source(s) to {source}": train.cut_sources,
        f"cut {train.cut_references:,} reference(s) to {target}": train.cut_references,
        f"dropped {train.too_long:,} pair(s) with over {either}": train.too_long,
    }
    if not any(losses.values()):
        return ""
    notice = f"Training {' and '.join(text for text, count in losses.items() if count)}."
    if 0 < shared_context < kept.source + kept.target:
        notice += f" The two must also fit the model's context together: {shared_context:,} tokens."
    logger.warning(notice)
    return notice


def _tokenised_notice(examples: list[Example]) -> str:
    sentences = [text.rstrip() for example in examples for text in example.references]
    return (
        _TOKENISED_NOTICE if 2 * sum(x.endswith(" .") for x in sentences) > len(sentences) else ""
    )
