"""Video captioning from fixed features of the frames."""

import itertools
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.images import regions
from nwsil.data.images.features import pooled
from nwsil.data.images.input_format import InputFormat
from nwsil.data.images.regions import Regions, spooled
from nwsil.data.records.tables import read_table
from nwsil.data.videos import charades
from nwsil.data.videos.frames import Action, action_tags, at_most, with_times
from nwsil.data.videos.load import VideoDataSettings, load_videos
from nwsil.errors import InputError
from nwsil.runs.migration import Past, caption_cut
from nwsil.schema import or_plugin
from nwsil.tasks.captions.pipeline import CaptionPipeline
from nwsil.tasks.captions.task import CaptionTask
from nwsil.tasks.models import ModelSettings
from nwsil.training.pipeline import Prepared
from nwsil.training.settings import RunSettings

_SHUFFLED_NOTICE = "This is a control: each video has the features of another."


@dataclass(frozen=True)
class VideoModelSettings(ModelSettings):
    kind: Literal["mean_pool", "attention", "transformer"] = or_plugin("mean_pool")


@dataclass(frozen=True)
class VideoSettings(RunSettings):
    task: str = "video"
    data: VideoDataSettings = VideoDataSettings()
    model: VideoModelSettings = VideoModelSettings()


class VideoCaptionTask(CaptionTask):
    """Describes videos, from the mean of their frames or by attending over them."""

    def __init__(self, settings: VideoSettings, past: Past) -> None:
        source = settings.data
        data, videos = load_videos(source, caption_cut(past))
        features: Mapping[str, np.ndarray | Regions]
        first = next(videos)
        form = InputFormat(data.labels, 0 if data.labels else first.shape[1])
        videos = itertools.chain([first], videos)
        if settings.model.attends:
            features = spooled(data, (with_times(at_most(v, source.max_frames)) for v in videos))
        else:
            features = data.by_split(pooled(videos, len(data.ids)))
        if source.shuffle_features:
            rng = np.random.default_rng(settings.seed)
            features = {name: _shuffled(one, rng) for name, one in features.items()}
            data = replace(data, notice=f"{_SHUFFLED_NOTICE} {data.notice}".strip())
        captioner = partial(VideoCaptionPipeline, form=form)
        super().__init__(settings, captioner, data, features, source.max_eval_videos, past.folder)


class VideoCaptionPipeline(CaptionPipeline):
    """An input is the features of a video's frames, or its `(label, start, end)` actions."""

    noun = "video"

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        spans = self.settings.data.max_frames
        if self.form.width:
            videos = self._arrays(inputs, len(inputs))
        else:
            actions = [_actions(one, f"Input {number}") for number, one in enumerate(inputs, 1)]
            self._warn_of_new(action.label for video in actions for action in video)
            columns = {label: column for column, label in enumerate(self.form.labels)}
            videos = (action_tags(video, columns, spans) for video in actions)
        if self.model.attends:
            return self.prepared(regions.mapped(with_times(at_most(v, spans)) for v in videos))
        return self.prepared(pooled(videos, len(inputs)))

    def _read(self, path: Path) -> Iterable[tuple[str, Any]]:
        if self.form.width:
            raise InputError(f"This run takes features of frames, and {path} has none.")
        return [
            (row["id"], charades.parse_actions(row, f"{path}, line {line}"))
            for line, row in read_table(path, ("id", "actions", "length"))
        ]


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


def _shuffled(features: np.ndarray | Regions, rng: np.random.Generator) -> np.ndarray | Regions:
    if not isinstance(features, Regions):
        return features[_derangement(len(features), rng)]
    values, offsets = features.images
    order = _derangement(len(offsets) - 1, rng)
    lists = [values[offsets[video] : offsets[video + 1]].tolist() for video in order]
    return features._replace(images=Ragged.of(lists))


def _derangement(count: int, rng: np.random.Generator) -> np.ndarray:
    """One random cycle through all videos, so that none keeps its features."""
    cycle = rng.permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)]
