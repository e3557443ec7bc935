"""Translation between two languages, from parallel text."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import jax
import numpy as np

from nwsil import marks
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged
from nwsil.data.translation.buckets import LengthBuckets
from nwsil.data.translation.load import TranslationDataSettings, load_translation_data
from nwsil.data.vectors import load_vectors, whole_word_share
from nwsil.evaluation.sacre import SACRE_METRICS, sacre_statistics
from nwsil.evaluation.statistics import corpus_scores
from nwsil.limits import WORDS
from nwsil.models.source import Source
from nwsil.rewards.ngrams import NgramTable, ngram_table
from nwsil.rewards.wasserstein import Lexicon
from nwsil.schema import bounded, or_own
from nwsil.tasks.models import ModelSettings
from nwsil.training.phases import WITH_REFERENCES
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import (
    WHOLE,
    Batch,
    Group,
    Output,
    ReferenceTask,
    Stream,
    outputs_of,
    usable_inputs,
)

_NGRAM_SENTENCES = 200_000  # Enough for document frequencies, and the table stays small.
_SHORTEST_GROUP = 32


@dataclass(frozen=True)
class TranslatorSettings(ModelSettings):
    kind: Literal["bi_lstm", "transformer"] = or_own("bi_lstm")


@dataclass(frozen=True)
class TranslationSettings(RunSettings):
    objectives = WITH_REFERENCES

    task: str = "translation"
    max_length: int = bounded(50, at_least=2, at_most=WORDS)
    buckets: int = bounded(3, at_least=1)
    data: TranslationDataSettings = TranslationDataSettings()
    model: TranslatorSettings = TranslatorSettings()


class Translation(ReferenceTask):
    """The `Task` of translating sentences, each of which has one reference."""

    metrics: Sequence[str] = SACRE_METRICS
    main_metric = "sacreBLEU"

    def __init__(self, settings: TranslationSettings, stored: Path | None = None) -> None:
        self._settings, self.model_kind = settings, settings.model.kind
        self._data = data = load_translation_data(settings.data, settings.max_length, stored)
        self.data_name, self.fingerprint = data.name, data.fingerprint
        self.vocabulary = data.target.vocabulary
        self.model = settings.model.build(
            vocabulary_size=len(self.vocabulary), source_tokens=len(data.source.vocabulary)
        )
        self._statistics = partial(
            sacre_statistics, language=settings.data.target, lowercase=settings.data.lowercase
        )
        self.signature = self._statistics([""], [""])[1]
        limit = settings.data.max_eval_sentences
        reached = any(len(split.sources) == limit for split in data.held_out.values())
        cut = f"Only the first {limit} sentences of each split are scored." if reached else ""
        self.notice = f"{data.notice} {cut}".strip()

    def save(self, folder: Path) -> None:
        self._data.source.save(folder, "source")
        self._data.target.save(folder, "target")
        self._settings.model.save(folder)

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        sources, targets = self._data.train_source, self._data.train_target
        # Rollouts have no length to sort by, and their step is the slowest to compile.
        count = 1 if by_input else self._settings.buckets
        lengths = np.maximum(sources.lengths, targets.lengths)
        lengths = lengths[: usable_inputs(phase, len(lengths))]
        buckets = LengthBuckets(lengths, phase.batch_size, seed, count)
        source_length, target_length = sources.lengths.max(), targets.lengths.max()

        def batch(step: int, share: slice = WHOLE) -> Batch:
            rows, limit = buckets.batch(step)
            rows = rows[share]
            source, source_mask = sources.padded(rows, source_length)
            tokens, mask = targets.padded(rows, target_length)
            return Batch(
                rows,
                Source(source_mask, source),
                Sequences(tokens[:, None], mask[:, None]),
                Sequences(self.vocabulary.own_ids(tokens), mask),
                np.full(len(rows), buckets.limits.index(limit), np.int32),
            )

        def example(row: int) -> tuple[str, Sequence[str]]:
            source, target = (
                x.values[slice(*x.offsets[row : row + 2])] for x in (sources, targets)
            )
            return self._data.source.decode(source), [self.text(target)]

        crops = [partial(_cropped, limit) for limit in buckets.limits]
        return Stream(len(lengths), batch, crops, example)

    def ngram_table(self) -> NgramTable:
        return self._ngram_table

    def lexicon(self, by_idf: bool) -> Lexicon:
        return Lexicon.of(self._vectors, self.ngram_table().word_idf if by_idf else None)

    def word_vectors(self) -> np.ndarray:
        return self._vectors[: len(self.vocabulary)]

    def word_counts(self) -> np.ndarray:
        return self.vocabulary.own_counts(self._data.target_counts)

    def dangling_words(self) -> np.ndarray:
        return np.zeros(len(self.vocabulary), bool)

    def groups(self, split: str) -> list[Group]:
        return source_groups(self._data.held_out[split].source_ids, self._settings.max_length)

    def inputs(self, split: str, rows: np.ndarray) -> Source:
        return padded_sources(self._data.held_out[split].source_ids, rows)

    def text(self, tokens: np.ndarray) -> str:
        return self._data.target.decode(tokens)

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, references, _ = self._data.held_out[split]
        texts = list(map(self.text, tokens))
        statistics, _ = self._statistics(texts, references)
        outputs = outputs_of(sources, texts, ([one] for one in references), statistics)
        return corpus_scores(statistics), outputs

    @cached_property
    def _vectors(self) -> np.ndarray:
        spellings, settings = self._data.target_spellings(), self._settings
        if not settings.vectors.path and not settings.data.target.lower().startswith("en"):
            logging.getLogger("nwsil").warning(
                "The default word vectors are English, but the target language is %s: they know "
                "%.0f%% of its vocabulary whole, and guess the rest from fragments. "
                "Set config.vectors.path to vectors of that language.",
                settings.data.target,
                100 * whole_word_share(spellings[marks.FIRST_WORD : len(self.vocabulary)]),
            )
        vectors = load_vectors(spellings, settings.vectors.path).table
        if settings.data.units == "pieces":
            # "the" inside a word is no synonym of the word "the", though both have one spelling.
            vectors[[not piece.startswith("\u2581") for piece in self._data.target_words]] *= -1
        return vectors

    @cached_property
    def _ngram_table(self) -> NgramTable:
        targets = self._data.train_target
        rows = np.arange(0, len(targets.lengths), -(-len(targets.lengths) // _NGRAM_SENTENCES))
        return ngram_table(*targets.padded(rows, targets.lengths.max()), rows)


def source_groups(sources: Ragged, max_length: int) -> list[Group]:
    """By source length, so that a sentence's room does not depend on the others."""
    widths = _width(sources.lengths)
    return [
        Group(np.flatnonzero(widths == width), max(max_length, 2 * int(width)))
        for width in np.unique(widths)
    ]


def padded_sources(sources: Ragged, rows: np.ndarray) -> Source:
    tokens, mask = sources.padded(rows, _width(sources.lengths[rows]).max())
    return Source(mask, tokens)


def _cropped(limit: int, batch: Batch) -> Batch:
    return jax.tree.map(lambda leaf: leaf[..., :limit] if leaf.ndim > 1 else leaf, batch)


def _width(lengths: np.ndarray) -> np.ndarray:
    """The next power of two, so that few shapes are compiled."""
    return np.maximum(2 ** np.ceil(np.log2(lengths)).astype(int), _SHORTEST_GROUP)
