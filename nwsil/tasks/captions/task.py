"""What image and video captioning share: all but the reading of their data."""

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, padded_sizes, sample_room, shuffled_batch
from nwsil.data.captions.records import CaptionData
from nwsil.data.images.regions import Regions
from nwsil.data.io.digests import content_digest
from nwsil.data.reward_words import RewardWords, Side
from nwsil.data.sentences.corpus import encode_sentences
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.tokenizers.training import train_sentence_tokenizer
from nwsil.data.tokenizers.treebank import UNKNOWN
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.vectors import load_vectors, token_vectors
from nwsil.evaluation.metrics.captions import NGRAM_METRICS, caption_statistics
from nwsil.evaluation.metrics.grammar import (
    DANGLING_WORDS,
    FAULTS,
    fault_statistics,
)
from nwsil.evaluation.metrics.text import set_scores
from nwsil.evaluation.statistics import corpus_scores
from nwsil.rewards.ngrams import NgramTable, ragged_ngram_table
from nwsil.runs.fingerprints import SPLIT_PARTS
from nwsil.runs.results import Output, outputs_of
from nwsil.tasks.captions.pipeline import (
    CaptionPipeline,
    has_subwords,
    keeps_signs,
    stored_subwords,
    stored_tokenisation,
)
from nwsil.tasks.examples import Examples
from nwsil.tasks.lengths import with_max_length, with_sample_length
from nwsil.training.pipeline import Prepared
from nwsil.training.settings import RunSettings
from nwsil.training.stages import cut_off_samples
from nwsil.training.task import WHOLE, Fed, Share, Stream, Task

_MEANING_METRICS = ("Wasserstein", "Wasserstein-IDF")
_ENOUGH_WITH_SEVERAL = 0.25  # Of the images.


