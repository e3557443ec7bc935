import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

from nwsil.data import vector_files
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS
from nwsil.data.vectors import load_vectors
from tests.data.samples import refusal

GLOVE = "owl 3.0 4.0 0.0\nbat 0 0 -2e-1\ncafé 1 2 2\n"


@pytest.fixture
def load(tmp_path):
    def load(text, words=("owl", "bat")):
        (tmp_path / "words.vec").write_bytes(text.encode())
        return load_vectors(words, str(tmp_path / "words.vec"))

    return load


@pytest.mark.parametrize(
    "text",
    [
        GLOVE,
        "3 3\n" + GLOVE.replace("\n", " \n"),
        "\ufeff3 3\r\n" + GLOVE.replace("\n", "\r\n\r\n"),
        GLOVE.replace(" ", "\t").rstrip(),
        GLOVE.replace("é", "e\u0301"),
        "owl feather 9 9 9\n. . . 1 1 1\nowl\u00a0egg 7 8 9\n" + GLOVE,
    ],
    ids=["glove", "fasttext", "windows", "tabs", "decomposed", "keys with spaces"],
)
def test_rows_are_unit_vectors_in_the_order_asked(load, text):
    table, found = load(text, ["café", "newt", "owl", "bat"])
    expected = [[1 / 3, 2 / 3, 2 / 3], [0, 0, 0], [0.6, 0.8, 0], [0, 0, -1]]
    np.testing.assert_allclose(table, expected, atol=1e-7)
    assert table.dtype == np.float32
    assert found.tolist() == [True, False, True, True]


def test_the_exact_case_wins_and_then_the_first(load):
    table, _ = load("Owl 1 0\nowl 0 1\nBat 1 0\nBAT 0 1\n")
    assert table.tolist() == [[0, 1], [1, 0]]


def test_special_tokens_and_zero_vectors_are_not_found(load):
    table, found = load("<unk> 1 1\nowl 0 0\nbat 0 5\n", [*SPECIAL_WORDS, "owl", "bat"])
    assert found.tolist() == [False] * 5 + [True]
    assert not table[:5].any()


def test_low_coverage_is_reported(load, caplog):
    load(GLOVE)
    assert not caplog.text
    load(GLOVE, ["owl", "newt"])
    assert "only 1 of 2 words" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "line 1: found ''"),
        ("owl,1,2\n", "line 1: found 'owl,1,2'"),
        ("4 3\n" + GLOVE, "has 3 vectors, but its first line promises 4"),
        (GLOVE + "newt 0.5 0.", "line 4: found 2 numbers"),
        ("owl 1 2\nbat 0.5 1 2\nnewt 1 2\n", "line 2: found 3 numbers"),
        ("owl 1 2\nbat 1e-05 1 2\nnewt 1 2\n", "line 2: found 3 numbers"),
        ("owl n/a 1.0 2.0\nbat 0.5 1.0 2.0\n", "the first line implies 2"),
        ("owl 1 2\nbat 1 two\n", "line 2: could not convert"),
        ("owl 1 2\nbat 1 nan\n", "line 2: the vector of 'bat' is not finite"),
        ("owl 1 2\nbat 1 1e300\n", "line 2: the vector of 'bat' is not finite"),
        ("1 2\nowl \0\0\0?\0\0\0?", "line 2: these bytes are not UTF-8"),
    ],
)
def test_bad_files_are_named(load, text, expected):
    message = refusal(load, text)
    assert "words.vec" in message and expected in message


def test_the_default_vectors_are_wordllamas():
    words = ["sofa", "skateboarder", "t-shirt", "café"]
    # In another process, as importing wordllama reconfigures logging.
    script = """if True:
        import json, pathlib, sys, wordllama
        folder = pathlib.Path(wordllama.__file__).parent
        model = wordllama.WordLlama.load(cache_dir=folder, disable_download=True)
        print(json.dumps(model.embed(sys.argv[1:], norm=True).tolist()))
    """
    expected = json.loads(subprocess.check_output([sys.executable, "-c", script, *words]))
    np.testing.assert_allclose(load_vectors(words).table, expected, atol=1e-5)


def test_a_real_fasttext_file(real_data):
    path = real_data / "vectors" / "en-300d.vec.gz"
    with gzip.open(path, "rt", encoding="utf-8") as stream:
        rows = [line.split() for line in stream][1::50]
    rows = [row for row in rows if not any(map(str.isdigit, row[0]))]  # Those go by their value.
    expected = np.array([row[1:] for row in rows], float)
    table, _ = load_vectors([row[0] for row in rows], str(path))
    np.testing.assert_allclose(table * np.linalg.norm(expected, axis=1)[:, None], expected, 1e-5)


def test_a_file_is_read_again_only_for_new_words_or_after_a_change(tmp_path, monkeypatch):
    readings, read_lines = [], vector_files.read_lines
    monkeypatch.setattr(
        vector_files, "read_lines", lambda *x, **y: readings.append(x) or read_lines(*x, **y)
    )
    (path := tmp_path / "words.vec").write_text(GLOVE, "utf-8")
    for words, count in ((["owl", "bat"], 1), (["bat"], 1), (["café", "owl"], 2)):
        load_vectors(words, str(path))
        assert len(readings) == count
    path.write_text("owl 0 1 0\n")
    assert load_vectors(["owl"], str(path)).table.tolist() == [[0, 1, 0]]
