"""Small caption sets in each format, written by the tests that read them."""

import json

import pytest

from nwsil.errors import InputError


def refusal(function, *arguments):
    """The message of the InputError that the call must raise."""
    with pytest.raises(InputError) as caught:
        function(*arguments)
    return str(caught.value)


def write_json(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def write_lines(folder, **splits):
    """JSON lines. A split that is not given has one image, with the split's name as its id."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("train", "val", "test"):
        records = splits.get(name, [{"id": name, "captions": ["A quiet road."]}])
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    return folder


def official_files(train=(1, 2), val=(3, 4, 5, 6), year=2017):
    """COCO's four files. Images are 200 by 100 pixels; the odd ones show a dog, the even a kite."""
    files = {}
    for part, ids in (("train", train), ("val", val)):
        files[f"captions_{part}{year}.json"] = {
            "images": [{"id": i} for i in ids],
            "annotations": [
                {"image_id": i, "caption": f"{which} view of scene {i}."}
                for which in ("First", "Second")
                for i in reversed(ids)
            ],
        }
        files[f"instances_{part}{year}.json"] = {
            "images": [{"id": i, "width": 200, "height": 100} for i in ids],
            "categories": [{"id": 38, "name": "kite"}, {"id": 18, "name": "dog"}],
            "annotations": [
                {"image_id": i, "category_id": 18 if i % 2 else 38, "bbox": [20, 30, 60, 40]}
                for i in ids
            ],
        }
    return files


def karpathy_file():
    images = [
        {"cocoid": i, "imgid": 90 + i, "split": split, "sentences": [{"raw": f"Scene {i}."}]}
        for i, split in enumerate(("train", "test", "restval", "val"), 1)
    ]
    return {"dataset_coco.json": {"images": images}}


def damaged_copies(value):
    """Every copy of a JSON value with one part removed, or replaced by a value of another kind."""
    yield from (None, True, -1, 1e400, 10**400, "", "text", [], [[]], {}, {"a": 1})
    if isinstance(value, dict):
        for key, part in value.items():
            yield {k: v for k, v in value.items() if k != key}
            yield from (value | {key: other} for other in damaged_copies(part))
    elif isinstance(value, list) and value:
        yield value[1:]
        yield from ([other, *value[1:]] for other in damaged_copies(value[0]))
