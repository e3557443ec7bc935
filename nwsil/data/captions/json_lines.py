"""nwsil's own caption format: `train.jsonl`, `val.jsonl` and `test.jsonl`, an image a line."""

import json
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nwsil.data.captions.records import (
    CaptionedImage,
    CaptionSplit,
    LabelledBox,
    parse_captions,
    parse_label,
)
from nwsil.data.io.fields import field, id_field, list_field
from nwsil.data.io.files import read_numbered_json_lines
from nwsil.data.io.location import SPLITS, find_split
from nwsil.data.io.storage import write_atomically
from nwsil.errors import InputError

# Annotated boxes overhang their image a little; boxes in pixels are far outside this range.
_LOWEST, _HIGHEST = -0.5, 1.5
_OBJECTS = ("object", "objects")


def caption_line_files(folder: Path) -> dict[str, Path]:
    """By split. There are none if the files of these names have records of another layout."""
    paths = {}
    for split in SPLITS:
        if (folder / f"{split}.jsonl").exists() and (folder / f"{split}.jsonl.gz").exists():
            raise InputError(f"{folder} has both {split}.jsonl and {split}.jsonl.gz. Keep one.")
        if path := find_split(folder, split, "jsonl"):
            paths[split] = path
    first = next((x for path in paths.values() for _, x in read_numbered_json_lines(path)), None)
    names = first.keys() if isinstance(first, dict) else {"objects"}
    is_ours = ("objects" in names or names >= {"id", "captions"}) and "split" not in names
    return paths if is_ours else {}


def read_caption_lines(paths: Mapping[str, Path]) -> dict[str, list[CaptionedImage]]:
    images: dict[str, list[CaptionedImage]] = {split: [] for split in SPLITS}
    for split, path in paths.items():
        for number, record in read_numbered_json_lines(path):
            images[split].append(parse_image(record, f"{path}, line {number}"))
        if not images[split]:
            raise InputError(f"{path} is empty. Give it an image or more, or delete it.")
    return images


def write_caption_lines(folder: Path, splits: Mapping[str, CaptionSplit]) -> None:
    for name, split in splits.items():
        lines = []
        for index, image_id in enumerate(split.ids):
            record: dict[str, Any] = {"id": image_id, "captions": split.captions[index]}
            if split.objects is not None:
                record["objects"] = [box._asdict() for box in split.objects[index]]
            lines.append(json.dumps(record, separators=(",", ":")) + "\n")
        write_atomically(folder / f"{name}.jsonl", "".join(lines))


def parse_image(record: Any, where: str) -> CaptionedImage:
    image_id = id_field(record, "id", where)
    captions = parse_captions(field(record, "captions", where), image_id, where)
    objects = None
    if record.get("objects") is not None:
        objects = parse_objects(record, where)
    elif misspelt := [x for x in record if x != "objects" and x.strip().lower() in _OBJECTS]:
        raise InputError(f'{where}: write "objects", not "{misspelt[0]}".')
    return CaptionedImage(image_id, captions, objects, where)


def parse_objects(record: Any, where: str) -> list[LabelledBox]:
    return [_object(entry, where) for entry in list_field(record, "objects", where)]


def _object(entry: Any, where: str) -> LabelledBox:
    label, box = parse_label(field(entry, "label", where), where), field(entry, "box", where)
    try:
        x, y, width, height = box
        valid = _LOWEST <= x <= _HIGHEST and _LOWEST <= y <= _HIGHEST
        valid = valid and 0 <= width <= _HIGHEST and 0 <= height <= _HIGHEST
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(
            f"{where}: the box of {label!r} is {reprlib.repr(box)}. Write four numbers, "
            "[centre x, centre y, width, height], as fractions of the image, not pixels."
        )
    return LabelledBox(label, (float(x), float(y), float(width), float(height)))
