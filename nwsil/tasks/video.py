"""Video captioning from fixed features of the frames."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.images.features import pooled
from nwsil.data.images.input_format import InputFormat
from nwsil.data.images.regions import Regions, spooled
from nwsil.data.videos.frames import at_most, with_times
from nwsil.data.videos.load import VideoDataSettings, load_videos
from nwsil.limits import WORDS
from nwsil.schema import bounded, or_own
from nwsil.tasks.describing import Described, Describing
from nwsil.tasks.models import ModelSettings
from nwsil.training.phases import WITH_REFERENCES
from nwsil.training.settings import RunSettings

_SHUFFLED_NOTICE = "This is a control: each video has the features of another."


@dataclass(frozen=True)
class VideoModelSettings(ModelSettings):
    kind: Literal["mean_pool", "attention", "transformer"] = or_own("mean_pool")


@dataclass(frozen=True)
class VideoSettings(RunSettings):
    objectives = WITH_REFERENCES

    task: str = "video"
    max_length: int = bounded(30, at_least=2, at_most=WORDS)
    data: VideoDataSettings = VideoDataSettings()
    model: VideoModelSettings = VideoModelSettings()


class VideoCaptioning(Describing):
    """Describes videos, from the mean of their frames or by attending over them."""

    def __init__(self, settings: VideoSettings, stored: Path | None = None) -> None:
        source = settings.data
        data, videos = load_videos(source)
        features: Mapping[str, np.ndarray | Regions]
        first = next(videos)
        form = InputFormat(data.labels, 0 if data.labels else first.shape[1])
        videos = itertools.chain([first], videos)
        if settings.model.attends:
            features = spooled(data, (with_times(at_most(v, source.max_frames)) for v in videos))
        else:
            features = data.by_split(pooled(videos, len(data.ids)))
        notice = data.notice
        if source.shuffle_features:
            rng = np.random.default_rng(settings.seed)
            features = {name: _shuffled(one, rng) for name, one in features.items()}
            notice = f"{_SHUFFLED_NOTICE} {notice}"
        limits = source.min_count, source.max_eval_videos
        super().__init__(
            settings, settings.model, Described(data, features, form, notice, *limits, "video")
        )


def _shuffled(features: np.ndarray | Regions, rng: np.random.Generator) -> np.ndarray | Regions:
    if not isinstance(features, Regions):
        return features[_derangement(len(features), rng)]
    values, offsets = features.images
    order = _derangement(len(offsets) - 1, rng)
    lists = [values[offsets[video] : offsets[video + 1]].tolist() for video in order]
    return features._replace(images=Ragged.of(lists))


def _derangement(count: int, rng: np.random.Generator) -> np.ndarray:
    """One random cycle through all videos, so that none keeps its own features."""
    cycle = rng.permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)]
