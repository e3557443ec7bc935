import gzip

import pytest

from nwsil.data.captions.json_lines import write_caption_lines
from nwsil.data.captions.load import load_caption_data
from nwsil.errors import InputError
from tests.data.samples import damaged_copies, refusal, write_lines

OWL = {"label": "owl", "box": [0.5, 0.25, 0.2, 0.1]}
IMAGE = {"id": 1, "captions": ["An owl."], "objects": [OWL]}


def read_caption_lines(folder):
    return load_caption_data(str(folder)).splits


@pytest.fixture
def splits(tmp_path):
    train = [
        IMAGE | {"captions": [" An Owl\n", "", None, "...", "A bird."], "licence": 3},
        {"id": 2.0, "captions": "A café.", "objects": [OWL | {"label": " cafe\u0301"}]},
        {"id": " b ", "captions": ["Fog."]},
    ]
    return read_caption_lines(write_lines(tmp_path, train=train))


def test_reading(splits):
    train, box = splits["train"], (0.5, 0.25, 0.2, 0.1)
    assert train.ids == ["1", "2", "b"]
    assert train.captions == [[" An Owl\n", "A bird."], ["A café."], ["Fog."]]
    assert train.objects == [[("owl", box)], [("café", box)], []]
    assert (splits["val"].ids, splits["val"].objects) == (["val"], None)


def test_what_is_written_reads_back(splits, tmp_path):
    write_caption_lines(tmp_path / "copy", splits)
    assert read_caption_lines(tmp_path / "copy") == splits


def test_a_split_has_one_file_or_is_cut_from_training(splits, tmp_path):
    plain, packed = tmp_path / "val.jsonl", tmp_path / "val.jsonl.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert "Keep one" in refusal(read_caption_lines, tmp_path)
    plain.unlink()
    assert read_caption_lines(tmp_path) == splits
    packed.unlink()
    cut = read_caption_lines(tmp_path)
    assert sorted(cut["train"].ids + cut["val"].ids) == splits["train"].ids and len(cut["val"]) == 1
    plain.touch()
    assert "val.jsonl is empty" in refusal(read_caption_lines, tmp_path)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ([IMAGE], 'expected an object with "id"'),
        ({"id": 1, "caption": "An owl."}, '"captions" is missing'),
        ({"id": 1, "captions": "An owl.", "Objects": [OWL]}, 'write "objects", not "Objects"'),
        (IMAGE | {"id": 1.5}, '"id": an id must be text or a whole number'),
        (IMAGE | {"id": True}, '"id": an id must be text or a whole number'),
        (IMAGE | {"id": "0"}, "image 0 occurs twice in train"),
        (IMAGE | {"captions": []}, "image 1 has no captions"),
        (IMAGE | {"captions": [" ", "."]}, "image 1 has no captions"),
        (IMAGE | {"captions": [["an", "owl"]]}, "each caption as one string"),
        (IMAGE | {"objects": OWL}, '"objects" must be a list'),
        (IMAGE | {"objects": [OWL | {"label": None}]}, "label is None"),
        (IMAGE | {"objects": [OWL | {"label": "owl\0"}]}, "as plain text"),
        (IMAGE | {"objects": [OWL | {"box": [20, 30, 60, 40]}]}, "not pixels"),
        (IMAGE | {"objects": [OWL | {"box": [0.5, 0.5, -0.1, 0.1]}]}, "the box of 'owl'"),
        (IMAGE | {"objects": [OWL | {"box": [float("nan"), 0, 0, 0]}]}, "the box of 'owl'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, record, expected):
    write_lines(tmp_path, train=[IMAGE | {"id": 0}, record])
    message = refusal(read_caption_lines, tmp_path)
    assert "train.jsonl, line 2" in message and expected in message


def test_a_training_image_cannot_be_tested_on(tmp_path):
    write_lines(tmp_path, train=[IMAGE], test=[IMAGE])
    assert "image 1 is in both train" in refusal(read_caption_lines, tmp_path)


def test_no_damage_gives_another_kind_of_error(tmp_path):
    for record in damaged_copies(IMAGE):
        try:
            read_caption_lines(write_lines(tmp_path, train=[IMAGE | {"id": 0}, record]))
        except InputError as error:
            assert "train.jsonl, line 2" in str(error)
