"""One fixed vector per image: tags made from its objects, or the user's own features."""

from collections.abc import Sequence

import numpy as np

from nwsil.data.caption_types import CaptionData, LabelledBox
from nwsil.data.feature_files import read_features
from nwsil.data.files import expand_home
from nwsil.errors import InputError


def image_features(data: CaptionData, path: str = "") -> dict[str, np.ndarray]:
    """float32 `[images, dim]` for each split: the features at `path`, or tags if it is empty."""
    if path:
        return data.by_split(read_features(expand_home(path), data.ids))
    return {name: _tags(split_objects(data, name), data.labels) for name in data.splits}


def split_objects(data: CaptionData, name: str) -> list[list[LabelledBox]]:
    if (objects := data.splits[name].objects) is None:
        raise InputError(
            f"The {name} split of {data.name} has no objects to make tags from. Add them "
            '("objects" in JSON lines, or COCO\'s instances_*.json beside the captions), '
            "or set data.features to your own image features."
        )
    return objects


def _tags(objects: Sequence[Sequence[LabelledBox]], labels: Sequence[str]) -> np.ndarray:
    """Three blocks with a column per label: presence, log(1 + count), and root of the area."""
    columns = {label: column for column, label in enumerate(labels)}
    cells, areas = [], []
    for row, boxes in enumerate(objects):
        for label, (_, _, width, height) in boxes:
            if label in columns:  # a label unseen in training can mean nothing to the model
                cells.append(row * len(labels) + columns[label])
                areas.append(width * height)
    tags = np.zeros((len(objects), 3, len(labels)), np.float32)
    used, inverse, counts = np.unique(np.array(cells, int), return_inverse=True, return_counts=True)
    rows, label_ids = np.divmod(used, len(labels))
    tags[rows, 0, label_ids] = 1
    tags[rows, 1, label_ids] = np.log1p(counts)
    tags[rows, 2, label_ids] = np.sqrt(np.minimum(np.bincount(inverse, areas), 1))
    return tags.reshape(len(objects), -1)
