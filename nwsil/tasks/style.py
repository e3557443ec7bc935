"""Rewriting a sentence in the other of two styles, learnt without parallel text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.registry import BETWEEN_STYLES, Objectives
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, shuffled_batch
from nwsil.data.io.digests import content_digest
from nwsil.data.sentences.corpus import Sentences, encode_sentences
from nwsil.data.sentences.styles import StyleDataSettings, load_styles
from nwsil.data.tokenizers.languages import english_vectors_note
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.vectors import load_vectors
from nwsil.errors import InputError, logger
from nwsil.evaluation.ngram_metrics import Ngrams
from nwsil.evaluation.statistics import Statistics, corpus_scores
from nwsil.limits import WORDS, checked_sentences
from nwsil.models.style_gru import Restyling, StyleGru
from nwsil.rewards.ngrams import NgramTable, ngram_table
from nwsil.runs.fingerprints import SPLIT_PARTS
from nwsil.runs.results import Output, outputs_of
from nwsil.schema import bounded
from nwsil.tasks.models import DiscriminatorSettings
from nwsil.training.settings import RunSettings
from nwsil.training.task import WHOLE, LengthGroup, Pipeline, Prepared, Stream, Task, usable_inputs

if TYPE_CHECKING:
    from nwsil.evaluation.style_classifier import StyleClassifier


@dataclass(frozen=True)
class RewriterSettings:
    embedding_size: int = bounded(128, at_least=1)
    hidden_size: int = bounded(256, at_least=1)
    attention_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.0, at_least=0, below=1)


@dataclass(frozen=True)
class StyleSettings(RunSettings):
    task: str = "style"
    max_length: int = bounded(20, at_least=2, at_most=WORDS)
    data: StyleDataSettings = StyleDataSettings()
    model: RewriterSettings = RewriterSettings()
    critic: DiscriminatorSettings = DiscriminatorSettings()

    @property
    def objectives(self) -> Objectives:
        return BETWEEN_STYLES


class Restyler(Pipeline):
    options = ("style",)

    def __init__(self, settings: StyleSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        classifier, sizes = settings.critic.build(vocabulary, settings.max_length), settings.model
        self.model = StyleGru(vocabulary_size=len(vocabulary), critic=classifier, **asdict(sizes))

    def prepare(self, inputs: Sequence[Any], style: Any = None) -> Prepared:
        data = self.settings.data
        if str(style) not in data.suffixes:
            raise InputError(f"Name the style to write in: {' or '.join(data.suffixes)}.")
        ids = encode_sentences(list(map(data.words, checked_sentences(inputs))), self.vocabulary)
        return self.prepared(ids, np.full(len(inputs), data.suffixes.index(str(style)), np.int32))

    def prepared(self, sources: Ragged, wanted: Any, length: int = 0) -> Prepared:
        """`wanted` is the style to write each in. Without a `length`, no sentence is cut."""
        length = length or max(self.settings.max_length, int(sources.lengths.max()))
        groups = [LengthGroup(np.arange(len(wanted)), length)]
        return Prepared(groups, lambda rows: Restyling(*sources.padded(rows, length), wanted[rows]))

    def example(self) -> Prepared:
        return self.prepare(["a"], self.settings.data.suffixes[0])

    def input_format(self) -> object:
        return self.settings.data.suffixes


class StyleTransfer(Task):
    """Every sentence of a split is rewritten into the style that it does not have."""

    metrics: Sequence[str] = ("Accuracy", "Source-BLEU", "G-score")
    main_metric = "G-score"
    pipeline: Restyler

    def __init__(self, settings: StyleSettings, stored: Path | None = None) -> None:
        self._settings, self._data = settings, load_styles(settings.data)
        self.data_name, self.notice = self._data.name, self._data.notice
        splits, min_count = self._data.splits, settings.data.min_count
        vocabulary = Vocabulary.of_training_text(splits["train"].sentences, min_count)
        self._ids = {
            name: encode_sentences(split.sentences, vocabulary) for name, split in splits.items()
        }
        self.fingerprint = self._ids["train"].digest(splits["train"].styles)
        self.digests = {SPLIT_PARTS[name]: content_digest(*split) for name, split in splits.items()}
        self.pipeline = Restyler(settings, vocabulary)
        self.test_metrics = ("Human-BLEU",) if splits["test"].rewrites else ()

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        count = len(self._ids["train"].lengths)
        # Shuffled first, as the styles lie one after the other.
        rows = np.random.default_rng(0).permutation(count)[: usable_inputs(phase, count)]
        train = self.split("train", self._settings.max_length)

        def batch(step: int, share: slice = WHOLE) -> Batch:
            ids = shuffled_batch(len(rows), phase.batch_size, seed, step)[share]
            tokens, mask, _ = inputs = train.inputs(rows[ids])
            references = Sequences(tokens[:, None], mask[:, None])
            return Batch(ids, inputs, references, Sequences(tokens, mask))

        return Stream(len(rows), batch)

    @cached_property
    def word_vectors(self) -> np.ndarray:
        sentences, cure = self._data.splits["train"].sentences, "Set config.vectors.path to"
        if not self._settings.vectors.path and (note := english_vectors_note(sentences, cure)):
            logger.warning(note)
        return load_vectors(self.pipeline.vocabulary.words, self._settings.vectors.path).table

    @cached_property
    def ngram_table(self) -> NgramTable:
        rows = np.arange(len(self._ids["train"].lengths))
        return ngram_table(*self._ids["train"].padded(rows, self._settings.max_length), rows)

    def word_counts(self) -> np.ndarray:
        return np.bincount(self._ids["train"].values, minlength=len(self.pipeline.vocabulary))

    def split(self, name: str, length: int = 0) -> Prepared:
        return self.pipeline.prepared(self._ids[name], 1 - self._data.splits[name].styles, length)

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, _, rewrites = self._data.splits[split]
        scores, statistics = self._scores(split, list(map(self.pipeline.vocabulary.decode, tokens)))
        references = [list(map(" ".join, texts)) for texts in rewrites] or [[]] * len(sources)
        texts = list(map(self.pipeline.text, tokens))
        return scores, outputs_of(map(" ".join, sources), texts, references, statistics)

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        return {"copy the input": self._scores(split, self._data.splits[split].sentences)[0]}

    @cached_property
    def _classifier(self) -> "StyleClassifier":
        from nwsil.evaluation.style_classifier import StyleClassifier  # SciPy is slow to import.

        train = self._data.splits["train"]
        return StyleClassifier(train.sentences, train.styles)

    def _scores(self, split: str, outputs: Sentences) -> tuple[dict[str, float], Statistics]:
        sources, styles, rewrites = self._data.splits[split]
        statistics = {
            "Accuracy": 100.0 * (self._classifier.styles(outputs) != styles),
            "Source-BLEU": Ngrams(outputs, [[source] for source in sources]).bleu_statistics(),
        }
        if rewrites:
            statistics["Human-BLEU"] = Ngrams(outputs, rewrites).bleu_statistics()
        scores = corpus_scores(statistics)
        return scores | {"G-score": (scores["Accuracy"] * scores["Source-BLEU"]) ** 0.5}, statistics
