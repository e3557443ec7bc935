"""TFDS's real builders prepare tiny archives made here. Nothing is downloaded."""

import io
import json
import socket
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.load import load_pair_data
from nwsil.data.pairs.parallel_text import completed
from nwsil.data.pairs.settings import TextToTextDataSettings, TranslationDataSettings
from nwsil.data.tfds.readers import read_tfds_captions, read_tfds_translation
from nwsil.errors import InputError
from nwsil.runs.migration import Past, pair_reading
from nwsil.tasks.captions.images import CaptioningSettings, DataSettings, ImageCaptionTask
from tests.special import FIRST_WORD

tfds = pytest.importorskip("tensorflow_datasets")
pytest.importorskip("array_record")


@pytest.fixture(autouse=True)
def archives(tmp_path, monkeypatch):
    """Maps the last part of an address to the files of the archive that stands in for it."""
    import promise
    from etils import epath
    from tensorflow_datasets.core.utils import gcs_utils

    contents = {}

    def download(_, resource):
        name = getattr(resource, "url", resource).rpartition("/")[2]
        path = tmp_path / name
        if not path.exists():
            _write_archive(path, contents[name])
        return promise.Promise.resolve(epath.Path(path))

    def refuse(*arguments, **_):
        pytest.fail(f"tried to reach the network: {arguments}")

    monkeypatch.setattr(tfds.download.DownloadManager, "_download_or_get_cache", download)
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "default"))
    monkeypatch.setenv("NWSIL_OFFLINE", "0")
    return contents


def _write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))


