import hashlib
import json

import pytest

from nwsil.data.captions.load import load_caption_data
from nwsil.errors import InputError
from tests.data.samples import damaged_copies, karpathy_file, official_files, refusal, write_json

BOX = (0.25, 0.5, 0.3, 0.4)
CAPTIONS, INSTANCES = "captions_train2017.json", "instances_train2017.json"
KARPATHY = "dataset_coco.json"


@pytest.fixture
def load(tmp_path):
    return lambda files: load_caption_data(str(write_json(tmp_path, files))).splits


@pytest.mark.parametrize("year", [2014, 2017])
@pytest.mark.parametrize("place", [".", "annotations"])
def test_official_files(tmp_path, year, place):
    write_json(tmp_path / place, official_files(year=year))
    train = load_caption_data(str(tmp_path)).splits["train"]
    assert train.ids == ["1", "2"]
    assert train.captions[1] == ["First view of scene 2.", "Second view of scene 2."]
    assert train.objects == [[("dog", BOX)], [("kite", BOX)]]


@pytest.mark.parametrize("val", [(3, 4, 5, 6, 7), (7, 5, 3, 6, 4)])
def test_the_held_out_splits_are_fixed(load, val):
    # `printf 3 | sha256sum` and so on: 4e07, 4b22, ef2d, e7f6, 7902.
    splits = load(official_files(val=val))
    assert (splits["val"].ids, splits["test"].ids) == (["4", "3"], ["7", "6", "5"])


def test_held_out_images_beyond_ten_thousand_are_trained_on(load):
    ids = range(3, 10_010)
    splits = load(official_files(val=ids))
    order = sorted(map(str, ids), key=lambda i: hashlib.sha256(i.encode()).hexdigest())
    assert splits["val"].ids == order[:5000]
    assert splits["test"].ids == order[5000:10_000]
    assert splits["train"].ids == ["1", "2", *order[10_000:]]


def test_a_missing_caption_file_is_named(load):
    files = official_files()
    del files["captions_val2017.json"]
    assert "has no captions_val2017.json" in refusal(load, files)


def test_partial_instances_are_not_used(load, caplog):
    files = official_files()
    del files["instances_val2017.json"]
    assert load(files)["train"].objects is None
    assert "lack 4 images" in caplog.text


def test_karpathys_split_wins_and_takes_objects_from_instances(load):
    assert load(karpathy_file())["train"].objects is None
    splits = load(official_files(year=2014))
    ids = {name: split.ids for name, split in splits.items()}
    assert ids == {"train": ["1", "3"], "val": ["4"], "test": ["2"]}
    assert splits["test"].captions == [["Scene 2."]]
    assert splits["test"].objects == [[("kite", BOX)]]


@pytest.mark.parametrize(
    ("name", "part", "change", "expected"),
    [
        (CAPTIONS, "images", {"id": None}, 'images[1], "id": an id must be'),
        (CAPTIONS, "annotations", {"image_id": 99}, "annotations[1]: an annotation names image 99"),
        (CAPTIONS, "annotations", {"caption": 5}, "a caption of image 1 is 5"),
        (INSTANCES, "categories", {"name": None}, "categories[1]: an object's label is None"),
        (INSTANCES, "categories", {"name": ""}, "categories[1]: an object's label is ''"),
        (INSTANCES, "categories", {"id": 38}, "category 38 is both 'kite' and 'dog'"),
        (INSTANCES, "annotations", {"category_id": 7}, "image 2: category 7 is not in"),
        (INSTANCES, "annotations", {"bbox": [1, 2, 3]}, "image 2: cannot place the bbox"),
        (INSTANCES, "annotations", {"bbox": [1, 2, -3, 4]}, "image 2: cannot place the bbox"),
        (INSTANCES, "images", {"width": 0}, "image 2: cannot place the bbox"),
        (KARPATHY, "images", {"cocoid": None}, "entry 2: an id must be"),
        (KARPATHY, "images", {"split": "later"}, "image 2: the split is 'later'"),
        (KARPATHY, "images", {"sentences": [{"raw": 5}]}, "entry 2: a caption is 5"),
    ],
)
def test_a_bad_entry_is_named(load, name, part, change, expected):
    files = karpathy_file() if name == KARPATHY else official_files()
    files[name][part][1] |= change
    message = refusal(load, files)
    assert name in message and expected in message


@pytest.mark.parametrize("name", [CAPTIONS, INSTANCES, KARPATHY])
def test_no_damage_gives_another_kind_of_error(load, name):
    files = karpathy_file() if name == KARPATHY else official_files()
    load(files)
    for content in damaged_copies(files[name]):
        try:
            load({name: content})
        except InputError as error:
            assert name in str(error)


def test_real_official_files_lose_nothing(real_data):
    folder = real_data / "coco-official-format"
    splits = load_caption_data(str(folder)).splits.values()

    def annotations(kind):
        paths = (folder / "annotations").glob(f"{kind}_*.json")
        return [one for path in paths for one in json.loads(path.read_bytes())["annotations"]]

    def pairs(name):
        images = (zip(split.ids, getattr(split, name), strict=True) for split in splits)
        return sorted((i, one) for split in images for i, group in split for one in group)

    assert pairs("captions") == sorted(
        (str(one["image_id"]), one["caption"]) for one in annotations("captions")
    )
    boxes = pairs("objects")
    assert [i for i, _ in boxes] == sorted(str(one["image_id"]) for one in annotations("instances"))
    assert all(0 <= number <= 1.01 for _, one in boxes for number in one.box)
