"""Every reader, fed seeded damage: it reads the file, or refuses it by name."""

import gzip
import io
import json
import random

import numpy as np
import pytest
from PIL import Image

from nwsil import limits
from nwsil.data.captions.load import load_caption_data
from nwsil.data.images.feature_files import feature_ids, stream_regions
from nwsil.data.images.photographs import read_image
from nwsil.data.images.regions import image_regions
from nwsil.data.io import files
from nwsil.data.outputs.alignment import align
from nwsil.data.outputs.texts import OUTPUTS, REFERENCES, read_texts
from nwsil.data.pairs.parallel_text import read_pairs
from nwsil.data.sentences.corpus import CorpusSettings, load_corpus
from nwsil.data.sentences.oracle_weights import OracleSettings, load_oracle
from nwsil.data.sentences.styles import StyleDataSettings, load_styles
from nwsil.data.vectors import load_vectors
from nwsil.data.videos.load import VideoDataSettings, load_videos
from nwsil.errors import InputError
from nwsil.evaluation.idf import IdfTable
from nwsil.reports.ratings import summarise
from tests.data.samples import karpathy_file, official_files, refusal

LINES = "a red kite\nan owl , café\nthe end\none more\nand a last\n"
SPLITS = ("train", "val", "test")
RECORDS = {
    f"{split}.jsonl": {
        "id": split,
        "captions": ["A kite."],
        "objects": [{"label": "kite", "box": [0.5] * 4}],
    }
    for split in SPLITS
}
CHARADES = "id,subject,descriptions,actions,length\n{0}1,a,Go.,c1 0 2,9\n{0}2,b,Nap.,c1 1 3,5\n"
MSRVTT = {
    "videos": [{"video_id": x, "split": x} for x in ("train", "validate", "test")],
    "sentences": [{"video_id": x, "caption": "a kite"} for x in ("train", "validate", "test")],
}
KEY = {"format_version": 1, "systems": ["s"], "texts": {x: {"uses": [["s", x]]} for x in "bc"}}
TOKENS = [
    b'"',
    b"\\",
    b"\n",
    b"\r",
    b"\0",
    b"[",
    b"}",
    b",",
    b"-",
    b"1e999",
    b"NaN",
    b"\xff",
    b"\\ud800",
    b"null",
]


def saved(save, *arrays, **named):
    save(content := io.BytesIO(), *arrays, **named)
    return content.getvalue()


def scored(path):
    return align([read_texts(path, OUTPUTS)], [read_texts(path, REFERENCES)])


def captions(folder):
    return load_caption_data(str(folder))


def arrays(path):
    return list(stream_regions(path, feature_ids(path)))


def regions(folder):
    table = image_regions(captions(folder), str(folder / "f.npy"), 2)
    return [split.padded(np.zeros(1, int), 2) for split in table.values()]


def oracle_file():
    weights = {"embedding": np.ones((5, 2)), "W_logits": np.ones((2, 5)), "b_logits": np.ones(5)}
    for gate in ("input", "forget", "output", "cell"):
        weights |= {f"W_{gate}": np.eye(2), f"U_{gate}": np.eye(2), f"b_{gate}": np.ones(2)}
    return saved(np.savez, **weights)


