"""Which parameters a phase hands on."""

import json
import shutil

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.data.captions.demo import demo_captions
from tests.training import tiny

# The second phase wrecks the model.
FIELDS = {"a__steps": 100, "b__steps": 8, "b__learning_rate": 3.0, "b__validate_every": 4}
FIELDS |= {"log_every": 50}


def command(folder):
    config = tiny.config_file(folder, "captioning", {"a": "mle", "b": "mle"}, **FIELDS)
    return ["train", config, f"--workdir={folder / 'run'}"]


@pytest.fixture(scope="module")
def wrecked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrecked")
    assert main(command(folder)) == 0
    return folder


def test_a_phase_that_does_harm_keeps_its_start_and_says_so(wrecked, capsys):
    run = wrecked / "run"
    first, second = tiny.results(run)["phases"].values()
    assert second["kept_start"] and not first.get("kept_start")
    assert (second["val"], second["test"]) == (first["val"], first["test"])
    validated = [x for x in tiny.log(run / "b") if x["split"] == "val"]
    assert [x["step"] for x in validated] == [0, 4, 8]
    assert second["reached"]["val"]["CIDEr"] == validated[-1]["CIDEr"] < first["val"]["CIDEr"]
    tags = demo_captions().splits["val"].objects[:8]
    assert nwsil.load(run).generate(tags) == nwsil.load(run / "a").generate(tags)

    said = "b kept its starting parameters"
    assert main(command(wrecked)) == 0 and said in capsys.readouterr().out
    assert main(["compare", str(run)]) == 0
    assert "kept their starting parameters" in capsys.readouterr().out
    assert main(["report", str(run), f"--out={wrecked / 'page.html'}"]) == 0
    assert said in (wrecked / "page.html").read_text("utf-8")


def test_a_phase_may_be_told_to_keep_its_last(wrecked, tmp_path):
    start = [f"--config.init_from={wrecked / 'run' / 'a'}", "--config.phases=b"]
    assert main([*command(tmp_path), *start, "--config.b.select_by=last"]) == 0
    kept, other = (tiny.results(x / "run")["phases"]["b"] for x in (tmp_path, wrecked))
    assert not kept.get("kept_start") and kept["val"] == other["reached"]["val"]


def test_a_study_gives_what_such_a_phase_reached(wrecked, capsys):
    (wrecked / "study.toml").write_text('config = "tiny_config.py"\nseeds = [0]\n[systems.Both]\n')
    study = ["study", str(wrecked / "study.toml"), f"--workdir={wrecked / 'study'}"]
    assert main([*study, "--json"]) == 0
    (system,) = json.loads(capsys.readouterr().out)["comparison"]["systems"]
    reached = tiny.results(wrecked / "run")["phases"]["b"]["reached"]
    assert system["kept_start"] == [True]
    assert system["reached"][0]["CIDEr"] == pytest.approx(reached["test"]["CIDEr"])
    assert main(study) == 0 and "kept their starting parameters" in capsys.readouterr().out


def test_validation_decodes_as_the_run_will(wrecked, tmp_path):
    shutil.copytree(wrecked / "run", tmp_path / "run")
    hot = ["--config.decode.method=sample", "--config.decode.temperature=3"]
    start = [f"--config.init_from={wrecked / 'run' / 'a'}", "--config.phases=b"]
    assert main([*command(tmp_path), *hot, *start, f"--workdir={tmp_path / 'hot'}"]) == 0
    assert main([*command(tmp_path), *hot]) == 0
    sampled = tiny.results(tmp_path / "run")["phases"]["a"]["val"]["CIDEr"]
    assert tiny.log(tmp_path / "hot" / "b")[0]["CIDEr"] == sampled
    assert sampled != tiny.log(wrecked / "run" / "b")[0]["CIDEr"]


def test_a_phase_with_the_users_own_reward_is_chosen_by_it(wrecked, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def reward(completions, **kwargs):\n    return [-len(x) for x in completions]\n"
    )
    fields = {"b__reward__text_function": f"{tmp_path}/mine.py:reward", "b__reward__cider": 0.0}
    fields |= {"init_from": str(wrecked / "run" / "a"), "b__steps": 20, "b__learning_rate": 0.05}
    config = tiny.config_file(tmp_path, "captioning", {"b": "scst"}, **fields)
    assert main(["train", config, f"--workdir={tmp_path / 'run'}"]) == 0
    start, entry = (
        tiny.log(tmp_path / "run" / "b")[0],
        tiny.results(tmp_path / "run")["phases"]["b"],
    )
    texts = [x["text"] for x in json.loads((tmp_path / "run/b/val_outputs.json").read_text())]
    assert entry["val"]["Own-Reward"] == pytest.approx(-np.mean(list(map(len, texts))))
    assert (
        entry["val"]["Own-Reward"] > start["Own-Reward"] and entry["val"]["CIDEr"] < start["CIDEr"]
    )
