"""COCO's official annotation files."""

import hashlib
import math
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nwsil.data.captions.records import (
    CaptionedImage,
    CaptionSplit,
    LabelledBox,
    checked_splits,
    parse_captions,
    parse_label,
)
from nwsil.data.io import location
from nwsil.data.io.fields import field, id_field, list_field
from nwsil.data.io.files import read_json
from nwsil.data.io.location import SPLITS
from nwsil.errors import InputError, logger

KARPATHY_FILE = "dataset_coco.json"
_YEARS = ("2017", "2014")  # the same images, split differently; the first one present is used
_HELD_OUT_LIMIT = 5000


def find_file(folder: Path, name: str) -> Path | None:
    """`name`, plain or gzipped, in `folder` or in its `annotations` folder."""
    return location.find_file(folder, name, f"annotations/{name}")


def official_year(folder: Path) -> str | None:
    """The release with the most caption files in `folder`, or None if it has none."""
    present = {
        year: sum(bool(find_file(folder, f"captions_{p}{year}.json")) for p in ("train", "val"))
        for year in _YEARS
    }
    return max(present, key=present.__getitem__) if any(present.values()) else None


def read_official(folder: Path, year: str) -> dict[str, CaptionSplit]:
    return checked_splits(official_images(folder, year), str(folder))


def official_images(folder: Path, year: str) -> dict[str, list[CaptionedImage]]:
    """COCO publishes no test captions, so val and test are both cut from its validation file.

    In order of the SHA-256 of their ids, the first half of its images are val and the second half
    test, up to 5,000 each. Any beyond that are trained on.
    """
    paths = []
    for part in ("train", "val"):
        name = f"captions_{part}{year}.json"
        if (path := find_file(folder, name)) is None:
            raise InputError(f"{folder} has no {name}. Add it from annotations_trainval{year}.zip.")
        paths.append(path)
    train, held_out = map(_read_captions, paths)
    held_out.sort(key=lambda image: hashlib.sha256(ascii(image.id)[1:-1].encode()).digest())
    middle = min(len(held_out) // 2, _HELD_OUT_LIMIT)
    end = middle + _HELD_OUT_LIMIT
    parts = train + held_out[end:], held_out[:middle], held_out[middle:end]
    images = dict(zip(SPLITS, parts, strict=True))
    return _with_objects(images, folder, [year])


def with_instances(
    images: dict[str, list[CaptionedImage]], folder: Path
) -> dict[str, list[CaptionedImage]]:
    return _with_objects(images, folder, _YEARS)


def _read_captions(path: Path) -> list[CaptionedImage]:
    content, where = read_json(path), str(path)
    ids = [id_field(entry, "id", at) for entry, at in _entries(content, "images", where)]
    texts: dict[str, list[Any]] = {image_id: [] for image_id in ids}
    for annotation, at in _entries(content, "annotations", where):
        texts[_image_of(annotation, texts, at)].append(field(annotation, "caption", at))
    return [CaptionedImage(i, parse_captions(texts[i], i, where), None, where) for i in ids]


def _with_objects(
    images: dict[str, list[CaptionedImage]], folder: Path, years: Iterable[str]
) -> dict[str, list[CaptionedImage]]:
    """Adds the objects of `instances_*.json`, if those files cover every image."""
    objects: dict[str, list[LabelledBox]] = {}
    missing = [image.id for split in images.values() for image in split]
    for name in (f"instances_{part}{year}.json" for year in years for part in ("train", "val")):
        if missing and (path := find_file(folder, name)):
            objects |= _read_instances(path)
            missing = [image_id for image_id in missing if image_id not in objects]
    if not missing:
        return {
            name: [image._replace(objects=objects[image.id]) for image in split]
            for name, split in images.items()
        }
    if objects:  # not an error: a run on the user's features needs no objects
        logger.warning(
            "The instances_*.json files in %s lack %d images, such as %s, so no objects are "
            "used. Tags need both the train and the val file.",
            folder,
            len(missing),
            missing[0],
        )
    return images


def _read_instances(path: Path) -> dict[str, list[LabelledBox]]:
    content, where = read_json(path, object_hook=_without_bulk), str(path)
    names: dict[str, str] = {}
    for entry, at in _entries(content, "categories", where):
        category, name = id_field(entry, "id", at), parse_label(field(entry, "name", at), at)
        if names.setdefault(category, name) != name:
            raise InputError(
                f"{at}: category {category} is both {names[category]!r} and {name!r}. "
                "Give each its own id."
            )
    sizes = {
        id_field(entry, "id", at): (field(entry, "width", at), field(entry, "height", at))
        for entry, at in _entries(content, "images", where)
    }
    objects: dict[str, list[LabelledBox]] = {image_id: [] for image_id in sizes}
    for annotation, at in _entries(content, "annotations", where):
        image_id = _image_of(annotation, sizes, at)
        about = f"{at}, image {image_id}"
        category = id_field(annotation, "category_id", about)
        if category not in names:
            raise InputError(f'{about}: category {category} is not in "categories". Add it there.')
        box = _as_fractions(field(annotation, "bbox", about), sizes[image_id], about)
        objects[image_id].append(LabelledBox(names[category], box))
    return objects


def _entries(content: Any, name: str, where: str) -> Iterator[tuple[Any, str]]:
    """The entries of a list with their places: these files are one line, hundreds of MB long."""
    for index, entry in enumerate(list_field(content, name, where)):
        yield entry, f"{where}, {name}[{index}]"


def _image_of(annotation: Any, images: dict[str, Any], where: str) -> str:
    image_id = id_field(annotation, "image_id", where)
    if image_id not in images:
        raise InputError(
            f'{where}: an annotation names image {image_id}, which is not in "images". '
            "Add the image or remove its annotations."
        )
    return image_id


def _as_fractions(bbox: Any, size: Any, where: str) -> tuple[float, float, float, float]:
    try:
        (left, top, width, height), (across, down) = bbox, size
        x, y = (left + width / 2) / across, (top + height / 2) / down
        if math.isfinite(x + y) and min(width, height, across, down) >= 0:
            return round(x, 5), round(y, 5), round(width / across, 5), round(height / down, 5)
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise InputError(
        f"{where}: cannot place the bbox {reprlib.repr(bbox)} in an image of size "
        f"{reprlib.repr(size)}. Write [left, top, width, height] and the size as numbers of pixels."
    )


def _without_bulk(record: dict[str, Any]) -> dict[str, Any]:
    # Outlines are most of an instances file: kept as Python floats, they would take gigabytes.
    for name in ("segmentation", "area", "iscrowd"):
        record.pop(name, None)
    return record
