"""Restored runs that describe images or videos."""

import logging
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.data.captions.json_lines import parse_objects
from nwsil.data.captions.records import LabelledBox, id_field
from nwsil.data.images import extraction, regions
from nwsil.data.images.feature_files import bare_id, checked_regions, feature_ids, stream_regions
from nwsil.data.images.features import pooled, tags
from nwsil.data.images.input_format import InputFormat
from nwsil.data.images.photographs import find_images, is_image
from nwsil.data.io.files import STANDARD_INPUT, read_numbered_json_lines, read_table
from nwsil.data.io.storage import expand_home
from nwsil.data.outputs.alignment import examples
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.videos import charades
from nwsil.data.videos.frames import Action, action_tags, at_most, with_times
from nwsil.errors import InputError
from nwsil.inference.restored import Prepared, Restored
from nwsil.models.source import Source
from nwsil.tasks.captioning import CaptioningSettings
from nwsil.tasks.video import VideoSettings
from nwsil.training.task import Group

_OBJECTS = 'An input is a list such as [{"label": "dog", "box": [0.5, 0.5, 0.4, 0.3]}].'


class _Describer(Restored):
    noun: str

    def __init__(self, settings: CaptioningSettings | VideoSettings, folder: Path) -> None:
        self.vocabulary = Vocabulary.load(folder / "vocabulary.json")
        self.form, self._max_length = InputFormat.load(folder), settings.max_length
        self.model = settings.model.build(
            vocabulary_size=len(self.vocabulary), source_tokens=len(self.form.labels) + 1
        )

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        found: dict[str, Any] = {}
        for path in paths:
            if path is not STANDARD_INPUT and not path.exists():
                raise InputError(f"{path} does not exist. Check the path.")
            for name, value in self._features(path) if _has_arrays(path) else self._read(path):
                if found.setdefault(name, value) is not value:
                    raise InputError(f"{path} repeats the id {name}. Give each {self.noun} once.")
        return list(found), list(found.values())

    def example(self) -> Any:
        return np.zeros(self.form.width) if self.form.width else []

    def reads_like(self) -> object:
        return self.form

    def _read(self, path: Path) -> Iterable[tuple[str, Any]]:
        raise NotImplementedError

    def _features(self, path: Path) -> Iterable[tuple[str, Any]]:
        if not self.form.width:
            raise InputError(f"{path} has features, but this run was trained on tags.")
        names = feature_ids(path)
        return zip(map(bare_id, names), stream_regions(path, names, self.noun), strict=True)

    def _arrays(self, inputs: Iterable[Any], count: int) -> Iterator[np.ndarray]:
        names = [str(number) for number in range(1, count + 1)]
        for array in checked_regions(((one, "The inputs") for one in inputs), names, self.noun):
            if array.shape[1] != self.form.width:
                raise InputError(
                    f"These features have width {array.shape[1]}, but the run was trained on "
                    f"{self.form.width}. Extract them with the same model."
                )
            yield array

    def _prepared(self, parts: np.ndarray | regions.Regions) -> Prepared:
        if not isinstance(parts, regions.Regions):
            return Prepared([Group(np.arange(len(parts)), self._max_length)], parts.__getitem__)
        lengths = parts.images.lengths
        groups = [Group(np.arange(len(lengths)), self._max_length)]
        return Prepared(groups, lambda rows: Source(*parts.padded(rows, lengths.max())))

    def _warn_of_new(self, labels: Iterable[str]) -> None:
        if new := sorted(set(labels) - set(self.form.labels)):
            logging.getLogger("nwsil").warning(
                "The run has never seen, and so ignores, %s.",
                examples(new, "label"),
            )


class Captioner(_Describer):
    """An input is an image's file, its objects, or its features."""

    noun = "image"

    def __init__(self, settings: CaptioningSettings, folder: Path) -> None:
        super().__init__(settings, folder)
        self._limit = settings.data.max_regions

    def prepare(self, inputs: Sequence[Any], style: int) -> Prepared:
        for path in (x for x in inputs if isinstance(x, str | os.PathLike)):
            if not expand_home(path).is_file():
                raise InputError(f"There is no image {path}. Check the path.")
        seen = (
            self._look(expand_home(x)) if isinstance(x, str | os.PathLike) else x for x in inputs
        )
        if self.form.width:
            arrays = self._arrays(seen, len(inputs))
            if self.model.attends:
                return self._prepared(regions.mapped(array[: self._limit] for array in arrays))
            return self._prepared(pooled(arrays, len(inputs)))
        objects = [_objects(one, f"Input {number}") for number, one in enumerate(seen, 1)]
        self._warn_of_new(box.label for boxes in objects for box in boxes)
        if self.model.attends:
            return self._prepared(regions.of_boxes(objects, self.form.labels, self._limit))
        return self._prepared(tags(objects, self.form.labels))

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


class VideoCaptioner(_Describer):
    """An input is the features of a video's frames, or its `(label, start, end)` actions."""

    noun = "video"

    def __init__(self, settings: VideoSettings, folder: Path) -> None:
        super().__init__(settings, folder)
        self._spans = settings.data.max_frames

    def prepare(self, inputs: Sequence[Any], style: int) -> Prepared:
        if self.form.width:
            videos = self._arrays(inputs, len(inputs))
        else:
            actions = [_actions(one, f"Input {number}") for number, one in enumerate(inputs, 1)]
            self._warn_of_new(action.label for own in actions for action in own)
            columns = {label: column for column, label in enumerate(self.form.labels)}
            videos = (action_tags(own, columns, self._spans) for own in actions)
        if self.model.attends:
            return self._prepared(
                regions.mapped(with_times(at_most(v, self._spans)) for v in videos)
            )
        return self._prepared(pooled(videos, len(inputs)))

    def _read(self, path: Path) -> Iterable[tuple[str, Any]]:
        if self.form.width:
            raise InputError(f"This run takes features of frames, and {path} has none.")
        return [
            (row["id"], charades.parse_actions(row, f"{path}, line {line}"))
            for line, row in read_table(path, ("id", "actions", "length"))
        ]


def _has_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") or (path.is_dir() and any(path.glob("*.np[yz]")))


def _objects(value: Any, where: str) -> list[LabelledBox]:
    if isinstance(value, list):
        value = {"objects": [x._asdict() if isinstance(x, LabelledBox) else x for x in value]}
    try:
        return parse_objects(value, where)
    except InputError as error:
        raise InputError(f"{error} {_OBJECTS}") from None


def _actions(value: Any, where: str) -> list[Action]:
    try:
        actions = [Action(str(label), float(start), float(end)) for label, start, end in value]
        if all(start >= 0 and end <= 1 for _, start, end in actions):
            return [action for action in actions if action.start < action.end]
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{where} is {reprlib.repr(value)}. Give a list of (label, start, end), with the times as "
        "fractions of the video."
    )
