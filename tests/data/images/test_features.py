import math
import pickle
import random

import numpy as np
import pytest

from nwsil.data.captions.records import CaptionData, CaptionSplit, LabelledBox
from nwsil.data.images.feature_files import stream_regions
from nwsil.data.images.features import image_features, pooled
from nwsil.errors import InputError
from tests.data.samples import refusal

LAYOUTS = ["npy files", "npz files", "npz by id", "npz table", "npy table"]


def read_features(path, ids):
    return pooled(stream_regions(path, ids), len(ids))


def caption_data(objects=None):
    splits = {
        name: CaptionSplit(ids, [["A field."]] * len(ids), objects and objects[: len(ids)])
        for name, ids in {"train": ["7", "30"], "val": ["4"], "test": ["100"]}.items()
    }
    return CaptionData("sample", splits, ("bat", "owl"), is_demo=False, notice="")


def save(folder, layout, arrays):
    """Saves an array per image name, and returns the value for data.features."""
    if layout.endswith("files"):
        for name, array in arrays.items():
            if layout == "npy files":
                np.save(folder / f"{name}.npy", array)
            else:
                np.savez_compressed(folder / f"{name}.npz", feat=array, boxes=np.zeros(4))
        return folder
    path = folder / f"all.{layout[:3]}"
    if layout == "npz by id":
        np.savez(path, **arrays)
    elif layout == "npz table":
        np.savez(path, ids=list(arrays), features=np.stack(list(arrays.values())))
    else:
        np.save(path, np.stack(list(arrays.values())))
        (folder / "all.ids.txt").write_text("\n".join(arrays))
    return path


def test_tags_are_presence_count_and_size():
    def box(label, width, height):
        return LabelledBox(label, (0.5, 0.5, width, height))

    first = [box("owl", 0.3, 0.3), box("newt", 1, 1), box("owl", 0.8, 0.2), *[box("bat", 1, 1)] * 3]
    tags = image_features(caption_data([first, []]))["train"]
    np.testing.assert_allclose(tags, [[1, 1, math.log(4), math.log(3), 1, 0.5], [0] * 6], 1e-6)
    assert tags.dtype == np.float32


def test_a_split_of_empty_images_has_zero_tags():
    assert image_features(caption_data([[], []]))["val"].tolist() == [[0] * 6]


def test_without_objects_features_are_asked_for():
    assert "data.features" in refusal(image_features, caption_data())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["{}", "{:012}", "COCO_val2014_{:012}.jpg"])
def test_each_image_gets_its_own_features(tmp_path, layout, name):
    arrays = {name.format(i): np.array([i, -i], np.float16) for i in (100, 30, 5, 4, 7)}
    features = image_features(caption_data(), str(save(tmp_path, layout, arrays)))
    assert {split: rows.tolist() for split, rows in features.items()} == {
        "train": [[7, -7], [30, -30]],
        "val": [[4, -4]],
        "test": [[100, -100]],
    }
    assert features["train"].dtype == np.float32


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "array",
    [[[0, 2, 2], [2, 2, 4]], [[[0, 2, 2], [2, 2, 4]]], [[1], [2], [3]], [[[1]], [[2]], [[3]]]],
    ids=["regions", "batch of regions", "column", "pooled grid"],
)
def test_regions_are_averaged_and_axes_of_one_dropped(tmp_path, layout, array):
    path = save(tmp_path, layout, {"1": np.array(array)})
    assert read_features(path, ["1"]).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"2": [1, 2]}, "no features for image 1 (1 of 1"),
        ({"01": [1, 2], "001": [3, 4]}, "2 entries for image 1"),
        ({"1": [1, np.nan]}, "image 1 hold NaN"),
        ({"1": [1, 1e300]}, "image 1 hold NaN or infinity"),
        ({"1": [1, 2j]}, "type complex"),
        ({"1": ["1", "2"]}, "real numbers"),
        ({"1": np.ones((2, 2, 3))}, "shape (2, 2, 3)"),
        ({"1": np.ones((0, 3))}, "shape is (0, 3)"),
    ],
)
def test_bad_features_are_named(tmp_path, layout, arrays, expected):
    message = refusal(read_features, save(tmp_path, layout, arrays), ["1"])
    assert str(tmp_path) in message and expected in message


def test_mismatches_between_images(tmp_path):
    save(tmp_path, "npy files", {"1": [1, 2], "2": [1, 2, 3]})
    assert "image 2 have width 3" in refusal(read_features, tmp_path, ["1", "2"])
    assert "for both image 01 and image 1" in refusal(read_features, tmp_path, ["1", "01"])
    np.savez(tmp_path / "3.npz", a=[1], b=[2])
    assert '"feat"' in refusal(read_features, tmp_path, ["3"])


def test_a_table_needs_an_id_for_each_row(tmp_path):
    assert "do not exist" in refusal(read_features, tmp_path / "all.npy", ["1"])
    path, ids = save(tmp_path, "npy table", {"1": [1, 2], "2": [3, 4]}), tmp_path / "all.ids.txt"
    ids.write_text("id\n1\n2\n")
    assert "shape (2, 2) for 3 ids" in refusal(read_features, path, ["1"])
    ids.write_text("")
    assert f"{ids} is empty" in refusal(read_features, path, ["1"])
    ids.unlink()
    assert f"needs {ids}" in refusal(read_features, path, ["1"])


class Tripwire:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("layout", [*LAYOUTS, "plain pickle"])
def test_nothing_is_unpickled(tmp_path, layout):
    tripwire = Tripwire(tmp_path / "unpickled")
    path = save(tmp_path, layout.replace("plain pickle", "npy table"), {"1": [tripwire]})
    if layout == "plain pickle":
        path.write_bytes(pickle.dumps(tripwire))
    assert "never loaded" in refusal(read_features, path, ["1"])
    assert not tripwire.path.exists()


@pytest.mark.filterwarnings("ignore")  # NumPy's, about odd headers
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_damage_gives_another_kind_of_error(tmp_path, layout):
    path = save(tmp_path, layout, {"1": np.arange(4.0)})
    (file,) = tmp_path.glob("*.np?")
    whole, rng = file.read_bytes(), random.Random(0)
    for length in range(0, len(whole), 7):
        file.write_bytes(whole[:length])
        assert str(file) in refusal(read_features, path, ["1"])
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        file.write_bytes(damaged)
        try:
            read_features(path, ["1"])
        except InputError as error:
            assert str(file) in str(error)


def test_a_header_with_keys_of_mixed_types(tmp_path):
    file = save(tmp_path, "npy files", {"1": [1, 2]}) / "1.npy"
    file.write_bytes(file.read_bytes().replace(b" 'shape'", b"b'shape'"))
    assert str(file) in refusal(read_features, tmp_path, ["1"])
