"""Whole runs through the command line's entry point."""

import json
import shutil
import signal
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nwsil.__main__ import main as command
from nwsil.data.captions.demo import demo_captions
from nwsil.main import main
from nwsil.training.phase import Phase
from tests.training import tiny
from tests.training.tiny import assert_same_phase, results

PHASES = {"mle": "mle", "wsil": "wsil-d"}
FIELDS = {"checkpoint_every": 6, "wsil__samples": 2, "wsil__imitation__first_rate": 1.0}
LOGGED = {
    *("loss", "reward", "baseline", "advantage", "entropy", "length", "cut_off"),
    *("buffer_fill", "buffer_score", "transport_residual"),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The arguments and the folder of an unbroken run."""
    folder = tmp_path_factory.mktemp("finished")
    config = tiny.config_file(folder, "captioning", PHASES, **FIELDS)
    assert main([config, f"--workdir={folder / 'run'}"]) == 0
    return config, folder / "run"


def test_results_and_logs_have_their_documented_form(finished):
    _, run = finished
    found = results(run)
    assert found["data"] == "demo"
    assert "demo set" in found["notice"]
    assert list(found["phases"]) == list(PHASES)
    for split in ("val", "test"):
        assert {"BLEU-4", "CIDEr", "ROUGE-L", "Wasserstein"} <= found["phases"]["wsil"][
            split
        ].keys()
    lines = [line for line in tiny.log(run / "wsil") if line["split"] == "train"]
    assert [line["step"] for line in lines] == [4, 8, 12]
    assert set().union(*lines) >= LOGGED - {"buffer_score"}  # No input has come round again.
    board = EventAccumulator(str(run / "wsil" / "tensorboard")).Reload()
    charted = [event.value for event in board.Scalars("train/reward")]
    assert charted == pytest.approx([line["reward"] for line in lines], rel=1e-6)


def test_a_run_stopped_in_each_phase_and_resumed_equals_an_unbroken_one(
    finished, tmp_path, monkeypatch, capsys
):
    config, unbroken = finished
    tiny.signal_during(monkeypatch, 6, signal.SIGINT)
    assert [main([config, f"--workdir={tmp_path}"]) for _ in range(3)] == [130, 130, 0]
    for phase in PHASES:
        assert_same_phase(tmp_path / phase, unbroken / phase)
        ours, theirs = (results(x)["phases"][phase] for x in (tmp_path, unbroken))
        assert ours["test"] == theirs["test"]
    assert "demo set" in capsys.readouterr().out


def test_a_run_started_from_anothers_first_phase_equals_it(finished, tmp_path):
    config, run = finished
    own = [f"--workdir={tmp_path}", f"--config.init_from={run / 'mle'}", "--config.phases=wsil"]
    assert main([config, *own]) == 0
    assert_same_phase(tmp_path / "wsil", run / "wsil")


def test_a_finished_run_decodes_again_with_a_beam_a_list_and_an_ensemble(finished, tmp_path):
    config, run = finished
    shutil.copytree(run, tmp_path / "run")
    decode = {"method": "beam", "n_best": 2, "ensemble": run / "wsil"}
    flags = [f"--config.decode.{name}={value}" for name, value in decode.items()]
    assert main([config, f"--workdir={tmp_path / 'run'}", *flags]) == 0
    assert_same_phase(tmp_path / "run" / "mle", run / "mle")
    mixed, alone = (
        json.loads((tmp_path / "run" / phase / "test_outputs.json").read_text()) for phase in PHASES
    )
    for output in mixed:
        first, second = output["n_best"]
        assert first["text"] == output["text"] != second["text"]
        assert first["log_prob"] >= second["log_prob"]
    assert mixed[0]["n_best"] != alone[0]["n_best"]


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_good_checkpoint(
    finished, tmp_path, monkeypatch, capsys
):
    config, run = finished
    batches = Phase.batches

    def poisoned(phase, first, count):
        (call,) = batches(phase, first, count)
        inputs = call.batches.inputs * (np.nan if first >= 8 else 1)
        return [call._replace(batches=call.batches._replace(inputs=inputs))]

    monkeypatch.setattr(Phase, "batches", poisoned)
    assert main([config, f"--workdir={tmp_path}"]) == 1
    store = tmp_path / "mle" / "checkpoints"
    assert f"finite at step 9. The last good checkpoint is {store / '6'}" in capsys.readouterr().err
    assert [path.name for path in store.iterdir()] == ["6"]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(tiny.stored_arrays(tmp_path / "mle")))
    assert tiny.log(tmp_path / "mle") == tiny.log(run / "mle")[:2]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.data.min_count=200", "another vocabulary"),
        ("--config.data.min_count=200", "Its data is demo; config.data.min_count was 5"),
        ("--config.mle.learning_rate=0.5", "config.mle.learning_rate was 0.01 and is now 0.5"),
        ("--config.wsil.kl_weight=0.5", "config.wsil.kl_weight was 0.0 and is now 0.5"),
        ("--config.phases=wsil", "must start with them"),
    ],
)
def test_a_workdir_of_another_run_is_refused_and_left_alone(finished, flag, message, capsys):
    config, run = finished
    before = {path: path.read_bytes() for path in run.glob("*.json")}
    assert main([config, f"--workdir={run}", flag]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.glob("*.json")} == before


def test_parameters_of_another_shape_are_refused(finished, tmp_path, capsys):
    config, run = finished
    own = [f"--workdir={tmp_path}", f"--config.init_from={run}", "--config.model.hidden_size=8"]
    assert main([config, *own]) == 2
    assert "does not fit this run" in capsys.readouterr().err


def test_compare_finds_seeds_and_counts_a_shared_phase_once(finished, tmp_path, capsys):
    config, run = finished
    shutil.copytree(run, tmp_path / "copy")
    assert (
        main([config, f"--workdir={tmp_path / 'other'}", "--config.seed=1", "--config.phases=mle"])
        == 0
    )
    capsys.readouterr()
    runs = [run, tmp_path / "copy", tmp_path / "other"]
    assert command(["compare", *map(str, runs), "--json", "--metrics=all"]) == 0
    mle, wsil = json.loads(capsys.readouterr().out)["systems"]
    assert (mle["name"], wsil["name"]) == ("*/mle", "run/wsil")
    for name, found in mle["metrics"].items():
        assert found["seeds"] == [results(x)["phases"]["mle"]["test"][name] for x in runs[1:]]
    low, high = wsil["metrics"]["ROUGE-L"]["interval"]
    assert low <= results(run)["phases"]["wsil"]["test"]["ROUGE-L"] <= high

    outputs = run / "wsil" / "test_outputs.json"
    assert (
        command(
            [
                "score",
                f"--hypotheses={outputs}",
                f"--references={outputs}",
                "--json",
                "--metrics=BLEU,CIDEr,Wasserstein-IDF",
            ]
        )
        == 0
    )
    for name, value in json.loads(capsys.readouterr().out)["metrics"].items():
        assert value == pytest.approx(wsil["metrics"][name]["mean"])


def test_the_report_is_self_contained_and_keeps_captions_as_text(finished, tmp_path, capsys):
    run, page = shutil.copytree(finished[1], tmp_path / "run"), tmp_path / "report.html"
    path, hostile = run / "wsil" / "test_outputs.json", '</td><script src="x">&amp;'
    outputs = json.loads(path.read_text())
    path.write_text(json.dumps([outputs[0] | {"text": hostile}, *outputs[1:]]))
    assert command(["report", str(run), f"--out={page}"]) == 0

    parser, texts, tags = HTMLParser(), [], []
    parser.handle_data, parser.handle_starttag = texts.append, lambda *tag: tags.append(tag)
    parser.feed(page.read_text("utf-8"))
    links = [value for _, own in tags for name, value in own if name in ("src", "href")]
    assert [link[:18] for link in links] == ["data:image/svg+xml"]
    stored = json.loads((run / "wsil" / "buffer.json").read_text())["sample"][0]
    train = demo_captions().splits["train"]
    assert stored["references"] == train.captions[train.ids.index(stored["input"].split()[1][:-1])]
    cider = f"{results(run)['phases']['wsil']['test']['CIDEr']:.1f}"
    assert {hostile, cider, outputs[0]["references"][0], stored["input"]} <= set(texts)

    path.write_text("[1]")
    assert command(["report", str(run), f"--out={page}"]) == 2
    assert "not as nwsil wrote it" in capsys.readouterr().err


def test_the_report_bolds_only_a_significant_lead_and_marks_what_was_trained_on(finished, tmp_path):
    run, page = shutil.copytree(finished[1], tmp_path / "run"), tmp_path / "report.html"
    found = results(run)
    for phase, gain in zip(PHASES, (0, 1), strict=True):
        outputs = json.loads((path := run / phase / "test_outputs.json").read_text())
        for row, output in enumerate(outputs):  # A lead of 1 in each, of which one is steady.
            noisy = 500 + gain * (1 + 400 * (-1) ** row)
            output["statistics"] |= {"CIDEr": noisy, "ROUGE-L": 77 + gain, "Cut-off": 33 + gain}
        path.write_text(json.dumps(outputs))
        scores = {"CIDEr": 500 + gain, "ROUGE-L": 77 + gain, "Cut-off": 33 + gain}
        found["phases"][phase]["test"] |= scores
    (run / "results.json").write_text(json.dumps(found))
    assert command(["report", str(run), f"--out={page}"]) == 0
    text = page.read_text("utf-8")
    assert "<b>78.0</b><small>78.0 to 78.0" in text and "<b>33.0</b>" in text
    assert "<span>501.0</span>*" in text and "<span>500.0</span><small>" in text
    assert "paired bootstrap" in text


def test_a_table_marks_the_metrics_that_a_phase_was_trained_on(finished, capsys):
    asked = ["compare", str(finished[1]), "--metrics=CIDEr,ROUGE-L,Wasserstein,CHAIR-i"]
    assert command([*asked, "--json"]) == 0
    systems = json.loads(capsys.readouterr().out)["systems"]
    assert [system["trained_on"] for system in systems] == [[], ["CIDEr", "Wasserstein"]]
    assert command(asked) == 0
    assert [line.count("*") for line in capsys.readouterr().out.splitlines()[:4]] == [1, 0, 0, 2]
