import dataclasses

import numpy as np
import pytest

from nwsil.data.captions.records import CaptionData, CaptionSplit, LabelledBox
from nwsil.data.images.regions import image_regions
from nwsil.errors import InputError


def box(label, side):
    return LabelledBox(label, (0.5, 0.25, side, side))


OBJECTS = [[box("cow", 0.3), box("cow", 0.5), box("cow", 0.4), box("dog", 0.1)], []]
DATA = CaptionData(
    "farm",
    {
        "train": CaptionSplit(["1", "2"], [["a"], ["b"]], OBJECTS),
        "val": CaptionSplit(["3"], [["c"]], [[box("yak", 0.2)]]),
    },
    ("cow", "dog"),
    is_demo=False,
    notice="",
)


def test_each_labels_largest_box_comes_first_and_an_empty_image_is_one_region():
    regions = image_regions(DATA, "", 3)
    mask, labels, features = regions["train"].padded(np.arange(2), 3)
    assert mask.sum(1).tolist() == [3, 1]
    assert labels[mask].tolist() == [1, 2, 1, 0]
    np.testing.assert_allclose(features[0, 0], [0.5, 0.25, 0.5, 0.5, np.log(3), 0.5], 1e-6)
    np.testing.assert_allclose(features[0, :, 2], [0.5, 0.1, 0.4], 1e-6)
    assert regions["val"].labels.tolist() == [0]  # Training never saw a yak.


def test_the_users_regions_keep_their_number_and_order_up_to_the_limit(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=(count, 4)) for name, count in {"1": 2, "2": 5, "3": 1}.items()}
    for name, array in arrays.items():
        np.savez(tmp_path / f"{name}.npz", feat=array)
    regions = image_regions(DATA, str(tmp_path), 3)
    for split, row, name in [("train", 0, "1"), ("train", 1, "2"), ("val", 0, "3")]:
        mask, labels, features = regions[split].padded(np.array([row]), 3)
        assert labels is None
        np.testing.assert_allclose(features[mask], arrays[name][:3], 1e-6)

    np.save(tmp_path / "3.npy", np.full((2, 4), np.nan))
    (tmp_path / "3.npz").unlink()
    with pytest.raises(InputError, match="image 3 hold NaN"):
        image_regions(DATA, str(tmp_path), 3)


def test_captions_without_objects_or_features_are_refused():
    bare = {"train": dataclasses.replace(DATA.splits["train"], objects=None)}
    with pytest.raises(InputError, match=r"data\.features"):
        image_regions(dataclasses.replace(DATA, splits=bare), "", 3)