def _prepare(folder, features, splits):
    class TinySet(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        name = "tiny_set"

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {name: self._generate_examples(rows) for name, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    TinySet(data_dir=folder).download_and_prepare(file_format="array_record")
    return str(folder)


def _rows(count):
    return [{"de": f"Tür {number}", "en": f"door {number}"} for number in range(count)]


def test_bytes_that_are_not_text_are_refused_with_their_example(tmp_path):
    splits = {"train": [{"de": b"T\xfcr", "en": "door"}], "dev": _rows(1), "test": _rows(1)}
    folder = _prepare(tmp_path, tfds.features.Translation(("de", "en")), splits)
    with pytest.raises(InputError, match=r"split train, example 0: de has bytes that are not UTF"):
        list(read_tfds_translation("tiny_set", folder, "de", "en").examples("train"))


def test_wmt14_is_prepared_and_read_without_tensorflow(archives, tmp_path, monkeypatch):
    def both(stem, german, english):
        return {f"{stem}.de": german, f"{stem}.en": english}

    archives["training-parallel-europarl-v7.tgz"] = both(
        "training/europarl-v7.de-en", "Die Tür.\nDas Haus.\n", "The door.\nThe house.\n"
    )
    archives["training-parallel-commoncrawl.tgz"] = both("commoncrawl.de-en", "Ja!\n", "Yes!\n")
    archives["training-parallel-nc-v9.tgz"] = both(
        "training/news-commentary-v9.de-en", "Nein.\n", "No.\n"
    )
    archives["dev.tgz"] = both("dev/newstest2013", "Ein Haus.\n", "A house.\n") | {
        "dev/newstest2014-deen-src.de.sgm": '<seg id="1">Eine Tür.</seg>\n',
        "dev/newstest2014-deen-ref.en.sgm": '<seg id="1">A door.</seg>\n',
    }
    # As for a split of gigabytes, which is shuffled on disk.
    monkeypatch.setattr("tensorflow_datasets.core.shuffle.MAX_MEM_BUFFER_SIZE", 0)
    settings = TranslationDataSettings(
        tfds="wmt14_translate/de-en", dir=str(tmp_path / "tfds"), source="en", target="de"
    )
    data = load_pair_data(find_corpus(settings), settings, 50)

    def sentences(ids, tokenizer):
        return [tokenizer.decode(ids.values[start:]) for start in ids.offsets[:-1]]

    sides = sentences(data.train_source, data.source), sentences(data.train_target, data.target)
    assert dict(zip(*sides, strict=True)) == {
        "The door.": "Die Tür.",
        "The house.": "Das Haus.",
        "Yes!": "Ja!",
        "No.": "Nein.",
    }
    assert data.held_out["val"] == [("A house.", ["Ein Haus."])]
    assert data.held_out["test"] == [("A door.", ["Eine Tür."])]
    assert data.notice == ""
    assert "tensorflow" not in sys.modules

    monkeypatch.setenv("NWSIL_OFFLINE", "1")
    assert load_pair_data(find_corpus(settings), settings, 50).fingerprint == data.fingerprint


def test_coco_captions_is_prepared_and_read_without_tensorflow(archives, tmp_path, monkeypatch):
    split_of = {1: "train", 2: "train", 3: "restval", 4: "val", 5: "test"}
    categories = [{"id": number + 1, "name": f"thing {number}"} for number in range(80)]

    def instances(ids):
        images = [{"id": i, "file_name": f"{i}.jpg", "width": 200, "height": 100} for i in ids]
        box = {"area": 1, "iscrowd": 0, "bbox": [20, 30, 100, 20]}
        found = [box | {"id": i, "image_id": i, "category_id": i} for i in ids if i != 2]
        return json.dumps({"images": images, "categories": categories, "annotations": found})

    karpathy = [
        {"filename": f"{i}.jpg", "split": split, "sentences": [{"sentid": i, "raw": f"Café {i}."}]}
        for i, split in split_of.items()
    ]
    for part, ids in {"train2014": (1, 2), "val2014": (3, 4, 5)}.items():
        archives[f"{part}.zip"] = {f"{part}/{i}.jpg": "no decoder could read this" for i in ids}
        annotations = archives.setdefault("annotations_trainval2014.zip", {})
        annotations[f"annotations/instances_{part}.json"] = instances(ids)
    for unused in ("test2014", "test2015", "image_info_test2014", "image_info_test2015"):
        archives[f"{unused}.zip"] = {"unused": ""}
    archives["caption_datasets.zip"] = {"dataset_coco.json": json.dumps({"images": karpathy})}

    data = read_tfds_captions("coco_captions", str(tmp_path / "tfds"))
    assert {name: sorted(split.ids) for name, split in data.splits.items()} == {
        "train": ["1", "2", "3"],
        "val": ["4"],
        "test": ["5"],
    }
    assert data.splits["test"].captions == [["Café 5."]]
    assert data.splits["test"].objects == [[("thing 4", (0.35, 0.4, 0.5, 0.2))]]
    assert data.splits["train"].objects[data.splits["train"].ids.index("2")] == []
    assert data.labels == ("thing 0", "thing 2")

    monkeypatch.setenv("NWSIL_OFFLINE", "1")
    again = read_tfds_captions("coco_captions", str(tmp_path / "tfds"))
    assert again.splits == data.splits
    settings = DataSettings(tfds="coco_captions", dir=str(tmp_path / "tfds"), min_count=1)
    task = ImageCaptionTask(CaptioningSettings(data=settings), Past())
    assert task.pipeline.vocabulary.words[FIRST_WORD] == "café"
    assert task.split("val").inputs(np.array([0])).shape == (1, 3 * len(data.labels))
    with pytest.raises(InputError, match="no translations from de to en"):
        read_tfds_translation("coco_captions", str(tmp_path / "tfds"), "de", "en")


def test_missing_splits_are_cut_from_training(tmp_path):
    folder = _prepare(tmp_path, tfds.features.Translation(["de", "en"]), {"train": _rows(50)})
    corpus = completed(whole := read_tfds_translation("tiny_set", folder, "de", "en"))
    splits = [[(x, y) for x, (y,) in corpus.examples(split)] for split in ("train", "val", "test")]
    assert list(map(len, splits)) == [40, 5, 5]
    assert {pair for split in splits for pair in split} == {(r["de"], r["en"]) for r in _rows(50)}
    assert "5 for val and 5 for test" in corpus.notice
    assert read_tfds_translation("tiny_set", folder, "en", "de").stamp != whole.stamp
    earlier = pair_reading(Past(is_version_1=True)).finish(whole)
    assert [x for x, _ in earlier.examples("test")] == [x for x, _ in whole.examples("train")][45:]


def test_variable_languages_keep_the_examples_that_have_both(tmp_path):
    feature = tfds.features.TranslationVariableLanguages(["de", "en", "fr"])
    rows = [{"de": "ja", "en": "yes", "fr": "oui"}, {"en": "no", "fr": "non"}]
    splits = {name: [{"translations": r} for r in rows] for name in ("train", "dev", "test")}
    folder = _prepare(tmp_path, tfds.features.FeaturesDict({"translations": feature}), splits)
    corpus = read_tfds_translation("tiny_set", folder, "de", "en")
    assert list(corpus.examples("val")) == [("ja", ("yes",))]


def test_unusable_sets_are_refused_with_the_cause(tmp_path):
    folder = _prepare(tmp_path, tfds.features.Translation(["de", "en"]), {"train": _rows(20)})
    with pytest.raises(InputError, match="from fr to en: it offers de, en"):
        read_tfds_translation("tiny_set", folder, "fr", "en")
    with pytest.raises(InputError, match="lacks image/id, captions, objects"):
        read_tfds_captions("tiny_set", folder)
    with pytest.raises(InputError, match="TFDS has no set wmt14_translat"):
        read_tfds_translation("wmt14_translat", folder, "de", "en")
    with pytest.raises(InputError, match="xx-en"):
        read_tfds_translation("wmt14_translate/xx-en", folder, "xx", "en")

    (shard,) = Path(folder).rglob("*.array_record*")
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(InputError, match="Delete that folder"):
        list(read_tfds_translation("tiny_set", folder, "de", "en").examples("train"))

    (info,) = Path(folder).rglob("dataset_info.json")
    info.write_text(info.read_text().replace('"array_record"', '"tfrecord"'))
    with pytest.raises(InputError, match="not in the array_record format"):
        read_tfds_translation("tiny_set", folder, "de", "en")


def test_offline_forbids_preparing(tmp_path, monkeypatch):
    monkeypatch.setenv("NWSIL_OFFLINE", "1")
    with pytest.raises(InputError, match=r"not prepared in .* NWSIL_OFFLINE=1"):
        read_tfds_translation("wmt14_translate/fr-en", str(tmp_path), "fr", "en")


def test_any_set_of_text_is_grouped_by_its_source(tmp_path):
    features = tfds.features.FeaturesDict(
        {"concept_set_id": np.int32, "concepts": tfds.features.Sequence(np.str_), "target": np.str_}
    )
    rows = [
        {"concept_set_id": n, "concepts": ["dog", f"toy{n % 3}"], "target": f"Text {n}."}
        for n in range(6)
    ]
    folder = _prepare(
        tmp_path, features, {"train": rows, "validation": rows[:1], "test": rows[1:2]}
    )
    settings = TextToTextDataSettings(tfds="tiny_set", dir=folder)
    data = load_pair_data(find_corpus(settings), settings, 0)
    found = {source: sorted(texts) for source, texts in map(data.example, range(3))}
    assert found == {f"dog, toy{n}": [f"Text {n}.", f"Text {n + 3}."] for n in range(3)}
    assert data.held_out["val"] == [("dog, toy0", ["Text 0."])]
