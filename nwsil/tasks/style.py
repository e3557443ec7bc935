"""Rewriting a sentence in the other of two styles, learnt without parallel text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nwsil.arrays import Sequences
from nwsil.data.batches import shuffled_batch
from nwsil.data.sentences.corpus import Sentences, encode_sentences
from nwsil.data.sentences.styles import StyleDataSettings, load_styles
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.vectors import load_vectors
from nwsil.evaluation.ngram_metrics import Ngrams
from nwsil.evaluation.statistics import Statistics, corpus_scores
from nwsil.limits import WORDS
from nwsil.models.style_gru import Restyling, StyleGru
from nwsil.rewards.ngrams import ngram_table
from nwsil.rewards.wasserstein import Lexicon
from nwsil.schema import bounded
from nwsil.tasks.critics import CriticSettings
from nwsil.training.autoencoder import StyleTask
from nwsil.training.phases import BETWEEN_STYLES
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import WHOLE, Batch, Group, Output, Stream, outputs_of, usable_inputs

if TYPE_CHECKING:
    from nwsil.evaluation.style_judge import StyleJudge


@dataclass(frozen=True)
class RewriterSettings:
    embedding_size: int = bounded(128, at_least=1)
    hidden_size: int = bounded(256, at_least=1)
    attention_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.0, at_least=0, below=1)


@dataclass(frozen=True)
class StyleSettings(RunSettings):
    objectives = BETWEEN_STYLES

    task: str = "style"
    max_length: int = bounded(20, at_least=2, at_most=WORDS)
    data: StyleDataSettings = StyleDataSettings()
    model: RewriterSettings = RewriterSettings()
    critic: CriticSettings = CriticSettings()

    def build_model(self, words: int) -> StyleGru:
        critic = self.critic.build(words, self.max_length)
        return StyleGru(vocabulary_size=words, critic=critic, **asdict(self.model))


class StyleTransfer(StyleTask):
    """Every sentence of a split is rewritten into the style that it does not have."""

    metrics: Sequence[str] = ("Accuracy", "Source-BLEU", "G-score")
    main_metric = "G-score"

    def __init__(self, settings: StyleSettings, stored: Path | None = None) -> None:
        self._settings, self._data = settings, load_styles(settings.data)
        self.data_name, self.notice = self._data.name, self._data.notice
        splits, min_count = self._data.splits, settings.data.min_count
        self.vocabulary = Vocabulary.of_training_text(splits["train"].sentences, min_count)
        self._ids = {
            name: encode_sentences(split.sentences, self.vocabulary)
            for name, split in splits.items()
        }
        self.fingerprint = self._ids["train"].digest(splits["train"].styles)
        self.model = settings.build_model(len(self.vocabulary))

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        count = len(self._ids["train"].lengths)
        # Shuffled first, as the styles lie one after the other.
        rows = np.random.default_rng(0).permutation(count)[: usable_inputs(phase, count)]

        def batch(step: int, share: slice = WHOLE) -> Batch:
            ids = shuffled_batch(len(rows), phase.batch_size, seed, step)[share]
            inputs = self._restyling("train", rows[ids], self._settings.max_length)
            tokens, mask, _ = inputs
            return Batch(
                ids, inputs, Sequences(tokens[:, None], mask[:, None]), Sequences(tokens, mask)
            )

        return Stream(len(rows), batch)

    def lexicon(self, by_idf: bool) -> Lexicon:
        vectors = load_vectors(self.vocabulary.words, self._settings.vectors.path).table
        if not by_idf:
            return Lexicon.of(vectors)
        rows = np.arange(len(self._ids["train"].lengths))
        sentences = self._ids["train"].padded(rows, self._settings.max_length)
        return Lexicon.of(vectors, ngram_table(*sentences, rows).word_idf)

    def word_counts(self) -> np.ndarray:
        return np.bincount(self._ids["train"].values, minlength=len(self.vocabulary))

    def groups(self, split: str) -> list[Group]:
        return [Group(np.arange(len(self._ids[split].lengths)), self._width(split))]

    def inputs(self, split: str, rows: np.ndarray) -> Restyling:
        return self._restyling(split, rows, self._width(split))

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, _, rewrites = self._data.splits[split]
        scores, statistics = self._scores(split, list(map(self.vocabulary.decode, tokens)))
        references = [list(map(" ".join, own)) for own in rewrites] or [[]] * len(sources)
        texts = list(map(self.text, tokens))
        return scores, outputs_of(map(" ".join, sources), texts, references, statistics)

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        return {"copy the input": self._scores(split, self._data.splits[split].sentences)[0]}

    @cached_property
    def _judge(self) -> "StyleJudge":
        from nwsil.evaluation.style_judge import StyleJudge  # SciPy would slow every task's start.

        train = self._data.splits["train"]
        return StyleJudge(train.sentences, train.styles)

    def _scores(self, split: str, outputs: Sentences) -> tuple[dict[str, float], Statistics]:
        sources, styles, rewrites = self._data.splits[split]
        statistics = {
            "Accuracy": 100.0 * (self._judge.styles(outputs) != styles),
            "Source-BLEU": Ngrams(outputs, [[source] for source in sources]).bleu_statistics(),
        }
        if rewrites:
            statistics["Human-BLEU"] = Ngrams(outputs, rewrites).bleu_statistics()
        scores = corpus_scores(statistics)
        return scores | {"G-score": (scores["Accuracy"] * scores["Source-BLEU"]) ** 0.5}, statistics

    def _width(self, split: str) -> int:
        """No sentence is cut when it is scored."""
        return max(self._settings.max_length, int(self._ids[split].lengths.max()))

    def _restyling(self, split: str, rows: np.ndarray, length: int) -> Restyling:
        wanted: np.ndarray = 1 - self._data.splits[split].styles[rows]
        return Restyling(*self._ids[split].padded(rows, length), wanted)  # type: ignore[arg-type]
