"""Rewriting a sentence in the other of two styles, learnt without parallel text."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.registry import BETWEEN_STYLES, Objectives
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, shuffled_batch
from nwsil.data.io.digests import content_digest
from nwsil.data.sentences.corpus import Sentences
from nwsil.data.sentences.styles import StyleDataSettings, load_styles
from nwsil.data.sentences.tokenizers import (
    BenchmarkWords,
    encoded,
    scored_words,
    sentence_tokenizer,
)
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.vectors import token_vectors
from nwsil.errors import InputError
from nwsil.evaluation.metrics.ngrams import Ngrams
from nwsil.evaluation.statistics import Statistics, corpus_scores
from nwsil.limits import checked_sentences
from nwsil.models.style_gru import Restyling, StyleGru
from nwsil.rewards.ngrams import NgramTable, ngram_table
from nwsil.runs.fingerprints import SPLIT_PARTS
from nwsil.runs.migration import Past, sentence_cut
from nwsil.runs.results import Output, outputs_of
from nwsil.schema import bounded
from nwsil.tasks.models import DiscriminatorSettings
from nwsil.tasks.sentences import SentencePipeline, batch_widths, fitted_to
from nwsil.training.pipeline import LengthGroup, Prepared
from nwsil.training.settings import RunSettings
from nwsil.training.task import WHOLE, Fed, Share, Stream, Task, usable_inputs

if TYPE_CHECKING:
    from nwsil.evaluation.metrics.style_classifier import StyleClassifier


@dataclass(frozen=True)
class StyleModelSettings:
    embedding_size: int = bounded(128, at_least=1)
    hidden_size: int = bounded(256, at_least=1)
    attention_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.0, at_least=0, below=1)


@dataclass(frozen=True)
class StyleSettings(RunSettings):
    task: str = "style"
    data: StyleDataSettings = StyleDataSettings()
    model: StyleModelSettings = StyleModelSettings()
    critic: DiscriminatorSettings = DiscriminatorSettings()

    @property
    def objectives(self) -> Objectives:
        return BETWEEN_STYLES


class _Words(NamedTuple):
    """A `StyledText` in the words that its scores count."""

    sentences: Sentences
    styles: np.ndarray
    rewrites: list[Sentences]


class StylePipeline(SentencePipeline):
    options = ("style",)

    def __init__(self, settings: StyleSettings, tokenizer: Tokenizer) -> None:
        super().__init__(settings, tokenizer)
        vocabulary = tokenizer.vocabulary
        classifier, sizes = settings.critic.build(vocabulary, settings.max_length), settings.model
        self.model = StyleGru(vocabulary_size=len(vocabulary), critic=classifier, **asdict(sizes))

    def prepare(self, inputs: Sequence[Any], style: Any = None) -> Prepared:
        data = self.settings.data
        if str(style) not in data.suffixes:
            raise InputError(f"Name the style to write in: {' or '.join(data.suffixes)}.")
        ids = encoded(self.tokenizer, checked_sentences(inputs))
        return self.prepared(ids, np.full(len(inputs), data.suffixes.index(str(style)), np.int32))

    def prepared(self, sources: Ragged, wanted: Any) -> Prepared:
        """`wanted` is the style to write each in. No sentence is cut."""
        length = max(self.settings.max_length, int(sources.lengths.max()))
        groups = [LengthGroup(np.arange(len(wanted)), length)]
        return Prepared(groups, lambda rows: Restyling(*sources.padded(rows, length), wanted[rows]))

    def example(self) -> Prepared:
        return self.prepare(["a"], self.settings.data.suffixes[0])

    def input_format(self) -> object:
        return self.settings.data.suffixes


class StyleTask(Task):
    """Every sentence of a split is rewritten into the style that it does not have."""

    metrics: Sequence[str] = ("Accuracy", "Source-BLEU", "G-score")
    main_metric = "G-score"
    pipeline: StylePipeline

    def __init__(self, settings: StyleSettings, past: Past) -> None:
        self._data = data = load_styles(settings.data, sentence_cut(past))
        texts = {name: split.sentences for name, split in data.splits.items()}
        tokenizer = sentence_tokenizer(settings.data, texts, data.name == "demo", past.folder)
        self._ids = {name: encoded(tokenizer, sentences) for name, sentences in texts.items()}
        self._settings, too_long = fitted_to(settings, tokenizer, self._ids, past.folder)
        self.data_name, self.notice = data.name, f"{data.notice} {too_long}".strip()
        self._cut = cut = scored_words(tokenizer, texts["train"])
        self._words = splits = {
            name: _Words(
                list(map(cut, x.sentences)), x.styles, [list(map(cut, y)) for y in x.rewrites]
            )
            for name, x in data.splits.items()
        }
        self.fingerprint = self._ids["train"].digest(splits["train"].styles)
        self.digests = {SPLIT_PARTS[name]: content_digest(*split) for name, split in splits.items()}
        self.pipeline = StylePipeline(self._settings, tokenizer)
        self.test_metrics = ("Human-BLEU",) if splits["test"].rewrites else ()

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        count = len(self._ids["train"].lengths)
        # Shuffled first, as the styles lie one after the other.
        rows = np.random.default_rng(0).permutation(count)[: usable_inputs(phase, count)]
        widths = batch_widths(self._ids["train"], phase, self._settings.max_length)
        wanted = 1 - self._data.splits["train"].styles

        def batch(step: int, share: Share = WHOLE) -> Batch:
            ids = shuffled_batch(len(rows), phase.batch_size, seed, step)
            # Of the global batch, as all hosts must run one program.
            width, ids = widths[rows[ids]].max(), ids[share]
            tokens, mask = self._ids["train"].padded(rows[ids], width)
            inputs = Restyling(tokens, mask, wanted[rows[ids]])
            references = Sequences(tokens[:, None], mask[:, None])
            return Batch(ids, inputs, references, Sequences(tokens, mask))

        return Stream(len(rows), len(rows), batch)

    @cached_property
    def word_vectors(self) -> np.ndarray:
        tokenizer, path = self.pipeline.tokenizer, self._settings.vectors.path
        are_subwords = not isinstance(tokenizer, BenchmarkWords)
        words = tokenizer.vocabulary.words
        return token_vectors(words, tokenizer.spellings(), path, are_subwords=are_subwords)

    @cached_property
    def ngram_table(self) -> NgramTable:
        rows = np.arange(len(self._ids["train"].lengths))
        return ngram_table(*self._ids["train"].padded(rows, self._settings.max_length), rows)

    def word_counts(self) -> np.ndarray:
        return np.bincount(self._ids["train"].values, minlength=len(self.pipeline.vocabulary))

    def split(self, name: str) -> Prepared:
        return self.pipeline.prepared(self._ids[name], 1 - self._data.splits[name].styles)

    def held_out_inputs(self, split: str) -> Prepared:
        """The loss is that of writing each sentence again, in its own style."""
        return self.pipeline.prepared(self._ids[split], self._data.splits[split].styles)

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences:
        return Sequences(*self._ids[split].padded(rows, self._settings.max_length))

    def fed(self, split: str) -> Iterator[Fed]:
        """A sentence is its own reference, as it is for the auto-encoder."""
        most = self._settings.max_length if split == "train" else None
        for row in range(len(self._ids[split].lengths)):
            ids = self._ids[split].row(row)[:most]
            text = self.pipeline.text(ids)
            yield Fed(text, [text], ids.tolist(), [ids.tolist()])

    def reward_columns(self, split: str, outputs: Sequence[Output]) -> list[dict[str, Any]]:
        each = zip(outputs, 1 - self._data.splits[split].styles, strict=True)
        return [{"prompts": x.input, "references": [x.input], "styles": int(n)} for x, n in each]

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, _, rewrites = self._data.splits[split]
        texts = list(map(self.pipeline.text, tokens))
        scores, statistics = self._scores(split, list(map(self._cut, texts)))
        return scores, outputs_of(sources, texts, rewrites or [[]] * len(sources), statistics)

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        return {"copy the input": self._scores(split, self._words[split].sentences)[0]}

    @cached_property
    def _classifier(self) -> "StyleClassifier":
        from nwsil.evaluation.metrics.style_classifier import (
            StyleClassifier,  # SciPy is slow to import.
        )

        train = self._words["train"]
        return StyleClassifier(train.sentences, train.styles)

    def _scores(self, split: str, outputs: Sentences) -> tuple[dict[str, float], Statistics]:
        sources, styles, rewrites = self._words[split]
        statistics = {
            "Accuracy": 100.0 * (self._classifier.styles(outputs) != styles),
            "Source-BLEU": Ngrams(outputs, [[source] for source in sources]).bleu_statistics(),
        }
        if rewrites:
            statistics["Human-BLEU"] = Ngrams(outputs, rewrites).bleu_statistics()
        scores = corpus_scores(statistics)
        return scores | {"G-score": (scores["Accuracy"] * scores["Source-BLEU"]) ** 0.5}, statistics
