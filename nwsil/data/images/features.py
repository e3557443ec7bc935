"""One fixed vector per image: tags made from its objects, or the user's features."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nwsil.data.captions.records import CaptionData, LabelledBox, label_columns
from nwsil.data.images.feature_files import stream_regions
from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError


def image_features(data: CaptionData, path: str = "") -> dict[str, np.ndarray]:
    """float32 `[images, dim]` for each split: the user's features, or else tags."""
    if arrays := user_features(data, path):
        return data.by_split(pooled(arrays, len(data.ids)))
    return {name: tags(split_objects(data, name), data.labels) for name in data.splits}


def user_features(
    data: CaptionData, path: str, noun: str = "image", limit: int = 0
) -> Iterator[np.ndarray] | None:
    """`[parts, dim]` for each of `data.ids`: those at `path`, else the data's own, if any."""
    if path:
        return stream_regions(expand_home(path), data.ids, noun, limit)
    return iter(data.features) if data.features else None


def pooled(arrays: Iterable[np.ndarray], count: int) -> np.ndarray:
    """float32 `[count, dim]`: the mean of each array's rows."""
    features = np.empty((count, 0), np.float32)
    for row, parts in enumerate(arrays):
        if row == 0:
            features = np.empty((count, parts.shape[1]), np.float32)
        features[row] = parts.mean(axis=0, dtype=np.float64)
    return features


def split_objects(data: CaptionData, name: str) -> list[list[LabelledBox]]:
    if (objects := data.splits[name].objects) is None:
        raise InputError(
            f"The {name} split of {data.name} has no objects to make tags from. Add them "
            '("objects" in JSON lines, or COCO\'s instances_*.json beside the captions), '
            "or set data.features to your own image features."
        )
    return objects


def tags(objects: Sequence[Sequence[LabelledBox]], labels: Sequence[str]) -> np.ndarray:
    """Three blocks with a column per label: presence, log(1 + count), and root of the area."""
    column_of = label_columns(labels)
    cells, areas = [], []
    for row, boxes in enumerate(objects):
        for label, (_, _, width, height) in boxes:
            # A label unseen in training can mean nothing to the model.
            if (column := column_of(label)) is not None:
                cells.append(row * len(labels) + column)
                areas.append(width * height)
    blocks = np.zeros((len(objects), 3, len(labels)), np.float32)
    used, inverse, counts = np.unique(np.array(cells, int), return_inverse=True, return_counts=True)
    rows, label_ids = np.divmod(used, len(labels))
    blocks[rows, 0, label_ids] = 1
    blocks[rows, 1, label_ids] = np.log1p(counts)
    blocks[rows, 2, label_ids] = np.sqrt(np.minimum(np.bincount(inverse, areas), 1))
    return blocks.reshape(len(objects), -1)