READERS = {
    "caption lines": (RECORDS, captions),
    "coco": (official_files(), captions),
    "karpathy": (karpathy_file(), captions),
    "results": (
        {"x.json": [{"image_id": n, "caption": "A kite."} for n in (1, 2)]},
        lambda x: scored(x / "x.json"),
    ),
    "by id": ({"x.json": {"1": ["A kite."], "2": ["An owl."]}}, lambda x: scored(x / "x.json")),
    "lines": (
        {"x": LINES, "x.gz": gzip.compress(LINES.encode("utf-16"))},
        lambda x: list(map(scored, x.iterdir())),
    ),
    "pairs": ({"a": LINES, "b": LINES}, lambda x: list(read_pairs(x / "a", x / "b"))),
    "corpus": ({"train.txt": LINES}, lambda x: load_corpus(CorpusSettings(dir=str(x)))),
    "styles": (
        {f"{name}.{style}": LINES for name in ("train", "test", "reference0") for style in "01"},
        lambda x: load_styles(StyleDataSettings(dir=str(x))),
    ),
    "charades": (
        {f"Charades_v1_{split}.csv": CHARADES.format(split) for split in ("train", "test")},
        lambda x: list(load_videos(VideoDataSettings(dir=str(x)))[1]),
    ),
    "msrvtt": (
        {"videodatainfo.json": MSRVTT, "f.npz": saved(np.savez, train=[1], validate=[1], test=[1])},
        lambda x: list(load_videos(VideoDataSettings(dir=str(x), features=str(x / "f.npz")))[1]),
    ),
    "vectors": (
        {"v": "2 2\nkite 0.5 1\nowl -1 2e-1\n"},
        lambda x: load_vectors(["owl"], str(x / "v")),
    ),
    "features": (
        {"f.npz": saved(np.savez, ids=[1, 2], features=np.eye(2))},
        lambda x: arrays(x / "f.npz"),
    ),
    "regions": (
        RECORDS | {"f.npy": saved(np.save, np.ones((3, 2, 2))), "f.ids.txt": "train\nval\ntest"},
        regions,
    ),
    "oracle": ({"o.npz": oracle_file()}, lambda x: load_oracle(OracleSettings(dir=str(x)))),
    "idf": ({"t": IdfTable(3, {"a": 2}).dumps()}, lambda x: IdfTable.load(x / "t").weights(["a"])),
    "ratings": (
        {"key": KEY, "s": "code,rating\nb,4\nc,2\n"},
        lambda x: summarise(x / "key", [x / "s"]),
    ),
    "images": (
        {
            kind: saved(Image.new("RGB", (9, 9), "red").save, kind)
            for kind in ("png", "jpeg", "gif", "bmp")
        },
        lambda x: list(map(read_image, x.iterdir())),
    ),
}


def damaged(content, rng):
    start = rng.randrange(len(content))
    head, tail = content[:start], content[start + rng.choice([0, 1, 1, 8]) :]
    middle = rng.choice([b"", rng.choice(TOKENS), rng.randbytes(2), content[start : start + 40]])
    return head if rng.random() < 0.15 else head + middle + tail


@pytest.mark.parametrize("reader", READERS)
def test_damage_is_read_or_refused_by_name(reader, tmp_path):
    contents, read = READERS[reader]
    contents = {
        name: x if isinstance(x, str | bytes) else json.dumps(x) for name, x in contents.items()
    }
    contents = {name: x.encode() if isinstance(x, str) else x for name, x in contents.items()}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    read(tmp_path)
    rng, messages = random.Random(0), []
    for name in rng.choices(list(contents), k=200):
        (tmp_path / name).write_bytes(damaged(contents[name], rng))
        try:
            read(tmp_path)
        except InputError as error:
            messages.append(str(error))
        (tmp_path / name).write_bytes(contents[name])
    assert len(messages) > 10
    assert [message for message in messages if tmp_path.name not in message] == []


def test_files_past_the_limits_are_refused_and_those_within_are_read(tmp_path, monkeypatch):
    path = tmp_path / "x.json"
    path.write_text("[" * 100_000)
    assert "nested too deeply" in refusal(files.read_json, path)
    path.write_text("[" * 500 + "]" * 500)
    assert files.read_json(path)
    with path.open("wb") as stream:
        stream.truncate(limits.FILE_CHARACTERS + 1)
    assert "larger than the limit" in refusal(files.read_json, path)

    monkeypatch.setattr(limits, "LINE_CHARACTERS", 8)
    monkeypatch.setattr(limits, "FILE_CHARACTERS", 500)
    path.write_text("1234567\n" + "x" * 16)
    assert list(files.read_lines(path, whole=True)) == ["1234567", "x" * 16]
    assert "line 2 has more than 8 characters" in refusal(list, files.read_lines(path))
    path.write_bytes(gzip.compress(b" " * 10_000))
    assert "larger than the limit" in refusal(files.read_json, path)


def test_a_table_of_regions_is_mapped_and_checked_only_as_it_is_used(tmp_path):
    for name, record in RECORDS.items():
        (tmp_path / name).write_text(json.dumps(record))
    table = np.arange(24, dtype=np.float16).reshape(3, 4, 2)
    table[0, 1] = np.nan
    np.save(tmp_path / "f.npy", table)
    (tmp_path / "f.ids.txt").write_text("test\ntrain\nval\n")
    found = image_regions(captions(tmp_path), str(tmp_path / "f.npy"), 3)
    assert not found["val"].features.flags.owndata and not (tmp_path / "nwsil-cache").exists()
    mask, _, features = found["val"].padded(np.zeros(1, int), 3)
    assert mask.all() and features.dtype == np.float32 and (features == table[2, :3]).all()
    assert "holds NaN or infinity" in refusal(found["test"].padded, np.zeros(1, int), 3)
