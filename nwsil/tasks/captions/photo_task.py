"""Captioning from pixels."""

import contextlib
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.arrays import PyTree
from nwsil.data.batches import evenly_spaced
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, logger, messages_kept
from nwsil.evaluation.metrics.captions import caption_statistics
from nwsil.runs import workdir
from nwsil.runs.finished import FinishedRun
from nwsil.runs.manifest import read_manifest
from nwsil.runs.migration import Past
from nwsil.tasks.captions import gaze, photographs
from nwsil.tasks.captions.images import CaptioningSettings, ImageCaptionPipeline
from nwsil.tasks.captions.photographs import Photographs
from nwsil.tasks.captions.task import CaptionTask

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_ENOUGH_IMAGES, _PICTURED = 1000, 24
_LEAST_GAIN = 15  # Of CIDEr.
_OWN_CHOICE = {"model.kind", "model.pretrained", "data.encoder", "data.features"}


def model_for_photographs(config: Any, given: Collection[str]) -> dict[str, str]:
    """The fields that choose SmolVLM for few images, unless the `given` ones choose a model.

    A run that starts from another has that one's model.
    """
    if _OWN_CHOICE & {*given}:
        return {}
    with contextlib.suppress(InputError):  # The run itself refuses such data, and says why.
        if start := workdir.start_of(config.init_from).folder:
            model = read_manifest(start)["config"].get("model", {})
            names = [x for x in model if x.startswith(("pretrained", "prompt", "lora_"))]
            return {f"model.{name}": str(model[name]) for name in names}
        data = config.data
        with messages_kept():  # The run will say them.
            found = photographs.find_photographs(data.dir, data.name, data.images, needed=True)
        if found and found.root and (count := found.training_images) < _ENOUGH_IMAGES:
            logger.info(
                "%d images are too few for a captioner that starts from nothing, so this run "
                "fine-tunes %s. --config.model.kind=top_down would start from nothing.",
                *(count, SMOLVLM),
            )
            return {"model.pretrained": SMOLVLM, "model.lora_rank": "16"}
    return {}


class PhotoCaptionTask(CaptionTask):
    def __init__(self, settings: CaptioningSettings, past: Past, found: Photographs) -> None:
        self._found = found
        of_split = found.regions if settings.model.attends else found.summaries
        super().__init__(
            settings,
            self._captioner,
            found.data,
            {split: of_split(split) for split in found.files},
            settings.data.max_eval_images,
            past.folder,
            found.digests,
        )
        if found.training_images < _ENOUGH_IMAGES and not (
            settings.init_from or settings.pretrained
        ):
            few = (
                "A captioner that starts from nothing learns little from "
                f"{len(found.files['train']):,} images. Give it {_ENOUGH_IMAGES:,} or more, or "
                f"use photo_wsil with config.model.pretrained={SMOLVLM}."
            )
            logger.warning(few)
            self.notice = f"{self.notice} {few}".strip()

    def _captioner(self, settings: Any, vocabulary: Vocabulary) -> ImageCaptionPipeline:
        return ImageCaptionPipeline(settings, vocabulary, self._found.form)

    def pictures(
        self, parameters: PyTree, split: str, tokens: Sequence[np.ndarray]
    ) -> dict[str, Any]:
        rows, found = evenly_spaced(range(len(tokens)), _PICTURED), self._found
        inputs = self.split(split).inputs(np.array(rows))
        words = gaze.gazes(self.pipeline, parameters, inputs, [tokens[row] for row in rows])
        ids, thumbnail = found.data.splits[split].ids, partial(gaze.thumbnail, found.encoder)
        return {
            ids[row]: {"jpeg": thumbnail(found.files[split][row]), "words": own}
            for row, own in zip(rows, words, strict=True)
        }

    def finish(self, folder: Path) -> None:
        """Warns if the captions fit other images about as well as they fit their own."""
        run, words = FinishedRun.read(folder), self.pipeline.tokenisation.words
        outputs = run.outputs(run.phases[-1], "val")
        captions = [[words(one["text"])] for one in outputs]
        references = [list(map(words, one["references"])) for one in outputs]
        half = len(captions) // 2
        own, others = (
            caption_statistics(["CIDEr"], x, references, self._vectors_of)["CIDEr"].mean()
            for x in (captions, captions[half:] + captions[:half])
        )
        if own < others + _LEAST_GAIN:
            logger.warning(
                "The captions hardly follow their images: validation CIDEr is %.0f, and %.0f with "
                "the captions of other images. Check that each caption names the right file, and "
                "add images.",
                *(own, others),
            )
