import csv
import io

import numpy as np
import pytest

from nwsil.data.records.tables import read_table
from nwsil.data.videos.load import VideoDataSettings, load_videos
from nwsil.errors import InputError
from tests.data.samples import damaged_copies, refusal, write_json

HEADER = ["id", "subject", "script", "descriptions", "actions", "length"]
TRAIN = [
    ["A", "ann", "Sits.", 'He sits, "slowly".;A man\nsits.', "c1 0 2.5;c2 7.6 99;c1 9 3", "10"],
    ["B", "ann", "Waves at us.", "{}", "", "4.5"],
    ["C", "bob", "Runs.", "She runs.", "c3 0 1", "2"],
]
TEST = [["D", "cy", "Eats.", "He eats.", "c2 0 1;c9 0 4", "4"]]


def charades(folder, train=TRAIN, encoding="utf-8", **dialect):
    for name, rows in (("train", train), ("test", TEST)):
        text = io.StringIO()
        csv.writer(text, **dialect).writerows([HEADER, *rows])
        (folder / f"Charades_v1_{name}.csv").write_bytes(text.getvalue().encode(encoding))
    return VideoDataSettings(dir=str(folder), max_frames=4)


def everything(settings):
    data, frames = load_videos(settings)
    return data, {name: one.tolist() for name, one in zip(data.ids, frames, strict=True)}


@pytest.mark.parametrize(
    "saved",
    [{}, {"delimiter": ";", "encoding": "utf-8-sig"}, {"delimiter": "\t", "encoding": "utf-16"}],
)
def test_timed_actions_become_tags_of_frames(tmp_path, saved):
    data, frames = everything(charades(tmp_path, **saved))
    assert [split.ids for split in data.splits.values()] == [["A", "B"], ["C"], ["D"]]
    assert data.splits["train"].captions == [
        ['He sits, "slowly".', "A man\nsits."],
        ["Waves at us."],
    ]
    assert frames["A"] == [[1, 0], [0, 0], [0, 0], [0, 1]]
    assert frames["B"] == frames["C"] == [[0, 0]] * 4
    assert frames["D"] == [[0, 1], [0, 0], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["E", "cy", "", "Hops.", "", "0"], "line 6: video E has no frames"),
        (["E", "cy", "", "Hops.", "", ""], "line 6: video E has no frames"),
        (["E", "cy", "", "Hops.", "c1 2", "3"], "line 6: cannot read the action 'c1 2'"),
        (["E", "cy", "", "", "", "3"], "line 6: video E has no captions"),
        (["E", "cy"], "line 6: not valid CSV (2 cells"),
        (TRAIN[1], "line 6: video B occurs twice"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    assert f"Charades_v1_train.csv, {message}" in refusal(
        everything, charades(tmp_path, [*TRAIN, row])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("a,c\n1,2", "one column named b"), ('a,b\n1,"2', "line 2: not valid CSV")],
)
def test_a_bad_table_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    assert message in refusal(list, read_table(tmp_path / "t.csv", ["a", "b"]))


def test_no_subject_of_charades_is_in_both_training_and_validation(real_data):
    data, _ = load_videos(VideoDataSettings(dir=str(real_data / "charades")))
    with (real_data / "charades" / "Charades_v1_train.csv").open(encoding="utf-8") as stream:
        subjects = {row["id"]: row["subject"] for row in csv.DictReader(stream)}
    train, val, test = (split.ids for split in data.splits.values())
    assert (len(train), len(val), len(test)) == (7347, 638, 1863)
    assert {subjects[name] for name in train}.isdisjoint(subjects[name] for name in val)


def annotations(**splits):
    return {
        "videos": [{"video_id": name, "split": split} for name, split in splits.items()],
        "sentences": [
            {"video_id": name, "caption": f"{n} of {name}"} for n in "12" for name in splits
        ],
    }


def msrvtt(folder, first=None, **frames):
    first = annotations(video0="train", video1="validate") if first is None else first
    files = {
        "train_val_videodatainfo.json": first,
        "test_videodatainfo.json": annotations(video2="test"),
    }
    write_json(folder, files)
    np.savez(folder / "f.npz", **{f"video{n}": np.full((n + 1, 2), n) for n in range(3)} | frames)
    return VideoDataSettings(dir=str(folder), features=str(folder / "f.npz"))


def test_msrvtt_is_read_with_the_users_frames(tmp_path):
    data, frames = everything(msrvtt(tmp_path))
    assert data.splits["val"].captions == [["1 of video1", "2 of video1"]]
    assert frames == {f"video{n}": [[n, n]] * (n + 1) for n in range(3)}
    assert not data.notice
    assert "Set config.data.features" in refusal(everything, VideoDataSettings(dir=str(tmp_path)))


def test_a_video_without_frames_is_named(tmp_path):
    message = refusal(everything, msrvtt(tmp_path, video1=np.zeros((0, 2))))
    assert "f.npz: the features of video video1 have no frames" in message


def test_damaged_annotations_are_read_or_refused(tmp_path):
    refused = 0
    for damaged in damaged_copies(annotations(video0="train", video1="validate")):
        try:
            everything(msrvtt(tmp_path, damaged if damaged is not None else []))
        except InputError as error:
            refused += 1
            assert str(tmp_path) in str(error)
    assert refused > 80
