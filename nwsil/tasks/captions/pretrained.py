"""A pretrained captioner: a language model that reads its frozen vision tower's output."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.data.images.input_format import InputFormat
from nwsil.data.images.regions import Regions
from nwsil.data.io.files import digest_of
from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained.image_prompt import image_prompt
from nwsil.data.pretrained.origin import Origin
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.models.generator import Generator
from nwsil.models.source import Source
from nwsil.runs import migration
from nwsil.runs.migration import Past
from nwsil.tasks.captions.images import CaptioningSettings, ImageCaptionPipeline
from nwsil.tasks.captions.photo_task import SMOLVLM, PhotoCaptionTask
from nwsil.tasks.captions.photographs import Photographs
from nwsil.training.pipeline import PRETRAINED_PASS_TOKENS, Prepared
from nwsil.training.pretrained import FineTuning, PretrainedSettings, find_origin


def captioner_origin(settings: PretrainedSettings, past: Past) -> Origin:
    if past.folder:
        return migration.load_origin(past.folder)
    origin = find_origin(replace(settings, prompt=""))  # It keeps the model's own template.
    if "vision_config" not in origin.config:
        raise InputError(
            f"{origin.files.name} reads no images. Set config.model.pretrained={SMOLVLM}."
        )
    return origin


class PretrainedCaptionPipeline(ImageCaptionPipeline):
    pass_tokens = PRETRAINED_PASS_TOKENS

    def __init__(
        self, settings: Any, vocabulary: Vocabulary, form: InputFormat, origin: Origin
    ) -> None:
        assert form.extractor
        self._origin, self.tokenizer = origin, origin.target
        self._prompt = np.array(
            image_prompt(origin, settings.model.prompt, form.extractor.grid**2), np.int32
        )
        super().__init__(settings, vocabulary, form)

    @classmethod
    def _restored(cls, settings: Any, folder: Path) -> "PretrainedCaptionPipeline":
        origin = migration.load_origin(folder)
        return cls(settings, origin.target.vocabulary, InputFormat.load(folder), origin)

    def _new_model(self) -> Generator:
        own = self.settings.model
        self.fine_tuning = FineTuning(self._origin, own, own.dropout)
        return self.fine_tuning.model

    def _save_model(self, folder: Path) -> None:
        assert self.fine_tuning
        self.fine_tuning.origin.save(folder)

    def input_format(self) -> object:
        assert self.fine_tuning
        return self.form, self.fine_tuning.origin.digest, self._prompt.tolist()

    def prepared(self, features: np.ndarray | Regions, count: int = 0, width: int = 0) -> Prepared:
        groups, regions_of = super().prepared(features, count, width)

        def inputs(rows: np.ndarray) -> Any:
            tokens: Any = np.tile(self._prompt, (len(rows), 1))
            # The first region is the summary, which only serves to find copies.
            return Source(tokens >= 0, tokens, regions_of(rows).features[:, 1:])

        return Prepared([group._replace(width=len(self._prompt)) for group in groups], inputs)


class PretrainedCaptionTask(PhotoCaptionTask):
    # It knows the language, and what things look like.
    captions_read, images_read = 40, 24

    def __init__(
        self, settings: CaptioningSettings, past: Past, found: Photographs, origin: Origin
    ) -> None:
        self._origin = origin
        super().__init__(settings, past, found)
        assert self.pipeline.fine_tuning
        self._tuning = self.pipeline.fine_tuning
        self.fingerprint = digest_of([self.fingerprint, self._tuning.origin.digest])

    def _captioner(self, settings: Any, vocabulary: Vocabulary) -> ImageCaptionPipeline:
        return PretrainedCaptionPipeline(settings, vocabulary, self._found.form, self._origin)

    def _subwords(self, settings: Any, texts: Sequence[str], stored: Path | None) -> Tokenizer:
        return self._origin.target

    def _encoded(self, tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
        """As answers in the model's template, which are the same after any question."""
        source = self._origin.source
        return source.pairs([Example("a", list(texts))], tokenizer, source.context)[0].references

    def target_tokens(self) -> np.ndarray:
        return np.flatnonzero(self.word_counts())

    @cached_property
    def word_vectors(self) -> np.ndarray:  # type: ignore[override]
        return self._tuning.token_vectors()
