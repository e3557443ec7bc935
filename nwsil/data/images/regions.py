"""A variable number of regions per image: its labelled boxes, or the user's features."""

import collections
import math
import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.captions.records import CaptionData, LabelledBox, label_columns
from nwsil.data.images.feature_files import mapped_table
from nwsil.data.images.features import split_objects, user_features
from nwsil.data.io.digests import WHOLE_BYTES
from nwsil.data.io.files import cache_dir
from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError

_SAMPLED = 256  # Numbers, which lie on one or two pages of the file.
_WHOLE_IMAGE = (0.5, 0.5, 1.0, 1.0)


class Regions(NamedTuple):
    """`images` lists each image's rows in `labels` (None for the user's) and `features`.

    `unchecked` names a file that was too large to read, whose numbers are checked as they are used.
    """

    images: Ragged
    labels: np.ndarray | None
    features: np.ndarray
    unchecked: str = ""

    def padded(self, images: np.ndarray, count: int) -> tuple:
        """The mask, the labels and the features of `images`, `[..., count]`."""
        rows, mask = self.images.padded(images, count)
        with np.errstate(over="ignore"):
            features = self.features[rows].astype(np.float32, copy=False)
        if self.unchecked and not (finite := np.isfinite(features).all((-1, -2))).all():
            raise InputError(
                f"{self.unchecked} holds NaN or infinity among its regions from number "
                f"{rows[~finite].flat[0]} on, counting from 0. Extract them again."
            )
        return mask, None if self.labels is None else self.labels[rows], features

    def sample(self) -> list[np.ndarray]:
        """For a digest: all the numbers or, of gigabytes, a few from the middle of every image."""
        offsets = self.images.offsets
        rows, columns = self.images.values[offsets[0] : offsets[-1]], slice(None)
        if len(rows) * self.features[0].nbytes > WHOLE_BYTES:
            rows, columns = self.images.values[(offsets[:-1] + offsets[1:]) // 2], slice(_SAMPLED)
        labels = [] if self.labels is None else [self.labels[rows]]
        return [self.images.lengths, self.features[rows, columns].astype(np.float32), *labels]


def image_regions(data: CaptionData, path: str, limit: int) -> dict[str, Regions]:
    """At most `limit` regions for each image of each split."""
    if path and (found := mapped_table(expand_home(path), data.ids)):
        return _by_split(data, of_table(*found, limit)._replace(unchecked=path))
    if arrays := user_features(data, path, limit=limit):
        return spooled(data, (regions[:limit] for regions in arrays))
    return {name: of_boxes(split_objects(data, name), data.labels, limit) for name in data.splits}


def of_table(table: np.ndarray, places: np.ndarray, limit: int | None = None) -> Regions:
    """The first regions of some images of a mapped `[images, regions, dim]`, still unread."""
    _, count, width = table.shape
    rows = places[:, None] * count + np.arange(count)[:limit]
    images = Ragged(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])
    return Regions(images, None, np.asarray(table).reshape(-1, width))


def spooled(data: CaptionData, arrays: Iterable[np.ndarray]) -> dict[str, Regions]:
    """Each split's regions, from a float32 `[regions, dim]` array for each of `data.ids`."""
    return _by_split(data, mapped(arrays))


def _by_split(data: CaptionData, everything: Regions) -> dict[str, Regions]:
    regions, first = {}, 0
    for name, split in data.splits.items():
        offsets = everything.images.offsets[first : first + len(split) + 1]
        regions[name] = everything._replace(images=Ragged(everything.images.values, offsets))
        first += len(split)
    return regions


def of_boxes(
    objects: Sequence[Sequence[LabelledBox]], labels: Sequence[str], limit: int
) -> Regions:
    """Label 0 is the whole image, so that an image without objects has a region too."""
    column_of = label_columns(labels)
    rows, counts = [], []
    for boxes in objects:
        seen: collections.Counter[int] = collections.Counter()
        ranked = []
        for label, box in sorted(boxes, key=lambda one: -one.box[2] * one.box[3]):
            if (column := column_of(label)) is not None:
                seen[column] += 1
                ranked.append((seen[column], column, box))
        # The largest of each label come first, so that a crowd cannot push out the rest.
        ranked.sort(key=lambda entry: entry[0])
        kept = [(column + 1, *box, math.log(seen[column])) for _, column, box in ranked[:limit]]
        rows += kept or [(0, *_WHOLE_IMAGE, 0)]
        counts.append(len(kept) or 1)
    table = np.array(rows, np.float32)
    features = np.column_stack([table[:, 1:], np.sqrt(table[:, 3] * table[:, 4])])
    return Regions(Ragged.ranges(counts), table[:, 0].astype(np.int32), features)


def mapped(arrays: Iterable[np.ndarray]) -> Regions:
    """Checks every image now, into a mapped scratch file: COCO's bottom-up features take 36 GB."""
    counts, width = [], 0
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_dir()) as scratch:
            for regions in arrays:
                scratch.write(regions.tobytes())
                counts.append(len(regions))
                width = regions.shape[1]
            scratch.flush()
            features = np.memmap(scratch, np.float32, "r", shape=(sum(counts), width))
    except OSError as error:
        raise InputError(
            f"Cannot copy the features to {cache_dir()}: {error.strerror}. "
            "Set NWSIL_CACHE to a writable folder with room for them."
        ) from None
    return Regions(Ragged.ranges(counts), None, np.asarray(features))
