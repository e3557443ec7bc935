import itertools
import random

import numpy as np
import pytest

import nwsil
from tests.coco_tools import stanford

METRICS = "Wasserstein,Wasserstein-IDF,Wasserstein-Pooled,Wasserstein-F"


@pytest.fixture(params=["default", "file"])
def vectors(request, tmp_path):
    """A file's numbers lie side by side, as fastText's do."""
    if request.param == "default":
        return None
    rng = np.random.default_rng(0)
    number = rng.normal(size=100)
    rows = {word: number + 0.1 * rng.normal(size=100) for word in ("1998", "1989", "42", "18")}
    rows |= {word: rng.normal(size=100) for word in ("km", "a", "two")}
    lines = (" ".join([word, *map(str, row)]) for word, row in rows.items())
    (path := tmp_path / "v.txt").write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    "pair",
    [
        "1998 1989",
        "-42 42",
        "\u221242 42",
        "5.2 2.5",
        "52 5.2",
        "11 1",
        "2021-03-04 2021-04-03",
        "10:30 13:00",
        "b52 b25",
        "15km 51km",
        "3/4 4/3",
        "xiv xvi",
        "sixteen sixty",
        "forty-two twenty-four",
    ],
)
def test_different_numbers_are_clearly_different(pair, vectors):
    found = nwsil.score(*pair.split(), metrics=METRICS, vectors=vectors)
    assert max(found.metrics.values()) < 45


@pytest.mark.parametrize(
    "pair",
    ["1,000 1000", "3.50 3.5", "+7 7", ".5 0.5", "\u221242 -42", "forty-two 42", "\uff12\uff15 25"],
)
def test_spellings_of_one_number_are_equal(pair, vectors):
    output, reference = pair.split()
    found = nwsil.score(output, reference, metrics=METRICS, vectors=vectors)
    assert min(found.metrics.values()) > 99.9
    reward = nwsil.TextReward([["a"], ["two"]], vectors=vectors)
    assert reward(completions=[output], references=[reference])[0] > 0.999


def test_no_two_of_many_numbers_are_alike_and_small_ones_keep_their_names():
    numbers = [str(x) for x in random.Random(0).sample(range(-5000, 5000), 1500)]
    rows = nwsil.word_vectors(numbers)
    assert (rows @ rows.T - np.eye(len(rows))).max() < 0.4
    digit, name, other = nwsil.word_vectors(["2", "two", "three"])
    assert digit @ name > 0.6 and digit @ other < 0.2


def test_signs_are_kept_as_the_coco_tools_keep_them():
    parts = ["-42", "+3", "3-4", "-0.5", "-1,000", "(-3)", "x=-2", "a-1", "--5", "-", "$-5", "-.5"]
    texts = [" ".join(pair) for pair in itertools.product(parts, parts)]
    assert list(map(nwsil.tokenize, texts)) == stanford(texts)
