"""A video as a few rows of features, one for each span of its time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_WAVES = np.pi * np.arange(1, 5)


class Action(NamedTuple):
    """`start` and `end` are fractions of the video's length."""

    label: str
    start: float
    end: float


def action_tags(actions: Sequence[Action], columns: Mapping[str, int], spans: int) -> np.ndarray:
    """`[spans, labels]`, 1 where an action touches a span, so that no short action is lost.

    >>> action_tags([Action("sit", 0.3, 0.6)], {"sit": 0}, 4).ravel().tolist()
    [0.0, 1.0, 1.0, 0.0]
    """
    tags = np.zeros((spans, len(columns)), np.float32)
    for label, start, end in actions:
        if label in columns:  # A label unseen in training can mean nothing to the model.
            tags[int(start * spans) : int(np.ceil(end * spans)), columns[label]] = 1
    return tags


def at_most(frames: np.ndarray, spans: int) -> np.ndarray:
    """Averages neighbouring frames, so that `spans` rows cover the whole of a long video.

    >>> at_most(np.float32([[0], [2], [4], [6]]), 2).tolist()
    [[1.0], [5.0]]
    """
    if len(frames) <= spans:
        return frames
    return np.stack([part.mean(0) for part in np.array_split(frames, spans)])


def with_times(frames: np.ndarray) -> np.ndarray:
    """Adds columns that say when each frame is: attention itself sees no order."""
    times = (np.arange(len(frames)) + 0.5) / len(frames)
    return np.hstack([frames, np.cos(times[:, None] * _WAVES)], dtype=np.float32)
