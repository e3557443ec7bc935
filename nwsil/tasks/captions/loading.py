"""Which task and pipeline a captioning config means: with pixels or not, pretrained or not."""

from pathlib import Path

from nwsil.data.images.input_format import InputFormat
from nwsil.errors import InputError, logger
from nwsil.runs.migration import Past
from nwsil.tasks.captions import encoders, photographs
from nwsil.tasks.captions.images import CaptioningSettings, ImageCaptionPipeline, ImageCaptionTask
from nwsil.tasks.captions.photo_task import PhotoCaptionTask
from nwsil.tasks.captions.pipeline import CaptionPipeline
from nwsil.tasks.captions.pretrained import (
    PretrainedCaptionPipeline,
    PretrainedCaptionTask,
    captioner_origin,
)
from nwsil.tasks.captions.task import CaptionTask
from nwsil.training.pretrained import check_same_start


def load_captioning(settings: CaptioningSettings, past: Past) -> CaptionTask:
    """From pixels if the config asks for them, or if a new run finds the captions' images."""
    check_same_start(settings.pretrained, past.folder)
    source, form = settings.data, InputFormat.load(past.folder) if past.folder else None
    had_pixels = bool(form and form.has_summary)
    if form and source.wants_pixels and not had_pixels:
        raise InputError(
            f"{past.folder} was not trained on pixels. Set config.data.encoder=none, or start anew."
        )
    origin = captioner_origin(settings.model, past) if settings.pretrained else None
    needed = source.wants_pixels or had_pixels or bool(origin)
    may_look = (needed or not form) and source.encoder != photographs.NONE
    found = None
    if may_look and not source.other_source:
        found = photographs.find_photographs(source.dir, source.name, source.images, needed=needed)
    if not found:
        return ImageCaptionTask(settings, past)
    if form and form.extractor:
        encoder = encoders.stored_encoder(form.extractor)
    elif origin:
        encoder = encoders.PretrainedEncoder(origin.files)
    else:
        encoder = photographs.new_encoder(found, source.encoder, source.max_regions)
    encoded = photographs.encoded(found, encoder)
    if not origin:
        return PhotoCaptionTask(settings, past, encoded)
    logger.info("Model: %s. Prompt: the image, then %r.", origin.files.name, settings.model.prompt)
    return PretrainedCaptionTask(settings, past, encoded, origin)


def restore_captioner(settings: CaptioningSettings, folder: Path) -> CaptionPipeline:
    kind = PretrainedCaptionPipeline if settings.pretrained else ImageCaptionPipeline
    return kind.restore(settings, folder)
