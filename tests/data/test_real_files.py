"""Files as other tools write them."""

import json
from pathlib import Path

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.data.captions import download
from nwsil.data.captions.records import CaptionSplit, LabelledBox, training_labels
from nwsil.data.images.feature_files import stream_regions
from nwsil.data.images.features import tags
from nwsil.data.images.regions import of_boxes
from nwsil.data.records.columns import Columns
from nwsil.data.videos.msrvtt import read_msrvtt
from nwsil.errors import InputError


def test_a_grid_is_read_and_averaged_down_to_the_regions_that_fit(tmp_path):
    grid = np.random.default_rng(0).random((14, 14, 40), np.float32)
    np.savez(tmp_path / "1.npz", feat=grid)
    np.save(tmp_path / "2.npy", np.moveaxis(grid, -1, 0))
    for whole in stream_regions(tmp_path, ["1", "2"]):
        np.testing.assert_array_equal(whole, grid.reshape(196, 40))
    for cells in stream_regions(tmp_path, ["1", "2"], limit=50):
        np.testing.assert_allclose(
            cells, grid.reshape(7, 2, 7, 2, 40).mean((1, 3)).reshape(49, 40), rtol=1e-5
        )


@pytest.mark.parametrize(
    ("file", "named", "message"),
    [
        ("feats.h5", "feats.h5", "HDF5"),
        ("att.lmdb/data.mdb", "att.lmdb", "LMDB"),
        ("att/data.mdb", "att", "LMDB"),
        ("trainval.tsv.0", "trainval.tsv.0", "bottom-up TSV"),
        ("all.pth", "all.pth", "pickled"),
    ],
)
def test_other_formats_are_named(file, named, message, tmp_path):
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    path.write_bytes(b"\0")
    with pytest.raises(InputError, match=f"{message}.* Convert it once"):
        next(stream_regions(tmp_path / named, ["1"]))


def test_vectors_with_a_bad_byte_are_read_and_binary_ones_named(tmp_path):
    (path := tmp_path / "ko.vec").write_bytes(b"3 2\nelk 1 0\n\xea\xb0 1 1\ndeer 0 1\n")
    assert nwsil.word_vectors(["deer", "elk"], path).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match="binary model of fastText"):
        nwsil.word_vectors(["elk"], path.rename(path.with_suffix(".bin")))


def test_msrvtt_gets_its_standard_split_beside_files_without_sentences(tmp_path):
    videos = [{"video_id": f"video{n}", "split": "train"} for n in range(10_000)]
    sentences = [{"video_id": x["video_id"], "caption": "a clip"} for x in videos]
    (tmp_path / "videodatainfo_2017.json").write_text(
        json.dumps({"videos": videos, "sentences": sentences})
    )
    (tmp_path / "test_videodatainfo_nosen_2017.json").write_text(json.dumps({"videos": videos[:2]}))
    splits = read_msrvtt(tmp_path)
    assert (
        list(map(len, splits.values())) == [6513, 497, 2990] and splits["val"].ids[0] == "video6513"
    )


def test_a_label_is_one_tag_in_any_case():
    objects = [
        [LabelledBox(name, (0.5, 0.5, 0.2, 0.2)) for name in names]
        for names in (["person", "Person", "Kite"], ["PERSON"])
    ]
    labels = training_labels({"train": CaptionSplit(["1"], [["a"]], objects[:1])})
    assert labels == ("Kite", "person")
    np.testing.assert_allclose(tags(objects, labels)[:, 2:4], np.log([[2, 3], [1, 2]]), rtol=1e-6)
    assert of_boxes(objects, labels, 5).labels.tolist() == [2, 1, 2, 2]
    assert tags(objects, ("Person", "person"))[0, :2].tolist() == [
        1,
        1,
    ]  # As released runs have them.


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.jsonl", '{"id": 1, "text": "Ein Hund."}\n{"id": 2, "text": "Eine Kuh."}\n'),
        ("in.txt", '{"source": "Ein Hund."}\n{"source": "Eine Kuh."}\n'),
        ("in.json", '[{"translation": {"de": "Ein Hund."}}, {"translation": {"de": "Eine Kuh."}}]'),
        ("in.csv", "de,en\nEin Hund.,A dog.\nEine Kuh.,A cow.\n"),
        ("in.csv", "Ein Hund.\nEine Kuh.\n"),
    ],
)
def test_generate_reads_the_sentences_of_records(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert Columns("de", "en").read_sources(tmp_path / name) == ["Ein Hund.", "Eine Kuh."]


def test_generate_refuses_records_without_a_sentence(tmp_path, capsys):
    (path := tmp_path / "in.jsonl").write_text('{"id": 1, "body": "fine"}\n')
    run = Path(__file__).parents[1] / "formats" / "version-1-style"
    assert main(["generate", str(run), str(path), "--style=1"]) == 2
    assert "no column holds the source: there are 'id', 'body'" in capsys.readouterr().err


def test_an_objective_of_another_kind_of_phase_is_explained(capsys):
    assert main(["train", "--config=coco_tokseq", "--config.smooth.objective=wsil-d"]) == 2
    assert "is 'wsil-d', but the config made that phase for smoothed" in capsys.readouterr().err


def test_cocos_download_must_have_the_checksum_that_tfds_records(tmp_path):
    import tensorflow_datasets

    recorded = Path(tensorflow_datasets.__file__).with_name("url_checksums") / "coco_captions.txt"
    assert f"{download.COCO_URL}\t{download._BYTES}\t{download._SHA256}" in recorded.read_text()
    (path := tmp_path / "annotations.zip").write_bytes(b"PK")
    with pytest.raises(Exception, match="its SHA-256 is not that of COCO's file"):
        download._check(path, download.COCO_URL)


def test_a_real_image_model_gives_features(tmp_path):
    import torch
    import transformers
    from PIL import Image

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
    (model := transformers.ResNetModel(config).eval()).save_pretrained(folder := tmp_path / "model")
    (processor := transformers.ConvNextImageProcessor(size={"shortest_edge": 32})).save_pretrained(
        folder
    )
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    (photo := Image.fromarray(pixels)).save(tmp_path / "a.png")
    flags = "--kind=pooled", f"--model={folder}", f"--out={tmp_path}/out"
    assert main(["features", str(tmp_path / "a.png"), *flags]) == 0
    with torch.no_grad():
        expected = model(**processor(photo, return_tensors="pt")).pooler_output.ravel()
    np.testing.assert_allclose(np.load(tmp_path / "out" / "a.npy").ravel(), expected, atol=1e-2)
