"""Finds the videos of a run, and reads their captions and frames."""

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nwsil.data.captions.demo import demo_captions
from nwsil.data.captions.layouts import caption_files, read_images
from nwsil.data.captions.records import CaptionData, whole_splits
from nwsil.data.images.features import user_features
from nwsil.data.io.location import data_folder, demo_notice, listing, name_of
from nwsil.data.io.storage import expand_home
from nwsil.data.loader import loader_captions
from nwsil.data.records.splits import Cut, cut_missing
from nwsil.data.videos import charades, msrvtt
from nwsil.data.videos.frames import Action, action_tags
from nwsil.errors import InputError
from nwsil.schema import bounded

_TAGS_NOTICE = (
    "The frames' tags are human annotations, not features of the pixels, "
    "so these scores are not comparable with published ones."
)
_DEMO_NOTICE = "These scores are on the built-in demo set of generated scenes, not on real videos."


@dataclass(frozen=True)
class VideoDataSettings:
    name: str = "charades"
    dir: str = ""
    loader: str = ""
    features: str = ""
    max_frames: int = bounded(16, at_least=1)
    shuffle_features: bool = False
    min_count: int = bounded(5, at_least=1)
    max_eval_videos: int = bounded(0, at_least=0)


def load_videos(
    settings: VideoDataSettings, cut: Cut = cut_missing
) -> tuple[CaptionData, Iterator[np.ndarray]]:
    """The captions, and a float32 `[frames, dim]` array for each of their `ids`."""
    data, actions = _read(settings, cut)
    if frames := user_features(data, settings.features, "video"):
        return dataclasses.replace(data, labels=(), notice=data.notice * data.is_demo), frames
    labels = sorted(
        {one.label for name in data.splits["train"].ids for one in actions.get(name, ())}
    )
    if not labels:
        raise InputError(
            f"The training videos of {data.name} have no timed actions to make frames from. "
            "Set config.data.features to your own features of each video's frames."
        )
    columns = {label: column for column, label in enumerate(labels)}
    tags = (action_tags(actions[name], columns, settings.max_frames) for name in data.ids)
    return dataclasses.replace(data, labels=tuple(labels)), tags


def _read(settings: VideoDataSettings, cut: Cut) -> tuple[CaptionData, dict[str, list[Action]]]:
    if settings.loader:
        return loader_captions(settings.loader, cut, "video"), {}
    if os.path.isfile(path := expand_home(settings.dir)):
        return _tables([path], path, cut), {}
    if not (folder := data_folder(settings.dir, settings.name)):
        return _demo(demo_notice(_DEMO_NOTICE, settings.dir))
    if charades.has_charades(folder):
        splits, actions = charades.read_charades(folder)
    elif msrvtt.annotation_files(folder):
        splits, actions = msrvtt.read_msrvtt(folder), {}
    elif files := caption_files(folder):
        return _tables(files, folder, cut), {}
    else:
        raise InputError(
            f"{folder} holds no video captions (it holds {listing(folder)}). It needs "
            f"{' and '.join(charades.FILES.values())}, MSR-VTT's {msrvtt.PATTERN}, or a table "
            "such as captions.csv, with the columns video_id and caption."
        )
    return CaptionData(name_of(folder), splits, (), is_demo=False, notice=_TAGS_NOTICE), actions


def _tables(files: list[Path], place: Path, cut: Cut) -> CaptionData:
    splits, notice = whole_splits(read_images(files, "video"), str(place), cut, "video")
    return CaptionData(name_of(place), splits, (), is_demo=False, notice="", cut=notice)


def _demo(notice: str) -> tuple[CaptionData, dict[str, list[Action]]]:
    """The demo scenes as a camera pans across them: an object's width is its time in view."""
    data = demo_captions()
    scenes = (boxes for split in data.splits.values() for boxes in split.objects or ())
    actions = {
        name: [Action(label, x - width / 2, x + width / 2) for label, (x, _, width, _) in boxes]
        for name, boxes in zip(data.ids, scenes, strict=True)
    }
    return dataclasses.replace(data, notice=notice), actions
