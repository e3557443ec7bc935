"""Image captioning: from photographs, from objects, or from the user's own features."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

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
from nwsil.tasks.captions import encoders, photographs
from nwsil.tasks.captions.pipeline import CaptionPipeline
from nwsil.tasks.captions.task import CaptionTask
from nwsil.tasks.models import ModelSettings
from nwsil.training.pipeline import Prepared
from nwsil.training.pretrained import PretrainedSettings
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
    name: str = added("coco")  # the set's folder under $NWSIL_DATA, when `dir` is empty
    images: str = added("")
    encoder: str = added(photographs.AUTO)
    units: Literal["words", "pieces"] = added("words")

    def __post_init__(self) -> None:
        if self.wants_pixels and (other := self.other_source):
            raise InputError(
                f"{{}}{other} takes the place of the images' files. Leave it out, or set "
                "{}encoder=none and leave {}images out."
            )

    @property
    def other_source(self) -> str:
        """The name of any field that takes the place of the images' files."""
        return next((name for name in ("features", "tfds", "loader") if getattr(self, name)), "")

    @property
    def wants_pixels(self) -> bool:
        return bool(self.images) or self.encoder not in (photographs.AUTO, photographs.NONE)


@dataclass(frozen=True)
class CaptionModelSettings(PretrainedSettings, ModelSettings):
    """A pretrained model's `prompt` is the instruction that follows the image."""

    kind: Literal["tag_lstm", "top_down", "transformer"] = or_plugin("tag_lstm")
    encoder_size: int = added(0, at_least=0)

    def __post_init__(self) -> None:
        PretrainedSettings.__post_init__(self)
        ModelSettings.__post_init__(self)

    @property
    def attends(self) -> bool:
        return bool(self.pretrained) or super().attends


@dataclass(frozen=True)
class CaptioningSettings(RunSettings):
    sizes_itself = True

    task: str = "captioning"
    data: DataSettings = DataSettings()
    model: CaptionModelSettings = CaptionModelSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrained and (self.data.other_source or self.data.encoder != photographs.AUTO):
            raise InputError(
                "A pretrained captioner reads the images' files with its own encoder. Leave "
                f"{{}}data.{self.data.other_source or 'encoder'} out."
            )

    @property
    def pretrained(self) -> PretrainedSettings | None:
        return self.model if self.model.pretrained else None


class ImageCaptionTask(CaptionTask):
    """Describes images without their pixels: from one vector for each, or from their regions."""

    def __init__(self, settings: CaptioningSettings, past: Past) -> None:
        source, stored, cut = settings.data, past.folder, caption_cut(past)
        if source.loader:
            data = loader_captions(source.loader, cut)
        elif source.tfds:
            data = read_tfds_captions(source.tfds, source.dir)
        else:
            data = load_caption_data(source.dir, cut, source.name)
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
        paths = [expand_home(x) for x in inputs if isinstance(x, str | os.PathLike)]
        if lacking := [path for path in paths if not path.is_file()]:
            raise InputError(f"There is no image {lacking[0]}. Check the path.")
        if self.form.has_summary and any(
            np.shape(x) != self._blank().shape
            for x in inputs
            if not isinstance(x, str | os.PathLike)
        ):
            raise InputError("This run reads photographs. Give it the paths of their files.")
        found = self._look(paths) if paths else iter(())
        seen = (next(found) if isinstance(x, str | os.PathLike) else x for x in inputs)
        if self.form.width:
            arrays = self._arrays(seen, len(inputs))
            if self.form.has_summary:
                arrays = (x if self.model.attends else x[:1] for x in arrays)
                limit = len(self._blank())
            if self.model.attends:
                return self.prepared(regions.mapped(array[:limit] for array in arrays))
            return self.prepared(pooled(arrays, len(inputs)))
        objects = [_objects(one, f"Input {number}") for number, one in enumerate(seen, 1)]
        self._warn_of_new(box.label for boxes in objects for box in boxes)
        if self.model.attends:
            return self.prepared(regions.of_boxes(objects, self.form.labels, limit))
        return self.prepared(tags(objects, self.form.labels))

    def example(self) -> Prepared:
        return self.prepare([self._blank()]) if self.form.has_summary else super().example()

    def _blank(self) -> np.ndarray:
        """The features of a photograph, in their shape."""
        assert self.form.extractor
        return np.zeros((1 + self.form.extractor.grid**2, self.form.width))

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
    def _look(self) -> Callable[[Sequence[Path]], Iterator[Any]]:
        if not self.form.width:
            return partial(map, extraction.detector())
        if not self.form.extractor:
            raise InputError(
                "This run was trained on features that nwsil did not make, so it cannot make them "
                "for an image. Give it features from the same model."
            )
        return encoders.feature_maker(self.form.extractor)


def _objects(value: Any, where: str) -> list[LabelledBox]:
    if isinstance(value, list):
        value = {"objects": [x._asdict() if isinstance(x, LabelledBox) else x for x in value]}
    try:
        return parse_objects(value, where)
    except InputError as error:
        raise InputError(f"{error} {_OBJECTS}") from None
