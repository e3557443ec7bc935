"""Copies of one image, which may have been resized or compressed again."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nwsil.data.images.photographs import read_image

# An encoder puts a resized copy about as far away as another photograph of the same scene. So its
# summaries only name a suspect, and thumbnails decide.
_NEAR = 0.6  # Of the usual distance between two summaries.
_THUMBNAIL, _ALIKE = (16, 16), 4  # Levels of 255, on average.
_AT_ONCE = 2048


def has_copy(paths: Sequence[Path], summaries: np.ndarray, count: int) -> np.ndarray:
    """Whether each of the first `count` images is a copy of one of the others."""
    found = np.zeros(count, bool)
    if count < len(paths):
        places, distances = nearest(summaries[:count], summaries[count:])
        usual = np.sqrt(2 * summaries.var(0).sum())  # The root of the mean square over all pairs.
        for row in np.flatnonzero(distances <= _NEAR * usual).tolist():
            one, other = (_thumbnail(paths[n]) for n in (row, count + places[row]))
            found[row] = np.abs(one - other).mean() < _ALIKE
    return found


def nearest(vectors: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `vectors`, the closest row of `others` and its distance."""
    centre = others.mean(0)  # Far from it, the squares would lose digits.
    others, places = others - centre, np.zeros(len(vectors), int)
    for first in range(0, len(vectors), _AT_ONCE):
        products = (vectors[first : first + _AT_ONCE] - centre) @ others.T
        places[first : first + _AT_ONCE] = ((others**2).sum(1) - 2 * products).argmin(1)
    return places, np.linalg.norm(vectors - centre - others[places], axis=1)


def _thumbnail(path: Path) -> np.ndarray:
    from PIL import Image

    return np.asarray(read_image(path).resize(_THUMBNAIL, Image.Resampling.BOX), float)