class CaptionTask(Task):
    """The `Task` of describing inputs, each of which has any number of reference captions."""

    main_metric = "CIDEr"
    metrics: Sequence[str] = (*NGRAM_METRICS, *_MEANING_METRICS, "Distinct", *FAULTS, "NLL")
    pipeline: CaptionPipeline
    # Where the steps follow the data, a phase reads so many, times the root of their number. On
    # 6,000 images with five captions each, that is eight passes of likelihood, and three of RL.
    captions_read, images_read = 1400, 240

    def __init__(
        self,
        settings: Any,
        describer: Callable[[Any, Vocabulary], CaptionPipeline],
        data: CaptionData,
        features: Mapping[str, np.ndarray | Regions],
        max_scored: int,
        stored: Path | None,
        input_digests: Mapping[str, str] | None = None,
    ) -> None:
        """`features` has each split's `[inputs, dim]` vectors, or its regions.

        `input_digests` stand for them in the run's fingerprints, if they are given.
        """
        self._data = data
        texts = [caption for image in data.splits["train"].captions for caption in image]
        how = stored_tokenisation(stored) if stored else WordRules.of(texts)
        cut = partial(how.words, signs=not stored or keeps_signs(stored))
        self._words = {
            name: [list(map(cut, image)) for image in split.captions]
            for name, split in self._data.splits.items()
        }
        sentences = [words for image in self._words["train"] for words in image]
        if tokenizer := self._subwords(settings, texts, stored):
            vocabulary = extended = tokenizer.vocabulary
            self._captions = Ragged.of(self._encoded(tokenizer, texts))
        else:
            known = ([word for word in words if word != UNKNOWN] for words in sentences)
            vocabulary = Vocabulary.of_training_text(known, settings.data.min_count)
            extended = vocabulary.extended(sentences)
            self._captions = encode_sentences(sentences, extended)
        lengths = self._captions.lengths
        self._settings, too_long = with_max_length(settings, lengths)
        self.pipeline = describer(self._settings, vocabulary)
        self.pipeline.tokenisation, self.pipeline.tokenizer = how, tokenizer
        self.pipeline.keeps_signs = cut.keywords["signs"]
        self.signature = f"tok:{how}" * (how is WordRules.CHARACTERS)
        self._images = Ragged.ranges([len(image) for image in self._words["train"]])
        self._image_of = np.repeat(np.arange(len(self._words["train"])), self._images.lengths)

        # One reading serves the rewards and the metrics: a file of vectors may be gigabytes.
        held_out = self._words["val"], self._words["test"]
        words = Vocabulary.build(sentences) if tokenizer else extended
        self._all_words = words.extended(x for images in held_out for one in images for x in one)
        self._vectors = load_vectors(self._all_words.words, settings.vectors.path).table
        self._token_count = len(extended)

        regions = (one for one in features.values() if isinstance(one, Regions))
        width = max((one.images.lengths.max() for one in regions), default=0)
        self._splits = {x: self.pipeline.prepared(features[x], max_scored, width) for x in features}
        spelling = tokenizer.spelling if tokenizer else str
        used = np.flatnonzero(self.word_counts()).tolist()
        dangling = [token for token in used if spelling(vocabulary.words[token]) in DANGLING_WORDS]
        self.sample_metrics, self.data_name = partial(cut_off_samples, dangling), data.name
        notices = [data.notice, data.cut, too_long]
        if 0 < max_scored < max(map(len, held_out)):
            notices += [
                f"Only the first {max_scored} {self.pipeline.noun}s of each split are scored."
            ]
        self.notice = " ".join(filter(None, notices))
        digest = hashlib.sha256(json.dumps(self._data.splits["train"].ids).encode())
        some = self._splits["train"].inputs(np.linspace(0, self._image_of[-1], 300, dtype=int))
        some = np.array(input_digests["train"]) if input_digests else some
        for array in (self._captions.values, self._images.offsets, *jax.tree.leaves(some)):
            digest.update(array.tobytes())
        self.fingerprint = digest.hexdigest()
        self.digests = {
            SPLIT_PARTS[name]: content_digest(split.ids, split.captions)
            for name, split in data.splits.items()
        }
        for name, inputs in features.items():
            if input_digests:
                self.digests[f"the {name} images"] = input_digests[name]
                continue
            parts = inputs.sample() if isinstance(inputs, Regions) else [inputs]
            if settings.data.features:
                self.digests[f"the {name} features in config.data.features"] = content_digest(
                    *parts
                )
            else:
                self.digests[SPLIT_PARTS[name]] += content_digest(*parts)

    def sized(
        self, run: RunSettings, phases: Mapping[str, PhaseSettings]
    ) -> tuple[RunSettings, dict[str, PhaseSettings]]:
        room = sample_room(self._captions.lengths, self._images.offsets)
        phases = {name: self._sized_phase(phase) for name, phase in phases.items()}
        if tuning := self.pipeline.fine_tuning:  # It may have the LoRA of an adapter.
            run = replace(run, model=tuning.settings)  # type: ignore[call-arg]
            phases = {name: phase.for_large_vocabulary() for name, phase in phases.items()}
        return super().sized(
            run, with_sample_length(run, phases, min(room, self._settings.max_length))
        )

    def _sized_phase(self, phase: PhaseSettings) -> PhaseSettings:
        """CIDEr is a poor reward against one caption, so RL prefers images with several."""
        counts = self._images.lengths
        has_several = phase.on_policy and np.mean(counts > 1) >= _ENOUGH_WITH_SEVERAL
        phase = replace(phase, min_references=phase.min_references or 1 + int(has_several))
        kept = counts[counts >= phase.min_references]
        if phase.on_policy:
            examples = self.images_read * math.sqrt(len(kept))
        else:
            examples = self.captions_read * math.sqrt(kept.sum())
        return replace(phase, steps=phase.steps or 10 * math.ceil(examples / phase.batch_size / 10))

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        starts = self._images.offsets
        examples = Examples.of(starts, phase, self.pipeline.noun, "captions")
        longest = np.maximum.reduceat(self._captions.lengths, starts[:-1])
        needed = (x[examples.inputs] for x in (self._images.lengths, longest))
        shapes = np.column_stack(list(map(padded_sizes, needed)))
        if not phase.reads_references:  # Then outliers need not even cost their own batches.
            shapes = np.ones_like(shapes)
        # RL reads no target, so there it gets no shapes of its own.
        widths = padded_sizes(self._captions.lengths, self._settings.max_length)
        widths = np.full_like(widths, widths.min()) if phase.on_policy else widths

        def batch(step: int, share: Share = WHOLE) -> Batch:
            chosen = shuffled_batch(len(examples.owner), phase.batch_size, seed, step)
            # Of the global batch, as all hosts must run one program.
            count, length = shapes[examples.ids(chosen)].max(0)
            width = widths[examples.reference[chosen]].max()
            chosen = chosen[share]
            tokens, mask = self._captions.padded(examples.reference[chosen], width)
            return Batch(
                examples.ids(chosen),
                self._splits["train"].inputs(examples.owner[chosen]),
                examples.references(self._captions, chosen, count, length),
                Sequences(self.pipeline.vocabulary.in_vocabulary(tokens), mask),
            )

        def example(number: int) -> tuple[str, Sequence[str]]:
            row = int(examples.inputs[number])
            return self._name("train", row), self._data.splits["train"].captions[row]

        return Stream(len(examples.inputs), len(examples.owner), batch, example=example)

    def word_counts(self) -> np.ndarray:
        return self.pipeline.vocabulary.in_vocabulary_counts(np.bincount(self._captions.values))

    def split(self, name: str) -> Prepared:
        return self._splits[name]

    def fed(self, split: str) -> Iterator[Fed]:
        vocabulary, most = self.pipeline.vocabulary, self._settings.max_length
        for row in range(len(self._words[split])):
            rows = self._ids(split, row, vocabulary)
            rows = [ids[:most] for ids in rows] if split == "train" else rows
            yield Fed(
                self._name(split, row), [self.pipeline.text(np.array(x)) for x in rows], [], rows
            )

    def reference_ids(self, split: str) -> list[list[list[int]]]:
        return [self._ids(split, row, self._all_words) for row in range(len(self._words[split]))]

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences:
        """Each input's first reference."""
        firsts = Ragged.of([self._ids(split, row, self._all_words)[0] for row in rows])
        tokens, mask = firsts.padded(np.arange(len(rows)), self._settings.max_length)
        return Sequences(self.pipeline.vocabulary.in_vocabulary(tokens), mask)

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        texts, how = list(map(self.pipeline.text, tokens)), self.pipeline.tokenisation
        # From the text, so that `nwsil score` finds the same in the stored outputs.
        captions = list(map(str.split if how is WordRules.FIRST_RELEASE else how.words, texts))
        images = self._data.splits[split]
        statistics = caption_statistics(
            self.metrics,
            [[words] for words in captions],
            self._words[split][: len(captions)],
            self._vectors_of,
        )
        scores = corpus_scores(statistics) | set_scores(["Distinct"], captions)
        statistics |= (faults := fault_statistics(FAULTS, captions))
        scores |= corpus_scores(faults)
        names = (self._name(split, row) for row in range(len(texts)))
        return scores, outputs_of(names, texts, images.captions, statistics, images.ids)

    def _ids(self, split: str, row: int, words: Vocabulary) -> list[list[int]]:
        """An input's captions with EOS, as subwords or else as those `words`."""
        if tokenizer := self.pipeline.tokenizer:
            return self._encoded(tokenizer, self._data.splits[split].captions[row])
        return [words.ended(words.encode(caption)) for caption in self._words[split][row]]

    def _subwords(
        self, settings: Any, texts: Sequence[str], stored: Path | None
    ) -> Tokenizer | None:
        """None if the captioner writes whole words."""
        if not has_subwords(settings):
            return None
        if stored:
            return stored_subwords(stored)
        return train_sentence_tokenizer(texts, 0, lowercase=False, with_bytes=False)

    def _encoded(self, tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
        return list(map(tokenizer.vocabulary.ended, tokenizer.encode_all(texts)))

    def _vectors_of(self, words: Sequence[str]) -> np.ndarray:
        ids = self._all_words.encode(words)
        if self.pipeline.tokenizer and self._all_words.special.unk in ids:  # It spelt a new word.
            return load_vectors(words, self._settings.vectors.path).table
        return self._vectors[ids]

    @cached_property
    def word_vectors(self) -> np.ndarray:  # type: ignore[override]
        if tokenizer := self.pipeline.tokenizer:
            tokens = tokenizer.vocabulary.words, tokenizer.spellings()
            return token_vectors(*tokens, self._settings.vectors.path, are_subwords=True)
        return self._vectors[: self._token_count]

    @cached_property
    def reward_words(self) -> RewardWords | None:  # type: ignore[override]
        if not (tokenizer := self.pipeline.tokenizer):
            return None
        rows = (range(*ends) for ends in itertools.pairwise(self._images.offsets))
        inputs = [(np.zeros(0, np.int32), list(map(self._captions.row, own))) for own in rows]
        side = Side(tokenizer.decode, tokenizer.vocabulary.special.eos)
        how = self.pipeline.tokenisation
        return RewardWords(inputs, side, side, self._settings.vectors.path, how)

    def _name(self, split: str, row: int) -> str:
        images = self._data.splits[split]
        labels = dict.fromkeys(box.label for box in (images.objects[row] if images.objects else ()))
        return f"{self.pipeline.noun} {images.ids[row]}" + bool(labels) * f": {', '.join(labels)}"

    @cached_property
    def ngram_table(self) -> NgramTable:
        return ragged_ngram_table(self._captions.values, self._captions.lengths, self._image_of)
