import random

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

import nwsil
from nwsil.data.io.files import read_json_lines, read_lines

NAMES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


def assert_equals_the_library(outputs, references, stem):
    found = nwsil.score(outputs, references, metrics=NAMES, stem=stem)
    peer = RougeScorer(NAMES, use_stemmer=stem)
    expected = list(map(peer.score_multi, references, outputs))
    for name in NAMES:
        values = [100 * one[name].fmeasure for one in expected]
        np.testing.assert_allclose([item[name] for item in found.items], values, atol=1e-9)
    assert found.signature.endswith(",stem" if stem else ",nostem")
    return found


@pytest.mark.parametrize("stem", [False, True])
def test_the_names_of_rouge_score_give_its_values(stem):
    rng = random.Random(0)
    words = str.split("The dogs dog running runs was #Guest# café 3.5 <unk> a , check-out")

    def text(least):
        lines = (rng.choices(words, k=rng.randint(least, 9)) for _ in range(rng.randint(1, 3)))
        return "\n".join(" ".join(line) for line in lines)

    outputs = [text(0) for _ in range(60)]
    assert_equals_the_library(outputs, [["a " + text(1), "a " + text(1)] for _ in outputs], stem)


@pytest.mark.parametrize("stem", [False, True])
def test_bart_on_dialogsum(real_data, stem):
    folder = real_data / "dialogsum"
    outputs = list(read_lines(next(folder.glob("outputs/bart-large.txt*"))))
    references = [[x["summary1"]] for x in read_json_lines(next(folder.glob("*test.jsonl*")))]
    found = assert_equals_the_library(outputs, references, stem).metrics
    if not stem:
        assert [found[x] for x in NAMES[:3]] == pytest.approx([43.85, 20.08, 37.24], abs=0.005)


def test_the_two_rouge_ls_keep_their_names():
    pair = "#Pupil# lost the map, so #Guide# draws a new one", "#Guide# draws #Pupil# a map."
    found = nwsil.score(*pair, metrics="rouge-l,rougel")
    assert found.metrics["ROUGE-L"] > found.metrics["rougeL"] == pytest.approx(40)
    assert "ROUGE-L:coco" in found.signature and "rouge:rouge-score" in found.signature
    with pytest.raises(nwsil.InputError, match="never stem"):
        nwsil.score(*pair, metrics="ROUGE-L", stem=True)
    assert "only the letters a to z" in str(nwsil.score("кот", "кот", metrics="rouge1").notes)
