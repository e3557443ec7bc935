import contextlib
import io
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from nwsil.__main__ import main
from nwsil.errors import InputError
from nwsil.runs.lock import WorkdirLock
from nwsil.studies import conduct, store
from nwsil.studies.plan import read_study
from tests.training import tiny

SHIPPED = sorted(Path(__file__).parents[2].glob("studies/*.toml"))
STUDY = """
config = "tiny_config.py"
seeds = [0, 1]
metrics = ["CIDEr", "Distinct", "CHAIR-s"]

[systems.Longer]
tune = [{ b.learning_rate = 1e-9 }, { b.learning_rate = 1e30 }, { b.learning_rate = 0.02 }]

[systems."First phase"]
phases = "a"
transport.masses = "idf"
"""


def write(folder, text=STUDY):
    tiny.config_file(folder, "captioning", {"a": "mle", "b": "mle"}, b__steps=100, log_every=50)
    (folder / "study.toml").write_text(text)
    return ["study", str(folder / "study.toml"), f"--workdir={folder / 'runs'}", "--json"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        patch.setattr(jax, "clear_caches", lambda: None)
        assert main(write(folder)) == 0
    return folder, json.loads(out.getvalue())


def sources(found, system):
    return found["comparison"]["systems"][system]["sources"]


def test_the_setting_is_chosen_on_validation_and_only_it_meets_the_test_split(finished):
    folder, found = finished
    slow, diverged, fast = (trial["val"] for trial in found["systems"]["Longer"]["trials"])
    assert diverged is None
    assert fast["CIDEr"] > slow["CIDEr"]
    assert found["systems"]["Longer"]["chosen"] == {"b.learning_rate": 0.02}
    tested = {path.parent for path in folder.glob("runs/*/*/*/test_outputs.json")}
    assert tested == {folder / "runs" / x for x in sources(found, 0) + sources(found, 1)}
    # The first phase is shared, and the trials have a seed that is not reported.
    assert sorted(x.parent.name for x in folder.glob("runs/*/*/a")) == [
        "seed-0",
        "seed-1",
        "seed-100",
    ]
    assert json.loads((folder / "runs" / "study.json").read_text()) == found


def test_a_system_is_what_one_run_of_its_phases_gives(finished, tmp_path):
    folder, found = finished
    fields = ["--config.seed=1", "--config.b.learning_rate=0.02", f"--workdir={tmp_path}"]
    assert main(["train", f"--config={folder / 'tiny_config.py'}", *fields]) == 0
    own = folder / "runs" / sources(found, 0)[1]
    jax.tree.map(np.testing.assert_array_equal, *map(tiny.stored_arrays, (own, tmp_path / "b")))


def test_the_table_is_that_of_compare(finished, capsys):
    folder, found = finished
    systems = [
        f"{n}={','.join(str(folder / 'runs' / x) for x in sources(found, n))}" for n in (0, 1)
    ]
    assert main(["compare", *systems, "--metrics=CIDEr,Distinct,CHAIR-s", "--json"]) == 0
    compared, own = json.loads(capsys.readouterr().out), found["comparison"]
    assert [x["metrics"] for x in compared["systems"]] == [x["metrics"] for x in own["systems"]]


def test_a_moved_study_trains_nothing_again_and_waits_for_a_taken_run(
    finished, tmp_path, monkeypatch, capsys
):
    folder, found = finished
    shutil.copytree(folder / "runs", tmp_path / "runs")
    (lock := WorkdirLock((tmp_path / "runs" / sources(found, 0)[1]).parent)).acquire()
    monkeypatch.setattr(conduct.time, "sleep", lambda _: lock.release())
    monkeypatch.setattr(store, "train_experiment", None)
    assert main(write(tmp_path, STUDY.replace("{ b.learning_rate = 1e30 }, ", ""))) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["comparison"] == found["comparison"]
    assert "Waiting for another process" in printed.err


def test_a_seed_of_its_own_chooses_the_decoding_once(finished, tmp_path, monkeypatch, capsys):
    shutil.copytree(finished[0] / "runs", tmp_path / "runs")
    text = """config = "tiny_config.py"\nseeds = [0]\ntuning_seed = 1\n[systems.A]\nphases = "a"
    decodings = [{ method = "sample", temperature = 50 }, { method = "greedy" }]"""
    assert main(write(tmp_path, text)) == 0
    found = json.loads(capsys.readouterr().out)["systems"]["A"]
    hot, greedy = (trial["val"] for trial in found["trials"])
    assert greedy == finished[1]["systems"]["First phase"]["seeds"]["1"]["val"]
    assert hot["CIDEr"] != greedy["CIDEr"]
    best = "sample" if hot["CIDEr"] > greedy["CIDEr"] else "greedy"
    assert found["chosen"]["decode.method"] == best and list(found["seeds"]) == ["0"]
    monkeypatch.setattr(store, "train_experiment", None)
    assert main(write(tmp_path, text)) == 0


def test_runs_on_other_data_are_not_reused(finished, tmp_path, capsys):
    shutil.copytree(finished[0] / "runs", tmp_path / "runs")
    for path in tmp_path.glob("runs/*/*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": "other"}))
    assert main(write(tmp_path)) == 2
    assert "trained on other data" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = [0, 1]", "seeds = [0, 1", "not valid TOML"),
        ("[0, 1]", "[0, 0]", "List different ones"),
        ("seeds", "seed", "has the key 'seed'"),
        ('config = "tiny_config.py"', "", "names no config"),
        ('phases = "a"', "a.step = 3", "system First phase: There is no field config.a.step."),
        ('phases = "a"', "a.steps = [3, 4]", "List choices in tune"),
        ('phases = "a"', "tune.a.steps = 3", "Write tune as a list"),
        ('phases = "a"', "seed = 3", "sets seed itself"),
        ('phases = "a"', "decodings = 3", "Write decodings as a list"),
        ('phases = "a"', "decodings = [{ beam = 3 }]", "no field config.decode.beam."),
        ("metrics", "tuning_seed = -1\nmetrics", "Give one seed"),
        ('"Distinct"', '"G-score"', "have no G-score"),
    ],
)
def test_a_fault_is_named_before_anything_trains(old, new, message, tmp_path, capsys):
    assert main(write(tmp_path, STUDY.replace(old, new))) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("rewritten", "tests", "message"),
    [
        (True, True, "Training began"),
        (True, False, "no Human-BLEU"),
        (False, True, "no Human-BLEU"),
    ],
)
def test_a_metric_of_the_test_split_alone_can_be_asked_for(
    rewritten, tests, message, tmp_path, monkeypatch, capsys
):
    def begin(*_, **__):
        raise InputError("Training began.")

    for style, word in enumerate(("bad", "good")):
        for name in ["train", "dev", "test"] + ["reference0"] * rewritten:
            (tmp_path / f"{name}.{style}").write_text(f"the {name} soup was {word}\n" * 12)
    (tmp_path / "study.toml").write_text(
        'config = "yelp_wsil"\nmetrics = ["Human-BLEU"]\n[systems.A]\n'
    )
    monkeypatch.setattr(store, "train_experiment", begin)
    fields = [f"--set=data.dir={tmp_path}", f"--set=score_test={tests}"]
    assert main(["study", str(tmp_path / "study.toml"), f"--workdir={tmp_path}/runs", *fields]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_study_is_valid_and_its_numbers_are_kept(path):
    study = read_study(path, {})
    # A study that is run on several tasks has a file for each.
    files = [x for end in ("", "-*") for x in path.parent.glob(f"results/{path.stem}{end}.json")]
    assert files
    for kept in (json.loads(file.read_text())["systems"] for file in files):
        assert list(kept) == list(study.systems)
        for name, candidates in study.systems.items():
            is_shared = [*candidates[0].experiment.phases][-1] == study.shared_phase
            seeds = [study.tuning_seed] if is_shared else study.seeds
            assert list(kept[name]["seeds"]) == list(map(str, seeds))
            assert kept[name]["chosen"] in [
                x.tuned for one in candidates for x in one.decodings or [one]
            ]


def test_seeds_can_share_one_start(finished, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    shutil.copytree(finished[0] / "runs", tmp_path / "runs")
    text = STUDY.replace("metrics", 'shared_phase = "a"\nmetrics').replace('"CHAIR-s"', '"NLL"')
    text = re.sub("tune = .*", "b.learning_rate = 0.02", text)
    assert main(write(tmp_path, text)) == 0
    found = json.loads(capsys.readouterr().out)
    [start] = (tmp_path / "runs" / x for x in sources(found, 1))
    assert start.parent.name == "seed-100"
    later = [tmp_path / "runs" / x for x in sources(found, 0)]
    configs = [json.loads((x.parent / "run.json").read_text())["config"] for x in later]
    assert [(x["seed"], x["init_from"]) for x in configs] == [
        (n, str(start.parent)) for n in (0, 1)
    ]
    assert not {*sources(found, 0)} & {*sources(finished[1], 0)}

    write(tmp_path, text.replace('phase = "a"', 'phase = "c"'))
    with pytest.raises(InputError, match=r"shared_phase is 'c'\. Choose one of: a, b"):
        read_study(tmp_path / "study.toml", {})
