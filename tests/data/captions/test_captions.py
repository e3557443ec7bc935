import pytest

from nwsil.data.captions.load import load_caption_data
from nwsil.data.io.files import cache_dir
from tests.data.samples import karpathy_file, refusal, write_json, write_lines


def image(name, *labels):
    objects = [{"label": label, "box": [0.5, 0.5, 1, 1]} for label in labels]
    return {"id": name, "captions": ["A field."], "objects": objects}


def test_the_order_of_sources(tmp_path, monkeypatch):
    def source(*directory):
        return load_caption_data(*directory).splits["train"].ids[0]

    write_lines(cache_dir() / "coco", train=[image("cache")])
    write_lines(tmp_path / "root" / "coco", train=[image("variable")])
    write_lines(tmp_path / "mine", train=[image("setting")])
    assert source() == "cache"
    monkeypatch.setenv("NWSIL_DATA", str(tmp_path / "root"))
    assert source() == "variable"
    monkeypatch.setenv("HOME", str(tmp_path))
    assert source("~/mine") == "setting"


def test_json_lines_win_over_other_formats(tmp_path):
    write_json(write_lines(tmp_path), karpathy_file())
    assert load_caption_data(str(tmp_path)).splits["train"].ids == ["train"]


def test_demo_means_the_demo_set_unless_it_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_caption_data("demo").is_demo
    write_lines(tmp_path / "demo")
    assert not load_caption_data("demo").is_demo


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("absent", "does not exist"),
        ("file", "does not name its images"),
        ("empty", "holds no caption data"),
    ],
)
def test_an_unusable_folder_is_an_error(tmp_path, name, expected):
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    assert f"{tmp_path / name} {expected}" in refusal(load_caption_data, str(tmp_path / name))


def test_a_damaged_cache_says_what_to_delete():
    folder = write_lines(cache_dir() / "coco", val=[])
    assert f"delete {folder}" in refusal(load_caption_data)


def test_labels_come_from_training_and_bring_a_notice(tmp_path):
    assert load_caption_data(str(write_lines(tmp_path))).notice == ""
    write_lines(tmp_path, train=[image(1, "owl", "bat", "owl")], val=[image(2, "newt")])
    data = load_caption_data(str(tmp_path))
    assert data.labels == ("bat", "owl")
    assert "not comparable with published" in data.notice


def test_real_captions(real_data):
    data = load_caption_data(str(real_data / "coco"))
    assert [len(split) for split in data.splits.values()] == [29_649, 1000, 4982]
    assert sum(map(len, data.splits["train"].captions)) == 59_772
    assert len(data.labels) == 80
