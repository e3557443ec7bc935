"""Image captioning from fixed features."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np

from nwsil import marks
from nwsil.arrays import PyTree, Sequences
from nwsil.data.batches import Ragged, shuffled_batch
from nwsil.data.captions import load_caption_data
from nwsil.data.features import image_features
from nwsil.data.tokenizer import tokenize
from nwsil.data.vectors import load_vectors
from nwsil.data.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.evaluation.endings import DANGLING_WORDS, cut_off_share
from nwsil.evaluation.ngram_metrics import bleu, cider_d, rouge_l
from nwsil.evaluation.wasserstein import wasserstein_scores
from nwsil.models.tag_lstm import TagLstm
from nwsil.rewards.ngrams import NgramTable, ngram_table
from nwsil.rewards.word_transport import Lexicon
from nwsil.schema import bounded
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import Batch, Output, Stream


@dataclass(frozen=True)
class DataSettings:
    dir: str = ""
    features: str = ""
    min_count: int = bounded(5, at_least=1)
    max_eval_images: int = bounded(0, at_least=0)


@dataclass(frozen=True)
class ModelSettings:
    embedding_size: int = bounded(128, at_least=1)
    hidden_size: int = bounded(256, at_least=1)
    dropout: float = bounded(0.3, at_least=0, below=1)


@dataclass(frozen=True)
class CaptioningSettings(RunSettings):
    task: str = "captioning"
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()


class Captioning:
    """The `Task` of describing images, each of which has any number of reference captions."""

    metrics = (
        *(f"BLEU-{order}" for order in range(1, 5)),
        *("ROUGE-L", "CIDEr", "Wasserstein", "Wasserstein-IDF", "Distinct", "Cut-off"),
    )

    def __init__(self, settings: CaptioningSettings) -> None:
        self._settings, self._data = settings, load_caption_data(settings.data.dir)
        self._features = image_features(self._data, settings.data.features)
        self._words = {
            name: [[tokenize(caption) for caption in image] for image in split.captions]
            for name, split in self._data.splits.items()
        }
        sentences = [words for image in self._words["train"] for words in image]
        self.vocabulary = Vocabulary.build(sentences, settings.data.min_count)
        if len(self.vocabulary) == marks.FIRST_WORD:
            raise InputError(
                f"No word occurs {settings.data.min_count} times in the training captions. "
                "Lower config.data.min_count."
            )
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

        self.model = TagLstm(vocabulary_size=len(self.vocabulary), **vars(settings.model))
        self.data_name, self.notice = self._data.name, self._describe_limits()
        digest = hashlib.sha256(json.dumps(self._data.splits["train"].ids).encode())
        for array in (self._captions.values, self._images.offsets, self._features["train"][::97]):
            digest.update(np.ascontiguousarray(array))
        self.fingerprint = digest.hexdigest()
        self.ngram_table = cache(self._ngram_table)

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        eligible = self._images.lengths >= phase.min_references
        if not eligible.any():
            raise InputError(
                f"No training image has {phase.min_references} captions. Lower min_references of "
                f"the {phase.objective} phase to {self._images.lengths.max()} or less."
            )
        slot = np.cumsum(eligible, dtype=np.int32) - 1
        firsts = self._images.offsets[:-1][eligible]
        captions = firsts if by_input else np.flatnonzero(eligible[self._image_of])
        shape = self._images.lengths.max(), self._captions.lengths.max()

        def batch(step: int) -> Batch:
            chosen = captions[shuffled_batch(len(captions), phase.batch_size, seed, step)]
            images = self._image_of[chosen]
            rows, present = self._images.padded(images, shape[0])
            tokens, mask = self._captions.padded(chosen, self._settings.max_length)
            return Batch(
                slot[images],
                self._features["train"][images],
                Sequences(*self._captions.padded(rows, shape[1], present)),
                Sequences(np.where(tokens < len(self.vocabulary), tokens, marks.UNKNOWN), mask),
            )

        return Stream(int(eligible.sum()), batch)

    def lexicon(self) -> Lexicon:
        mass = np.ones(self._reference_ids, np.float32)
        if self._settings.transport.masses == "idf":
            mass = np.asarray(self.ngram_table().word_idf)
        return Lexicon(jnp.asarray(self._vectors[: self._reference_ids]), jnp.asarray(mass))

    def dangling_words(self) -> np.ndarray:
        return np.array([word in DANGLING_WORDS for word in self.vocabulary.words])

    def size(self, split: str) -> int:
        return len(self._words[split][: self._settings.data.max_eval_images or None])

    def inputs(self, split: str, rows: np.ndarray) -> PyTree:
        return self._features[split][rows]

    def score(self, split: str, tokens: np.ndarray) -> tuple[dict[str, float], list[Output]]:
        captions = [self.vocabulary.decode(row) for row in tokens]
        references, images = self._words[split][: len(captions)], self._data.splits[split]
        transport = wasserstein_scores(
            captions, references, lambda words: self._vectors[self._all_words.encode(words)]
        )
        values = (
            *bleu(captions, references),
            *map(
                np.mean, (rouge_l(captions, references), cider_d(captions, references), *transport)
            ),
            len(set(map(tuple, captions))) / len(captions),
            cut_off_share(captions),
        )
        outputs = list(map(Output, images.ids, map(" ".join, captions), images.captions))
        return {name: 100 * float(x) for name, x in zip(self.metrics, values, strict=True)}, outputs

    def _ngram_table(self) -> NgramTable:
        rows = np.arange(len(self._image_of))
        return ngram_table(
            *self._captions.padded(rows, self._captions.lengths.max()), self._image_of
        )

    def _describe_limits(self) -> str:
        data, limit = self._data, self._settings.data.max_eval_images
        notices = [data.notice if data.is_demo or not self._settings.data.features else ""]
        if any(self.size(split) < len(self._words[split]) for split in ("val", "test")):
            notices.append(f"Only the first {limit} images of each split are scored.")
        return " ".join(notices).strip()
