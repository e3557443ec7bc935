"""What image and video captioning share: all but the reading of their data."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from nwsil import marks
from nwsil.arrays import PyTree, Sequences
from nwsil.data.batches import Ragged, shuffled_batch
from nwsil.data.captions.records import CaptionData
from nwsil.data.images.input_format import InputFormat
from nwsil.data.images.regions import Regions
from nwsil.data.tokenizers.treebank import tokenize
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.vectors import load_vectors
from nwsil.errors import InputError
from nwsil.evaluation.caption_metrics import NGRAM_METRICS, caption_statistics
from nwsil.evaluation.endings import DANGLING_WORDS, cut_off_share
from nwsil.evaluation.statistics import corpus_scores
from nwsil.models.source import Source
from nwsil.rewards.ngrams import NgramTable, ngram_table
from nwsil.rewards.wasserstein import Lexicon
from nwsil.tasks.models import ModelSettings
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import WHOLE, Batch, Group, Output, ReferenceTask, Stream, outputs_of


class Described(NamedTuple):
    """Captions with what they describe: for each split, `[inputs, dim]` vectors or regions."""

    data: CaptionData
    features: Mapping[str, np.ndarray | Regions]
    form: InputFormat
    notice: str
    min_count: int
    max_scored: int
    noun: str = "image"


class Describing(ReferenceTask):
    """The `Task` of describing inputs, each of which has any number of reference captions."""

    main_metric = "CIDEr"
    metrics: Sequence[str] = (
        *NGRAM_METRICS,
        "Wasserstein",
        "Wasserstein-IDF",
        "Distinct",
        "Cut-off",
    )

    def __init__(self, settings: RunSettings, model: ModelSettings, described: Described) -> None:
        self._settings, self._described, self._data = settings, described, described.data
        self._model_settings, self.model_kind = model, model.kind
        regions = (one for one in described.features.values() if isinstance(one, Regions))
        self._most_regions = max((one.images.lengths.max() for one in regions), default=0)
        self._words = {
            name: [[tokenize(caption) for caption in image] for image in split.captions]
            for name, split in self._data.splits.items()
        }
        sentences = [words for image in self._words["train"] for words in image]
        self.vocabulary = Vocabulary.of_training_text(sentences, described.min_count)
        extended = self.vocabulary.extended(sentences)
        self._captions = Ragged.of([[*extended.encode(words), marks.END] for words in sentences])
        self._images = Ragged.ranges([len(image) for image in self._words["train"]])
        self._image_of = np.repeat(np.arange(len(self._words["train"])), self._images.lengths)

        # One reading serves the rewards and the metrics: a file of vectors may be gigabytes.
        held_out = [
            words for split in ("val", "test") for image in self._words[split] for words in image
        ]
        self._all_words = extended.extended(held_out)
        self._vectors = load_vectors(self._all_words.words, settings.vectors.path).table
        self._reference_ids = len(extended)

        self.model = model.build(
            vocabulary_size=len(self.vocabulary), source_tokens=len(self._data.labels) + 1
        )
        self.data_name, self.notice = self._data.name, self._describe_limits()
        digest = hashlib.sha256(json.dumps(self._data.splits["train"].ids).encode())
        some_inputs = self.inputs("train", np.linspace(0, self._image_of[-1], 300, dtype=int))
        for array in (self._captions.values, self._images.offsets, *jax.tree.leaves(some_inputs)):
            digest.update(array.tobytes())
        self.fingerprint = digest.hexdigest()

    def save(self, folder: Path) -> None:
        self._described.form.save(folder)
        self._model_settings.save(folder)

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        eligible = self._images.lengths >= phase.min_references
        if not eligible.any():
            raise InputError(
                f"No training {self._described.noun} has {phase.min_references} captions. Lower "
                f"min_references of the {phase.objective} phase to "
                f"{self._images.lengths.max()} or less."
            )
        slot = np.cumsum(eligible, dtype=np.int32) - 1
        if phase.max_inputs:
            eligible &= slot < phase.max_inputs
        firsts = self._images.offsets[:-1][eligible]
        captions = firsts if by_input else np.flatnonzero(eligible[self._image_of])
        shape = self._images.lengths.max(), self._captions.lengths.max()

        def batch(step: int, share: slice = WHOLE) -> Batch:
            chosen = captions[shuffled_batch(len(captions), phase.batch_size, seed, step)[share]]
            images = self._image_of[chosen]
            rows, present = self._images.padded(images, shape[0])
            tokens, mask = self._captions.padded(chosen, self._settings.max_length)
            return Batch(
                slot[images],
                self.inputs("train", images),
                Sequences(*self._captions.padded(rows, shape[1], present)),
                Sequences(self.vocabulary.own_ids(tokens), mask),
            )

        def example(number: int) -> tuple[str, Sequence[str]]:
            row = int(np.flatnonzero(eligible)[number])
            return self._name("train", row), self._data.splits["train"].captions[row]

        return Stream(int(eligible.sum()), batch, example=example)

    def ngram_table(self) -> NgramTable:
        return self._ngram_table

    def lexicon(self, by_idf: bool) -> Lexicon:
        idf = self.ngram_table().word_idf if by_idf else None
        return Lexicon.of(self._vectors[: self._reference_ids], idf)

    def word_vectors(self) -> np.ndarray:
        return self._vectors[: len(self.vocabulary)]

    def word_counts(self) -> np.ndarray:
        return self.vocabulary.own_counts(np.bincount(self._captions.values))

    def dangling_words(self) -> np.ndarray:
        return np.array([word in DANGLING_WORDS for word in self.vocabulary.words])

    def groups(self, split: str) -> list[Group]:
        rows = np.arange(len(self._words[split]))[: self._described.max_scored or None]
        return [Group(rows, self._settings.max_length)]

    def inputs(self, split: str, rows: np.ndarray) -> PyTree:
        features = self._described.features[split]
        if isinstance(features, Regions):
            return Source(*features.padded(rows, self._most_regions))
        return features[rows]

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        captions, images = list(map(self.vocabulary.decode, tokens)), self._data.splits[split]
        statistics = caption_statistics(
            self.metrics,
            [[words] for words in captions],
            self._words[split][: len(captions)],
            lambda words: self._vectors[self._all_words.encode(words)],
        )
        scores = corpus_scores(statistics)
        scores["Distinct"] = 100 * len(set(map(tuple, captions))) / len(captions)
        scores["Cut-off"] = 100 * cut_off_share(captions)
        texts = list(map(" ".join, captions))
        names = (self._name(split, row) for row in range(len(texts)))
        return scores, outputs_of(names, texts, images.captions, statistics, images.ids)

    def _name(self, split: str, row: int) -> str:
        images = self._data.splits[split]
        labels = dict.fromkeys(box.label for box in (images.objects[row] if images.objects else ()))
        return f"{self._described.noun} {images.ids[row]}" + bool(labels) * f": {', '.join(labels)}"

    @cached_property
    def _ngram_table(self) -> NgramTable:
        rows = np.arange(len(self._image_of))
        return ngram_table(
            *self._captions.padded(rows, self._captions.lengths.max()), self._image_of
        )

    def _describe_limits(self) -> str:
        notices, limit = [self._described.notice], self._described.max_scored
        if 0 < limit < max(len(self._words[split]) for split in ("val", "test")):
            notices.append(
                f"Only the first {limit} {self._described.noun}s of each split are scored."
            )
        return " ".join(notices).strip()
