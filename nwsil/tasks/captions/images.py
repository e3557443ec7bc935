"""Image captioning from fixed features."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from nwsil.data.captions.json_lines import parse_objects
from nwsil.data.captions.load import load_caption_data
from nwsil.data.captions.records import LabelledBox
from nwsil.data.images import extraction, regions
from nwsil.data.images.features import image_features, pooled, tags
from nwsil.data.images.input_format import Extractor, InputFormat
from nwsil.data.images.photographs import find_images, is_image
from nwsil.data.images.regions import Regions, image_regions
from nwsil.data.io.fields import id_field
from nwsil.data.io.files import read_numbered_json_lines
from nwsil.data.io.storage import expand_home
from nwsil.data.loader import loader_captions
from nwsil.data.tfds.readers import read_tfds_captions
from nwsil.errors import InputError
from nwsil.runs.migration import Past, caption_cut
from nwsil.schema import added, bounded, or_plugin
from nwsil.tasks.captions.pipeline import CaptionPipeline
from nwsil.tasks.captions.task import CaptionTask
from nwsil.tasks.models import ModelSettings
from nwsil.training.pipeline import Prepared
from nwsil.training.settings import RunSettings

_OBJECTS = 'An input is a list such as [{"label": "dog", "box": [0.5, 0.5, 0.4, 0.3]}].'


@dataclass(frozen=True)
class DataSettings:
    dir: str = ""
    tfds: str = ""
    loader: str = ""
    features: str = ""
    max_regions: int = bounded(36, at_least=1)
    min_count: int = bounded(5, at_least=1)
    max_eval_images: int = bounded(0, at_least=0)


@dataclass(frozen=True)
class CaptionModelSettings(ModelSettings):
    kind: Literal["tag_lstm", "top_down", "transformer"] = or_plugin("tag_lstm")
    encoder_size: int = added(0, at_least=0)


@dataclass(frozen=True)
class CaptioningSettings(RunSettings):
    task: str = "captioning"
    data: DataSettings = DataSettings()
    model: CaptionModelSettings = CaptionModelSettings()


class ImageCaptionTask(CaptionTask):
    """Describes images, from one vector for each or from their regions."""

    def __init__(self, settings: CaptioningSettings, past: Past) -> None:
        source, stored, cut = settings.data, past.folder, caption_cut(past)
        if source.loader:
            data = loader_captions(source.loader, cut)
        elif source.tfds:
            data = read_tfds_captions(source.tfds, source.dir)
        else:
            data = load_caption_data(source.dir, cut)
        labels = InputFormat.load(stored).labels if stored else ()
        if set(map(str.casefold, labels)) == set(map(str.casefold, data.labels)):
            data = replace(data, labels=labels)  # The first release told "Person" from "person".
        features = (
            image_regions(data, source.features, source.max_regions)
            if settings.model.attends
            else image_features(data, source.features)
        )
        form = InputFormat(data.labels)
        if source.features or data.features:
            train = features["train"]
            width = (train.features if isinstance(train, Regions) else train).shape[1]
            extractor = Extractor.beside(expand_home(source.features)) if source.features else None
            form = InputFormat(data.labels, width, extractor)
        data = replace(data, notice=data.notice if data.is_demo or not source.features else "")
        captioner = partial(ImageCaptionPipeline, form=form)
        super().__init__(settings, captioner, data, features, source.max_eval_images, stored)


class ImageCaptionPipeline(CaptionPipeline):
    """An input is an image's file, its objects, or its features."""

    noun = "image"

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        limit = self.settings.data.max_regions
        for path in (x for x in inputs if isinstance(x, str | os.PathLike)):
            if not expand_home(path).is_file():
                raise InputError(f"There is no image {path}. Check the path.")
        seen = (
            self._look(expand_home(x)) if isinstance(x, str | os.PathLike) else x for x in inputs
        )
        if self.form.width:
            arrays = self._arrays(seen, len(inputs))
            if self.model.attends:
                return self.prepared(regions.mapped(array[:limit] for array in arrays))
            return self.prepared(pooled(arrays, len(inputs)))
        objects = [_objects(one, f"Input {number}") for number, one in enumerate(seen, 1)]
        self._warn_of_new(box.label for boxes in objects for box in boxes)
        if self.model.attends:
            return self.prepared(regions.of_boxes(objects, self.form.labels, limit))
        return self.prepared(tags(objects, self.form.labels))

    def _read(self, path: Path) -> Iterable[tuple[str, Any]]:
        if path.is_dir() or is_image(path):
            return find_images([path]).items()
        if self.form.width:
            raise InputError(f"This run takes images or features, and {path} is neither.")
        lines = ((f"{path}, line {n}", record) for n, record in read_numbered_json_lines(path))
        try:
            return [(id_field(x, "id", where), parse_objects(x, where)) for where, x in lines]
        except InputError as error:
            raise InputError(
                f'{error} This run takes images, or JSON lines of "objects".'
            ) from None

    @cached_property
    def _look(self) -> Callable[[Path], Any]:
        if not self.form.width:
            return extraction.detector()
        if not self.form.extractor:
            raise InputError(
                "This run was trained on features that nwsil did not make, so it cannot make them "
                "for an image. Give it features from the same model."
            )
        return extraction.feature_maker(self.form.extractor)


def _objects(value: Any, where: str) -> list[LabelledBox]:
    if isinstance(value, list):
        value = {"objects": [x._asdict() if isinstance(x, LabelledBox) else x for x in value]}
    try:
        return parse_objects(value, where)
    except InputError as error:
        raise InputError(f"{error} {_OBJECTS}") from None
