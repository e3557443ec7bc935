"""The readers of free text and of styled text."""

import gzip
import re

import pytest
from nltk.tokenize import NLTKWordTokenizer

from nwsil.data.io.files import read_lines
from nwsil.data.sentences.corpus import CorpusSettings, LineSettings, load_corpus
from nwsil.data.sentences.styles import StyleDataSettings, load_styles
from tests.data.samples import refusal

LINES = [f"Café number {n} isn't open." for n in range(40)]


def write(folder, **files):
    for name, lines in files.items():
        (folder / name.replace("_", ".")).write_text("".join(f"{x}\n" for x in lines), "utf-8")
    return str(folder)


def test_one_file_is_cut_into_three_splits_that_share_no_line(tmp_path):
    write(tmp_path, mine_txt=LINES)
    corpus = load_corpus(CorpusSettings(file=str(tmp_path / "mine.txt")))
    assert {name: len(split) for name, split in corpus.splits.items()} == {
        "train": 34,
        "val": 2,
        "test": 4,
    }
    assert sorted(x for split in corpus.splits.values() for x in split) == sorted(LINES)


def test_a_folder_keeps_the_splits_that_it_has(tmp_path):
    corpus = load_corpus(CorpusSettings(dir=write(tmp_path, train_txt=LINES, dev_txt=["a b"])))
    assert corpus.splits["val"] == ["a b"]
    assert (len(corpus.splits["train"]), len(corpus.splits["test"])) == (36, 4)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\n \n\n").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, save):
    write(tmp_path, plain=LINES)
    (tmp_path / "other").write_bytes(save("\n".join(LINES)))
    plain, other = (load_corpus(CorpusSettings(file=str(tmp_path / n))) for n in ("plain", "other"))
    assert plain.splits == other.splits


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "has no sentences"),
        (["", "  "], "has no sentences"),
        (LINES[:3], "has 3 sentence(s). It needs at least 4"),
        (["a", "word " * 2000], "line 2 has 2,000 words"),
    ],
)
def test_a_corpus_that_cannot_be_used_is_named(tmp_path, lines, message):
    found = refusal(load_corpus, CorpusSettings(dir=write(tmp_path, train_txt=lines)))
    assert str(tmp_path / "train.txt") in found
    assert message in found


def test_a_wrong_place_is_refused_with_the_cure(tmp_path):
    folder = write(tmp_path, mine_txt=LINES)
    assert "no train.txt (it holds mine.txt)" in refusal(load_corpus, CorpusSettings(dir=folder))
    assert "config.data.file" in refusal(load_corpus, CorpusSettings(dir=f"{folder}/mine.txt"))


def test_captions_are_cut_as_nltk_cuts_them(real_data):
    lines = list(read_lines(real_data / "texygen-coco" / "train.txt"))
    theirs = ([re.sub("``|''", '"', w) for w in NLTKWordTokenizer().tokenize(x)] for x in lines)
    same = [LineSettings().words(line) == words for line, words in zip(lines, theirs, strict=True)]
    assert sum(same) > 0.99 * len(lines)


STYLES = {"train_0": LINES, "train_1": LINES[:20], "test_0": ["bad", "", "cold"], "test_1": ["hot"]}
REWRITES = {"reference0_0": ["good", "", "warm", ""], "reference0_1": ["icy"]}


def test_each_test_sentence_gets_its_own_rewrites(tmp_path, caplog):
    folder = write(tmp_path, **STYLES, **REWRITES)
    (tmp_path / "reference1.0").write_bytes(b"d\xe9cor\n\nmild")
    train, _, test = load_styles(StyleDataSettings(dir=folder)).splits.values()
    assert train.styles.tolist() == [0] * 38 + [1] * 19
    assert test.sentences == ["bad", "cold", "hot"]
    assert test.rewrites == [["good", "d\ufffdcor"], ["warm", "mild"], ["icy"]]
    assert "reference1.0, line 1: replaced bytes" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train_1": []}, "train.1 has no sentences"),
        ({"train_1": None}, "the style 1 has no examples"),
        ({"reference0_0": ["good"]}, "reference0.0 has 1 lines, but"),
        ({"reference0_0": ["", "good", "warm"]}, "Line 1 is blank in one of"),
        ({"reference0_1": None}, "Add reference0.1"),
        ({"test_1": None}, "rewrites test.1"),
    ],
)
def test_styles_that_cannot_be_used_are_named(tmp_path, files, message):
    files = {name: x for name, x in (STYLES | REWRITES | files).items() if x is not None}
    found = refusal(load_styles, StyleDataSettings(dir=write(tmp_path, **files)))
    assert str(tmp_path) in found
    assert message in found


def test_yelp_has_four_rewrites_of_each_test_sentence(real_data):
    splits = load_styles(StyleDataSettings(dir=str(real_data / "yelp"))).splits
    assert [len(split.sentences) for split in splits.values()] == [178_536, 4000, 1000]
    assert [len(own) for own in splits["test"].rewrites] == [4] * 1000
