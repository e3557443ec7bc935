"""Captioning from pixels, and the choice between that and captioning without them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.arrays import PyTree
from nwsil.data.batches import evenly_spaced
from nwsil.data.images.input_format import InputFormat
from nwsil.errors import InputError, logger
from nwsil.evaluation.metrics.captions import caption_statistics
from nwsil.runs.finished import FinishedRun
from nwsil.runs.migration import Past
from nwsil.tasks.captions import gaze, photographs
from nwsil.tasks.captions.images import CaptioningSettings, ImageCaptionPipeline, ImageCaptionTask
from nwsil.tasks.captions.photographs import Photographs
from nwsil.tasks.captions.task import CaptionTask

_ENOUGH_IMAGES, _PICTURED = 1000, 24
_LEAST_GAIN = 15  # Of CIDEr.


def load_captioning(settings: CaptioningSettings, past: Past) -> CaptionTask:
    """From pixels if the config asks for them, or if a new run finds the captions' images."""
    source, form = settings.data, InputFormat.load(past.folder) if past.folder else None
    had_pixels = bool(form and form.has_summary)
    if form and source.wants_pixels and not had_pixels:
        raise InputError(
            f"{past.folder} was not trained on pixels. Set config.data.encoder=none, or start anew."
        )
    needed = source.wants_pixels or had_pixels
    may_look = (needed or not form) and source.encoder != photographs.NONE
    if may_look and not source.other_source:
        found = photographs.find_photographs(source.dir, source.name, source.images, needed=needed)
        if found:
            stored = form.extractor if form else None
            encoded = photographs.encoded(found, source.encoder, source.max_regions, stored)
            return PhotoCaptionTask(settings, past, encoded)
    return ImageCaptionTask(settings, past)


class PhotoCaptionTask(CaptionTask):
    def __init__(self, settings: CaptioningSettings, past: Past, found: Photographs) -> None:
        self._found = found
        form = InputFormat((), found.encoder.width, found.encoder.extractor)
        of_split = found.regions if settings.model.attends else found.summaries
        super().__init__(
            settings,
            partial(ImageCaptionPipeline, form=form),
            found.data,
            {split: of_split(split) for split in found.files},
            settings.data.max_eval_images,
            past.folder,
            found.digests,
        )
        if (count := len(found.files["train"])) < _ENOUGH_IMAGES and not settings.init_from:
            few = (
                f"A captioner that starts from nothing learns little from {count:,} images. "
                f"Give it {_ENOUGH_IMAGES:,} or more; or train on a larger set first, and name "
                "that run in config.init_from."
            )
            logger.warning(few)
            self.notice = f"{self.notice} {few}".strip()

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
