"""Translation between two languages, from parallel text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, padded_sizes
from nwsil.data.tokenizers.reversible import Tokenizer, load_tokenizer
from nwsil.data.tokenizers.training import SIDES
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS
from nwsil.data.translation.buckets import LengthBuckets
from nwsil.data.translation.load import TranslationDataSettings, load_translation_data
from nwsil.data.vectors import load_vectors, whole_word_share
from nwsil.errors import InputError, logger
from nwsil.evaluation.endings import cut_off_samples
from nwsil.evaluation.sacre import SACRE_METRICS, sacre_statistics
from nwsil.evaluation.statistics import corpus_scores
from nwsil.limits import WORDS, checked_sentences
from nwsil.models.source import Source
from nwsil.rewards.ngrams import NgramTable, ragged_ngram_table
from nwsil.runs.results import Output, outputs_of
from nwsil.schema import bounded, or_plugin
from nwsil.tasks.models import ModelSettings
from nwsil.training.settings import RunSettings
from nwsil.training.task import WHOLE, LengthGroup, Pipeline, Prepared, Stream, Task, usable_inputs

_NGRAM_SENTENCES = 200_000  # Enough for document frequencies, and the table stays small.
_SHORTEST_GROUP = 32


@dataclass(frozen=True)
class TranslatorSettings(ModelSettings):
    kind: Literal["bi_lstm", "transformer"] = or_plugin("bi_lstm")


@dataclass(frozen=True)
class TranslationSettings(RunSettings):
    task: str = "translation"
    max_length: int = bounded(50, at_least=2, at_most=WORDS)
    buckets: int = bounded(3, at_least=1)
    data: TranslationDataSettings = TranslationDataSettings()
    model: TranslatorSettings = TranslatorSettings()


class Translator(Pipeline):
    def __init__(self, settings: TranslationSettings, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__(settings, target.vocabulary)
        self._source, self._target = source, target
        self.model = settings.model.build(
            vocabulary_size=len(self.vocabulary), source_tokens=len(source.vocabulary)
        )

    @classmethod
    def restore(cls, settings: TranslationSettings, folder: Path) -> "Translator":
        source, target = (load_tokenizer(folder, side) for side in SIDES)
        if not (source and target):
            name = f"{SIDES[bool(source)]}_vocabulary.json"
            raise InputError(f"{folder} has no {name}. Copy the run's whole folder.")
        return cls(settings, source, target)

    def save(self, folder: Path) -> None:
        self._source.save(folder, "source")
        self._target.save(folder, "target")
        self.settings.model.save(folder)

    def text(self, tokens: np.ndarray) -> str:
        return self._target.decode(tokens)

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        encoded = self._source.encode_all(checked_sentences(inputs))
        return self.prepared(Ragged.of(list(map(self._source.vocabulary.ended, encoded))))

    def prepared(self, sources: Ragged) -> Prepared:
        """Grouped by source length, so that a sentence's room does not depend on the others."""
        # The next power of two, so that few shapes are compiled.
        widths = np.maximum(2 ** np.ceil(np.log2(sources.lengths)).astype(int), _SHORTEST_GROUP)
        groups = [
            LengthGroup(np.flatnonzero(widths == x), max(self.settings.max_length, 2 * int(x)))
            for x in np.unique(widths)
        ]

        def inputs(rows: np.ndarray) -> Source:
            tokens, mask = sources.padded(rows, widths[rows].max())
            return Source(mask, tokens)

        return Prepared(groups, inputs)

    def example(self) -> Prepared:
        return self.prepare(["a"])

    def input_format(self) -> object:
        return self._source.digest()


