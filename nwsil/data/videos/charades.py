"""Charades (Sigurdsson et al., 2016), from its two CSV files."""

import collections
import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from nwsil.data.captions.records import CaptionedImage, CaptionSplit, checked_splits, parse_captions
from nwsil.data.io.fields import parse_id
from nwsil.data.io.location import find_file, listing
from nwsil.data.records.tables import read_table
from nwsil.data.videos.frames import Action
from nwsil.errors import InputError, logger

FILES = {"train": "Charades_v1_train.csv", "test": "Charades_v1_test.csv"}
_COLUMNS = ("id", "subject", "descriptions", "actions", "length")
_VALIDATION_SHARE = 0.08
_ACTION = re.compile(r"(\S+)\s+(-?[\d.]+)\s+(-?[\d.]+)")


class _Video(NamedTuple):
    captioned: CaptionedImage
    subject: str
    actions: list[Action]


def has_charades(folder: Path) -> bool:
    return find_file(folder, *FILES.values()) is not None


def read_charades(folder: Path) -> tuple[dict[str, CaptionSplit], dict[str, list[Action]]]:
    """The splits, and each video's actions. Validation is cut from training by subject."""
    train, test = (_read(folder, name) for name in FILES.values())
    held_out = _validation_subjects(train, folder / FILES["train"])
    videos = {
        "train": [video.captioned for video in train if video.subject not in held_out],
        "val": [video.captioned for video in train if video.subject in held_out],
        "test": [video.captioned for video in test],
    }
    actions = {video.captioned.id: video.actions for video in train + test}
    return checked_splits(videos, str(folder), "video"), actions


def parse_actions(row: Mapping[str, str], where: str) -> list[Action]:
    """The actions of a row with the columns `id`, `actions` and `length`."""
    length = _number(row["length"])
    if not 0 < length < math.inf:
        raise InputError(
            f"{where}: video {row['id']} has no frames, as its length is {row['length']!r}. "
            "Give its length in seconds, or remove it."
        )
    return [_action(text, length, where) for text in row["actions"].split(";") if text.strip()]


def _read(folder: Path, name: str) -> list[_Video]:
    if not (path := find_file(folder, name)):
        raise InputError(f"{folder} has no {name} (it holds {listing(folder)}). Add it.")
    videos, dropped = [], 0
    for line, row in read_table(path, _COLUMNS):
        where = f"{path}, line {line}"
        video_id = parse_id(row["id"], where)
        # The official file has "{}" for 16 videos that nobody described. Their scripts stand in.
        described = row["descriptions"].strip("{}")
        texts = described.split(";") if described else row.get("script")
        captions = parse_captions(texts, video_id, where, "video")
        listed = parse_actions(row, where)
        actions = [action for action in listed if action.start < action.end]
        dropped += len(listed) - len(actions)
        videos.append(
            _Video(CaptionedImage(video_id, captions, None, where), row["subject"], actions)
        )
    if not videos:
        raise InputError(f"{path} lists no video. Copy it again.")
    if dropped:
        logger.info(
            "%s: left out %d action(s) that end before they start, or lie outside their video.",
            path.name,
            dropped,
        )
    return videos


def _action(text: str, length: float, where: str) -> Action:
    match = _ACTION.fullmatch(text.strip())
    start, end = map(_number, match.groups()[1:]) if match else (math.nan, math.nan)
    if not match or math.isnan(start + end):
        raise InputError(
            f"{where}: cannot read the action {text!r}. Write its class, start and end, "
            "as in c092 11.9 21.2."
        )
    return Action(match[1], max(start / length, 0), min(end / length, 1))


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))  # Spreadsheets in many countries write 24,83.
    except ValueError:
        return math.nan


def _validation_subjects(videos: list[_Video], path: Path) -> set[str]:
    """Whole subjects, in the order of their hashes, as many as fit in the validation share."""
    counts = collections.Counter(video.subject for video in videos)
    if len(counts) < 2:
        raise InputError(
            f"{path} has only one subject, and validation takes whole subjects. Add another."
        )
    chosen, room = set(), _VALIDATION_SHARE * len(videos)
    for subject in sorted(counts, key=lambda name: hashlib.sha256(name.encode()).digest()):
        if counts[subject] <= room:
            chosen.add(subject)
            room -= counts[subject]
    return chosen or {min(sorted(counts), key=counts.__getitem__)}
