"""What every caption reader returns, and the checks that all of them share."""

import dataclasses
import functools
import re
import reprlib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nwsil.data.io.location import SPLITS, name_of
from nwsil.data.records.splits import Cut
from nwsil.errors import InputError
from nwsil.limits import check_references, check_words

_TAGS_NOTICE = (
    "The image tags are human annotations, not a tagger's output, "
    "so these scores are not comparable with published ones."
)
_WORD_CHARACTER = re.compile(r"[^\W_]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff]")


class LabelledBox(NamedTuple):
    label: str
    box: tuple[float, float, float, float]  # centre x, centre y, width, height: image fractions


class CaptionedImage(NamedTuple):
    id: str
    captions: list[str]
    objects: list[LabelledBox] | None
    source: str  # the file, and line if any, for messages
    file: str = ""  # the image's own, if the captions name it apart from its id


@dataclasses.dataclass(frozen=True, repr=False)
class CaptionSplit:
    """Parallel lists with one entry per image. Captions are raw, and at least one per image."""

    ids: list[str]
    captions: list[list[str]]
    objects: list[list[LabelledBox]] | None

    def __len__(self) -> int:
        return len(self.ids)


@dataclasses.dataclass(frozen=True)
class CaptionData:
    name: str
    splits: dict[str, CaptionSplit]  # "train", "val" and "test"
    labels: tuple[str, ...]  # the object labels of the training split, sorted
    is_demo: bool
    notice: str  # a sentence to print beside any score, or ""
    features: Sequence[np.ndarray] = ()  # `[parts, dim]` for each of `ids`, if the data has its own
    cut: str = ""  # a sentence about the splits that were cut from training

    @property
    def ids(self) -> list[str]:
        """Of all splits, one after the other."""
        return [name for split in self.splits.values() for name in split.ids]

    def by_split(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Cuts an array with a row for each of `ids`."""
        ends = np.cumsum([len(split) for split in self.splits.values()])
        return dict(zip(self.splits, np.split(rows, ends[:-1]), strict=True))


def checked_splits(
    images: Mapping[str, Sequence[CaptionedImage]], source: str, noun: str = "image"
) -> dict[str, CaptionSplit]:
    """Turns a reader's images into splits; refuses empty splits and images that occur twice."""
    seen: dict[str, tuple[str, str]] = {}
    for split in SPLITS:
        if not images[split]:
            raise InputError(
                f"{source} has no {noun}s in its {split} split. "
                "Give each of train, val and test at least one."
            )
        for image in images[split]:
            if image.id in seen:
                other_split, other_source = seen[image.id]
                problem = (
                    f"occurs twice in {split} (first in {other_source}). "
                    f"List each {noun} once, with all its captions."
                    if other_split == split
                    else f"is in both {other_split} ({other_source}) and {split}. "
                    f"Keep it in one split, or scores would count {noun}s seen before."
                )
                raise InputError(f"{image.source}: {noun} {image.id} {problem}")
            seen[image.id] = split, image.source
    has_objects = any(image.objects for image in images["train"])
    return {split: _split(images[split], has_objects) for split in SPLITS}


def whole_splits(
    images: Mapping[str, Sequence[CaptionedImage]], source: str, cut: Cut, noun: str = "image"
) -> tuple[dict[str, CaptionSplit], str]:
    """As `checked_splits`, with those that are missing cut from training; and a notice of that."""
    found, notice = cut(images, lambda image: image.id, source) if images["train"] else (images, "")
    return checked_splits(found, source, noun), notice.replace(source, name_of(Path(source)))


def training_labels(splits: Mapping[str, CaptionSplit]) -> tuple[str, ...]:
    """Of labels that differ in case alone, one spelling stands for all."""
    spellings = sorted({box.label for boxes in splits["train"].objects or () for box in boxes})
    return tuple(sorted({label.casefold(): label for label in spellings}.values()))


def label_columns(labels: Sequence[str]) -> Callable[[str], int | None]:
    """A label's place among `labels`, in any case. A run of the first release may have two."""
    exact = {label: column for column, label in enumerate(labels)}
    folded = {label.casefold(): column for label, column in exact.items()}
    return lambda label: exact[label] if label in exact else folded.get(label.casefold())


def annotated_data(name: str, splits: dict[str, CaptionSplit], notice: str = "") -> CaptionData:
    """A real set, whose objects, if it has any, were marked by people."""
    labels = training_labels(splits)
    return CaptionData(name, splits, labels, False, _TAGS_NOTICE if labels else "", cut=notice)


def parse_label(value: Any, where: str) -> str:
    """An object's label, in one spelling, because each spelling would get tags of its own."""
    label = str(value) if type(value) is int else value
    if not (isinstance(label, str) and (label := _in_one_spelling(label))):
        raise InputError(
            f"{where}: an object's label is {reprlib.repr(value)}. "
            'Write its name as plain text, such as "dog".'
        )
    return label


@functools.lru_cache(maxsize=4096)
def _in_one_spelling(label: str) -> str:
    """Empty if it is no plain text."""
    return "" if _CONTROL_CHARACTER.search(label) else unicodedata.normalize("NFC", label.strip())


def parse_captions(values: Any, image_id: str, where: str, noun: str = "image") -> list[str]:
    """An image's captions, less those without a word. One caption may come without a list."""
    values = values if isinstance(values, list) else [values]
    for value in values:
        if value is not None and not isinstance(value, str):
            raise InputError(
                f"{where}: a caption of {noun} {image_id} is {reprlib.repr(value)}. "
                "Write each caption as one string."
            )
    captions = [value for value in values if value and has_word(value)]
    check_references(len(captions), f"{where}: {noun} {image_id}")
    check_words(max(captions, key=len, default=""), f"{where}: a caption of {noun} {image_id}")
    if not captions:
        raise InputError(
            f"{where}: {noun} {image_id} has no captions, or only blank ones. "
            f"Add a caption or remove the {noun}."
        )
    return captions


def has_word(text: str) -> bool:
    return bool(_WORD_CHARACTER.search(text))


def _split(images: Sequence[CaptionedImage], has_objects: bool) -> CaptionSplit:
    annotated = has_objects and any(image.objects is not None for image in images)
    return CaptionSplit(
        ids=[image.id for image in images],
        captions=[image.captions for image in images],
        objects=[image.objects or [] for image in images] if annotated else None,
    )
