"""Text and `coco_captions` from TensorFlow Datasets, which is imported on first use."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.data.captions.records import (
    CaptionData,
    CaptionedImage,
    LabelledBox,
    annotated_data,
    checked_splits,
    parse_captions,
)
from nwsil.data.io.location import SPLIT_NAMES
from nwsil.data.pairs.corpus import Corpus, Pair
from nwsil.data.pairs.parallel_text import stamp_files
from nwsil.data.records.reading import Record, Records
from nwsil.data.tfds.builders import open_dataset
from nwsil.errors import InputError

_CAPTION_SPLITS = {"train": ("train", "restval"), "val": ("val",), "test": ("test",)}
_CAPTION_FIELDS = ("image/id", "captions", "objects")


def read_tfds_translation(name: str, data_dir: str, source: str, target: str) -> Corpus:
    """A set whose features are a `Translation` or a `TranslationVariableLanguages`."""
    builder = open_dataset(name, data_dir)
    prefix, variable = _translation_layout(builder.info.features, name, source, target)
    splits = _translation_splits(builder.info.splits, name)

    def pairs(split: str) -> Iterator[Pair]:
        keys = ("language", "translation") if variable else (source, target)
        for number, record in enumerate(_records(builder, splits[split], 4096)):
            where = f"{name}, split {splits[split]}, example {number}"
            first, second = (_texts(record, prefix + key, where) for key in keys)
            if not variable:
                yield first[0], second[0]
            elif source in first and target in first:
                yield second[first.index(source)], second[first.index(target)]

    files = stamp_files([Path(builder.data_dir) / "dataset_info.json"])
    missing = [split for split in SPLIT_NAMES if split not in splits]
    return Corpus.of_pairs(name, pairs, f"{files} {source} {target}", missing)


def read_tfds_records(name: str, data_dir: str, named: Mapping[str, str]) -> dict[str, Records]:
    """The records of each split that the set has, with nested features as `outer/inner`."""
    builder = open_dataset(name, data_dir)
    present = list(builder.info.splits)
    for split, other in named.items():
        if other not in present:
            raise InputError(
                f"config.data.{split} is {other!r}, but {name} has {', '.join(present)}."
            )
    free = [one for one in present if one not in named.values()]
    parts = {x: one for x, names in SPLIT_NAMES.items() for one in names if one in free} | dict(
        named
    )

    def value(feature: Any) -> Any:
        values = list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
        return values[0] if len(values) == 1 else values

    def records(part: str) -> Iterator[Record]:
        for number, record in enumerate(_records(builder, part, 4096)):
            fields = {key: value(record[key]) for key in sorted(record)}
            yield Record(f"{name}, split {part}, example {number}", fields)

    return {x: Records(f"{name}, split {part}", list(records(part))) for x, part in parts.items()}


def read_tfds_captions(name: str, data_dir: str) -> CaptionData:
    """A set laid out as `coco_captions` is. Its "restval" split is trained on."""
    builder = open_dataset(name, data_dir)
    features, present = builder.info.features, builder.info.splits
    missing = [key for key in _CAPTION_FIELDS if key not in _fields(features)]
    missing += [split for split in _CAPTION_SPLITS if split not in present]
    if missing:
        raise InputError(
            f"The TFDS set {name} lacks {', '.join(missing)}, so it is not laid out as "
            "coco_captions is. Correct data.tfds."
        )
    names = features["objects"]["label"].names
    images = {
        split: [
            _captioned_image(record, names, f"{name}, split {part}")
            for part in parts
            if part in present
            for record in _records(builder, part, 256)  # fewer at a time: each holds its JPEG
        ]
        for split, parts in _CAPTION_SPLITS.items()
    }
    return annotated_data(name, checked_splits(images, f"The TFDS set {name}"))


def _records(builder: Any, split: str, chunk: int) -> Iterator[Any]:
    """Each example as a map of flat names to lists of values. Images are never decoded."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        source = builder.as_data_source(
            split,
            deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES,
            file_format="array_record",
        )
        for start in range(0, count := len(source), chunk):
            for record in source.__getitems__(list(range(start, min(start + chunk, count)))):
                yield tf_example_pb2.Example.FromString(record).features.feature
    except (OSError, RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            f"Cannot read the {split} split in {builder.data_dir} ({error}). "
            "Delete that folder to prepare the set again."
        ) from None


def _texts(record: Any, key: str, where: str) -> list[str]:
    try:
        return [value.decode() for value in record[key].bytes_list.value]
    except UnicodeDecodeError as error:
        raise InputError(
            f"{where}: {key} has bytes that are not UTF-8 text, in {error.object[:80]!r}. "
            "Correct the set, or give its sound examples through data.loader."
        ) from None


def _fields(feature: Any) -> list[str]:
    return list(feature.keys()) if hasattr(feature, "keys") else []


def _translation_layout(features: Any, name: str, source: str, target: str) -> tuple[str, bool]:
    """The prefix of the translation's fields, and whether its languages vary by example."""
    import tensorflow_datasets as tfds

    nested = {f"{key}/": features[key] for key in _fields(features)}
    offered = _fields(features)
    for prefix, feature in {"": features, **nested}.items():
        variable = isinstance(feature, tfds.features.TranslationVariableLanguages)
        if variable or isinstance(feature, tfds.features.Translation):
            offered = feature.languages or [source, target]
            if source in offered and target in offered:
                return prefix, variable
    if all(isinstance(nested.get(f"{code}/"), tfds.features.Text) for code in (source, target)):
        return "", False
    raise InputError(
        f"The TFDS set {name} has no translations from {source} to {target}: it offers "
        f"{', '.join(sorted(offered))}. Correct data.tfds, data.source or data.target."
    )


def _translation_splits(present: Any, name: str) -> dict[str, str]:
    """What TFDS calls each of the splits that the set has."""
    splits = {
        split: found[0]
        for split, names in SPLIT_NAMES.items()
        if (found := [one for one in names if one in present])
    }
    if "train" not in splits:
        raise InputError(
            f"The TFDS set {name} has no train split, only {', '.join(present)}. "
            "Name another in data.tfds."
        )
    return splits


def _captioned_image(record: Any, names: list[str], where: str) -> CaptionedImage:
    image_id = str(record["image/id"].int64_list.value[0])
    corners = np.reshape(record["objects/bbox"].float_list.value, (-1, 4)).tolist()
    objects = []
    for label, (top, left, bottom, right) in zip(
        record["objects/label"].int64_list.value, corners, strict=True
    ):
        box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        x, y, width, height = (round(value, 5) for value in box)
        objects.append(LabelledBox(names[label], (x, y, width, height)))
    texts = _texts(record, "captions/text", f"{where}, image {image_id}")
    return CaptionedImage(image_id, parse_captions(texts, image_id, where), objects, where)