class Translation(Task):
    """The `Task` of translating sentences, each of which has one reference."""

    metrics: Sequence[str] = SACRE_METRICS
    main_metric = "sacreBLEU"
    pipeline: Translator

    def __init__(self, settings: TranslationSettings, stored: Path | None = None) -> None:
        self._settings, self.model_kind = settings, settings.model.kind
        self._data = data = load_translation_data(settings.data, settings.max_length, stored)
        self.data_name, self.fingerprint = data.name, data.fingerprint
        self.pipeline = Translator(settings, data.source, data.target)
        self.sample_metrics = partial(cut_off_samples, ())
        self._statistics = partial(
            sacre_statistics, language=settings.data.target, lowercase=settings.data.lowercase
        )
        self.signature = self._statistics([""], [""])[1]
        limit = settings.data.max_eval_sentences
        reached = any(len(split.sources) == limit for split in data.held_out.values())
        cut = f"Only the first {limit} sentences of each split are scored." if reached else ""
        self.notice = f"{data.notice} {cut}".strip()

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        sources, targets = self._data.train_source, self._data.train_target
        # Rollouts have no length to sort by, and their step is the slowest to compile.
        count = 1 if phase.on_policy else self._settings.buckets
        lengths = np.maximum(sources.lengths, targets.lengths)
        lengths = lengths[: usable_inputs(phase, len(lengths))]
        buckets = LengthBuckets(lengths, phase.batch_size, seed, count)
        shapes = np.column_stack([padded_sizes(side.lengths) for side in (sources, targets)])

        def batch(step: int, share: slice = WHOLE) -> Batch:
            rows, limit = buckets.batch(step)
            rows, (source_length, target_length) = rows[share], shapes[rows].max(0)
            source, source_mask = sources.padded(rows, source_length)
            tokens, mask = targets.padded(rows, target_length)
            return Batch(
                rows,
                Source(source_mask, source),
                Sequences(tokens[:, None], mask[:, None]),
                Sequences(self.pipeline.vocabulary.in_vocabulary(tokens), mask),
                np.full(len(rows), buckets.limits.index(limit), np.int32),
            )

        def example(row: int) -> tuple[str, Sequence[str]]:
            source, target = (
                x.values[slice(*x.offsets[row : row + 2])] for x in (sources, targets)
            )
            return self._data.source.decode(source), [self.pipeline.text(target)]

        return Stream(len(lengths), batch, buckets.limits, example)

    def word_counts(self) -> np.ndarray:
        return self.pipeline.vocabulary.in_vocabulary_counts(self._data.target_counts)

    def split(self, name: str) -> Prepared:
        return self.pipeline.prepared(self._data.held_out[name].source_ids)

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, references, _ = self._data.held_out[split]
        texts = list(map(self.pipeline.text, tokens))
        statistics, _ = self._statistics(texts, references)
        outputs = outputs_of(sources, texts, ([one] for one in references), statistics)
        return corpus_scores(statistics), outputs

    @cached_property
    def word_vectors(self) -> np.ndarray:
        spellings, settings = self._data.target_spellings(), self._settings
        if not settings.vectors.path and not settings.data.target.lower().startswith("en"):
            logger.warning(
                "The default word vectors are English, but the target language is %s: they know "
                "%.0f%% of its vocabulary whole, and guess the rest from fragments. "
                "Set config.vectors.path to vectors of that language.",
                settings.data.target,
                100 * whole_word_share(self._data.target.spellings()[len(SPECIAL_WORDS) :]),
            )
        vectors = load_vectors(spellings, settings.vectors.path).table
        if settings.data.units == "pieces":
            # "the" inside a word is no synonym of the word "the", though both have one spelling.
            vectors[[not word.startswith("\u2581") for word in self._data.target_words]] *= -1
        return vectors

    @cached_property
    def ngram_table(self) -> NgramTable:
        targets = self._data.train_target
        rows = np.arange(0, len(targets.lengths), -(-len(targets.lengths) // _NGRAM_SENTENCES))
        kept = np.isin(np.arange(len(targets.lengths)), rows)
        words = targets.values[np.repeat(kept, targets.lengths)]
        return ragged_ngram_table(words, targets.lengths[rows], rows)
