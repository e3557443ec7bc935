"""Copies of one image, which may have been resized or compressed again."""

import numpy as np

_NEAR = 0.2  # Of the usual distance between two images.
_AT_ONCE = 2048


def has_copy(summaries: np.ndarray, others: np.ndarray, spread: float) -> np.ndarray:
    """Whether each of the `[images, dim]` is as good as one of `others`.

    `spread` is `usual_distance` of the whole set, so a set of look-alikes needs a closer match.
    """
    centre = others.mean(0) if len(others) else 0  # Far from it, the squares would lose digits.
    others, found = others - centre, np.zeros(len(summaries), bool)
    for first in range(0, len(summaries), _AT_ONCE):
        some = summaries[first : first + _AT_ONCE] - centre
        squares = (some**2).sum(1)[:, None] - 2 * some @ others.T + (others**2).sum(1)
        found[first : first + _AT_ONCE] = (squares <= (_NEAR * spread) ** 2).any(1)
    return found


def usual_distance(summaries: np.ndarray) -> float:
    """The root of the mean square, over all pairs."""
    return float(np.sqrt(2 * summaries.var(0).sum()))
