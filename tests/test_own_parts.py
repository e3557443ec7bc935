"""A model, a reward and data that nwsil does not ship."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nwsil
from nwsil.config import check_config
from nwsil.main import main
from tests.training import tiny

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_parts.py"
PARTS = """
import numpy as np

def pairs(split):
    return [(f"eins {n}", f"one {n}") for n in range(30)]

def sentences(split):
    return [f"Line {n}." for n in range(30)] if split == "train" else []

def styled(split):
    return [(f"{word} {n}", word) for word in ("calm", "loud") for n in range(9)]

def videos(split):
    return [{"id": split, "captions": ["a cat"] * 5, "features": np.ones((4, 3))}]

def broken(split):
    yield 1 / 0

def on_the_host(words):
    return lambda tokens, *rest: np.asarray(tokens).sum()

def per_token(words):
    return lambda tokens, *rest: tokens
"""


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    return tmp_path / "parts.py"


def test_the_example_learns_its_own_reward_and_runs_from_its_folder_alone(tmp_path):
    config, run = shutil.copy(EXAMPLE, tmp_path), tmp_path / "run"
    assert main([f"--config={config}", f"--workdir={run}"]) == 0
    before, after = (json.loads((run / x / "test_outputs.json").read_text()) for x in ("mle", "rl"))
    right = [
        sum(x["text"].endswith(x["references"][2][-5:-1]) for x in one) for one in (before, after)
    ]
    assert right[0] <= 5 and right[1] >= 18

    Path(config).unlink()
    with pytest.raises(nwsil.InputError, match="trust_code=True"):
        nwsil.load(run)
    blue_boat = np.isin(range(9), [2, 5])
    assert nwsil.load(run, trust_code=True).generate([blue_boat]) == ["a boat that is blue"]


@pytest.mark.parametrize(
    ("task", "function", "fields", "word"),
    [
        ("translation", "pairs", {"data__units": "words"}, "one"),
        ("text", "sentences", {}, "Line"),
        ("style", "styled", {"data__styles": "calm,loud"}, "loud"),
        ("video", "videos", {}, "cat"),
    ],
)
def test_every_task_with_data_takes_a_loader(parts, task, function, fields, word):
    phases = {"p": "autoencoder" if task == "style" else "mle"}
    config = tiny.config(task, phases, data__loader=f"{parts}:{function}", **fields)
    loaded = check_config(config).load_task()
    assert loaded.data_name == function
    assert word in loaded.pipeline.vocabulary.words


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("data.loader={}:broken", "parts.py, line 17: ZeroDivisionError"),
        ("data.loader={}:pairs", 'train example 1: expected an object with "id"'),
        ("data.loader={}:absent", "defines no function or class absent"),
        ("data.loader=absent.py:toys", "absent.py, which does not exist"),
        ("data.loader=no_such_module:toys", "No module named"),
        ("data.loader=toys", "Write it as FILE.py:NAME"),
        ("model.kind={}:pairs", "must subclass nwsil.Generator"),
        ("model.kind=nwsil:Generator", "The model failed in"),
        ("rl.reward.function={}:on_the_host", "line 20: TracerArrayConversionError"),
        ("rl.reward.function={}:per_token", "must give one number"),
        ("rl.reward.own=0", "Set both"),
    ],
)
def test_a_faulty_part_is_named_before_training(parts, flags, message, tmp_path, capsys):
    flag = "--config." + flags.format(parts)
    assert main([f"--config={EXAMPLE}", f"--workdir={tmp_path / 'run'}", flag]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
