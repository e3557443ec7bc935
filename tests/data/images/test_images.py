"""Photographs in, tags and features out. Only the last test runs a pretrained model."""

import json

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from nwsil.__main__ import main
from nwsil.data.captions.json_lines import parse_image
from nwsil.data.captions.records import LabelledBox
from nwsil.data.images import extraction
from nwsil.data.images.feature_files import stream_regions
from nwsil.data.images.photographs import find_images, read_image
from nwsil.data.io.files import read_json_lines
from tests.data.samples import refusal


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    (folder / "more").mkdir(parents=True)
    Image.new("RGB", (8, 4), "red").save(folder / "COCO_val2014_000000000042.JPG")
    Image.new("RGB", (8, 4), "blue").save(folder / "more" / "sky.png")
    for name in ("._sky.png", "notes.txt"):
        (folder / name).write_text("no image")
    return folder


@pytest.fixture
def looked_at(monkeypatch):
    """Stand-ins for the models, which report an image's colour."""
    seen = []

    def colour(path):
        seen.append(path.name)
        return np.float32(read_image(path)).mean((0, 1))

    def detect(path):
        return [LabelledBox("rgb"[colour(path).argmax()], (0.5, 0.5, 1, 1))]

    monkeypatch.setattr(extraction, "detector", lambda *_: detect)
    monkeypatch.setattr(extraction, "feature_maker", lambda _: lambda path: colour(path)[None])
    return seen


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), 255),
        ("L", 90, 90),
        ("I;16", 257 * 90, 90),
        ("CMYK", (0, 0, 0, 255), 0),
    ],
)
def test_images_are_read_as_a_viewer_shows_them(tmp_path, mode, colour, expected):
    Image.new(mode, (8, 4), colour).save(tmp_path / "x.tif")
    assert np.asarray(read_image(tmp_path / "x.tif")).tolist() == [[[expected] * 3] * 8] * 4


def test_a_phones_rotation_is_applied(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "x.jpg", exif=exif)
    assert read_image(tmp_path / "x.jpg").size == (4, 8)


def test_faulty_folders_are_refused(photos, tmp_path):
    (photos / "sky.gif").write_text("no image")
    assert "both have the id sky" in refusal(find_images, [photos])
    assert "Cannot read the image" in refusal(read_image, photos / "sky.gif")
    (tmp_path / "empty").mkdir()
    assert "holds no images" in refusal(find_images, [tmp_path / "empty"])


def test_tags_with_captions_are_a_training_split_and_resume(photos, looked_at, tmp_path, capsys):
    out, captions = tmp_path / "train.jsonl", tmp_path / "captions.json"
    captions.write_text(json.dumps({42: ["Red."], "sky.png": ["Blue.", "Sky."]}))
    (photos / "z.png").write_text("no image")
    assert main(["features", str(photos), f"--out={out}"]) == 2
    (photos / "z.png").unlink()
    assert main(["features", str(photos), f"--out={out}", f"--captions={captions}"]) == 0
    assert len(looked_at) == 3
    images = [parse_image(record, "") for record in read_json_lines(out)]
    found = [(image.id, image.objects[0].label, len(image.captions)) for image in images]
    assert found == [("42", "r", 1), ("sky", "b", 2)]
    assert main(["features", str(photos), f"--out={out}", "--threshold=0.1"]) == 2
    assert "not made with this detector" in capsys.readouterr().err


def test_features_are_what_the_trainer_reads_and_resume(photos, looked_at, tmp_path, capsys):
    (model := tmp_path / "resnet").mkdir()
    (model / "config.json").write_text('{"model_type": "resnet"}')
    command = ["features", str(photos), f"--out={tmp_path / 'out'}"]
    assert main([*command, "--kind=pooled", f"--model={model}"]) == 0
    assert [main([*command, f"--kind={kind}"]) for kind in ("pooled", "grid")] == [0, 2]
    assert f"features of {model}, grid 1" in capsys.readouterr().err
    assert len(looked_at) == 2
    assert next(stream_regions(tmp_path / "out", ["sky"])).tolist() == [[0, 0, 255]]


def test_a_missing_extra_is_explained(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert main(["features", str(photos), f"--out={tmp_path / 'x.jsonl'}"]) == 2
    assert "pip install '.[images]'" in capsys.readouterr().err


def test_the_pretrained_models_see_a_portrait(tmp_path):
    pytest.importorskip("timm", reason="needs the extra [images], and Hugging Face")
    photo = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    for kind in ("tags", "pooled", "grid"):
        model = ["--model=microsoft/resnet-50"] * (kind != "tags")
        assert main(["features", photo, f"--kind={kind}", f"--out={tmp_path / kind}", *model]) == 0
    [record] = read_json_lines(tmp_path / "tags")
    boxes = {one["label"]: one["box"] for one in record["objects"]}
    assert {"person", "tie"} <= boxes.keys()
    assert boxes["tie"][1] > boxes["person"][1] and boxes["person"][3] > 0.8
    pooled, grid = (np.load(tmp_path / kind / "grace_hopper.npy") for kind in ("pooled", "grid"))
    assert (pooled.shape, grid.shape) == ((1, 2048), (36, 2048))
    assert np.corrcoef(pooled[0], grid.mean(0))[0, 1] > 0.95
