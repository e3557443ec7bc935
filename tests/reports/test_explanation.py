import xml.etree.ElementTree as ElementTree

import numpy as np
import ot
import pytest
from matplotlib.image import imread

import nwsil
from nwsil.__main__ import main

PAIR = "A puppy naps on a sofa.", "a dog on a couch"


def test_the_plan_is_optimal_and_matches_synonyms():
    found = nwsil.explain(*PAIR)
    assert found.score == pytest.approx(
        -100 * ot.emd2([], [], -found.cosine.astype(float)), abs=0.05
    )
    assert found.score == pytest.approx(
        nwsil.score(*PAIR, metrics="Wasserstein").metrics["Wasserstein"], abs=0.2
    )
    np.testing.assert_allclose(found.plan.sum(1), 1 / 6, atol=1e-3)
    np.testing.assert_allclose(found.plan.sum(0), 1 / 5, atol=1e-3)
    assert found.plan.argmax(1)[[0, 1, 4, 5]].tolist() == [0, 1, 3, 4]


def test_the_command_prints_and_draws_text_as_text(tmp_path, capsys):
    for name in ("plan.svg", "plan.png"):
        assert main(["explain", "a $x^$ <b> sofa", "a couch", f"--out={tmp_path / name}"]) == 0
    assert "sofa  couch" in capsys.readouterr().out
    assert ElementTree.parse(tmp_path / "plan.svg").getroot().tag.endswith("svg")
    assert imread(tmp_path / "plan.png").std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"), [(["...", "a"], "has 0 words"), (["a", "a", "--out=x.doc"], ".png")]
)
def test_bad_input_is_refused(arguments, message, capsys):
    assert main(["explain", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "pair",
    [PAIR, ("It rained all day. The dog slept in.", "The dog slept in, as it rained all day.")],
)
def test_wasserstein_fs_points_add_up_to_its_score(pair):
    found = nwsil.explain(*pair)
    expected = nwsil.score(*pair, metrics="Wasserstein-F").metrics["Wasserstein-F"]
    assert found.wasserstein_f.score == pytest.approx(expected, abs=0.01) and expected > 5
    assert f"Wasserstein-F: {expected:.1f}" in str(found)


def test_a_long_text_is_explained_sentence_by_sentence(tmp_path):
    lines = [f"Room {n} has {n + 100} beds and a view." for n in range(30)]
    found = nwsil.explain(" ".join(lines[::-1]), " ".join(lines))
    assert found.metric == "Wasserstein-F" and found.score > 99
    assert found.plan.argmax(1).tolist() == list(range(30))[::-1]
    found.save(tmp_path / "plan.png")
    assert imread(tmp_path / "plan.png").std() > 0.05
