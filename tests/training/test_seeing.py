"""What a run shows of itself, and the fields that end it."""

import itertools
import json
import logging
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import nwsil
from nwsil.data.records.cells import text_of
from nwsil.errors import InputError, messages_shown
from nwsil.progress import ProgressBar
from tests.pretrained import ours, peer

FIELDS = {"model.pretrained": ours.MODELS / "t5", "phases": "mle", "mle.steps": 6}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    assert ours.train(folder, FIELDS) == 0
    return folder


def lines(folder, split):
    found = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [line for line in found if line["split"] == split]


def test_a_short_phase_validates_several_times_with_outputs(run):
    shown = lines(run / "mle", "outputs")
    assert (
        [x["step"] for x in shown] == [x["step"] for x in lines(run / "mle", "val")] == [0, 2, 4, 6]
    )
    best = json.loads((run / "results.json").read_text())["phases"]["mle"]["best_step"]
    stored = json.loads((run / "mle" / "val_outputs.json").read_text())
    assert shown[best // 2]["outputs"] == [{"input": x["input"], "text": x["text"]} for x in stored]
    [events] = (run / "mle" / "tensorboard").iterdir()
    assert f"    input: {stored[0]['input']}".encode() in events.read_bytes()


def test_the_untouched_models_validation_loss_is_that_of_transformers(run):
    untouched = json.loads((run / "results.json").read_text())["baselines"]["untouched"]["val"]
    assert {"step": 0, "split": "val", **untouched} == lines(run / "mle", "val")[0]
    task, *_ = ours.loaded("t5", {})
    model, nats = peer.load(ours.MODELS / "t5"), []
    banned = torch.tensor(
        ~np.asarray(task.pipeline.network(None).policy(allow_unknown=True).allowed)
    )
    for fed in itertools.islice(task.fed("val"), 4):
        labels = torch.tensor([fed.reference_ids[0][:40]])
        logits = model(torch.tensor([fed.source_ids]), labels=labels).logits[0].detach()
        logits = logits.masked_fill(banned, -torch.inf)
        nats += torch.nn.functional.cross_entropy(logits, labels[0], reduction="none").tolist()
    assert untouched["NLL"] == pytest.approx(np.mean(nats), 1e-4)


def test_generate_takes_a_length_and_names_its_options(run):
    trained = nwsil.load(run)
    [whole], [start] = (
        trained.generate(["a"], method="sample", **x) for x in ({}, {"max_new_tokens": 2})
    )
    assert whole.startswith(start) and len(start) < len(whole)
    with pytest.raises(
        InputError, match=r"no field do_sample\. Use method, .* repetition_penalty\.$"
    ):
        trained.generate(["a"], do_sample=True)


def test_patience_stops_a_phase_for_good(tmp_path, capsys):
    fields = FIELDS | {"mle.patience": 2, "mle.select_by": "NLL", "mle.learning_rate": 50}
    for _ in range(2):
        assert ours.train(tmp_path, fields) == 0
        assert [line["step"] for line in lines(tmp_path / "mle", "val")] == [0, 2, 4]
        assert "mle stopped at step 4" in capsys.readouterr().out


def test_epochs_count_pairs_or_in_rl_inputs():
    task, _, phases = ours.loaded("t5", {"mle.epochs": 1.5, "wsil.epochs": 2, "wsil.batch_size": 7})
    train = list(task.fed("train"))
    assert phases["mle"].steps == np.ceil(1.5 * sum(len(x.references) for x in train) / 2)
    assert phases["wsil"].steps == np.ceil(2 * len(train) / 7)


def test_without_a_terminal_a_line_gives_the_time_left(monkeypatch, caplog):
    clock = iter([0, 100, 110, 140])  # The first piece of work compiles.
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "nwsil"):
        patch.setattr("nwsil.progress.monotonic", lambda: next(clock))
        bar = ProgressBar("mle", 100, "step", shown=True)
        bar.note({"loss": 2.0})
        for count in (10, 5, 15):
            bar.advance(count)
    assert caplog.messages == [
        "mle: 15/100 steps, 3 min left, loss 2.",
        "mle: 30/100 steps, 2 min left, loss 2.",
    ]


def test_no_message_lets_a_users_escape_code_through(capsys):
    with messages_shown(sys.stderr):
        logging.getLogger("nwsil").info("%s", "a\x1b[2Jb")
    assert capsys.readouterr().err == "a\ufffd[2Jb\n"


def test_json_as_deep_as_promised_is_read_and_deeper_is_refused():
    assert text_of(json.loads('{"a":[' * 250 + "1" + "]}" * 250), "") == "a: " * 250 + "1"
    with pytest.raises(InputError, match="line 3 is nested over 500 levels"):
        text_of(json.loads("[" * 600 + "]" * 600), "line 3")


def test_a_second_signal_as_timeout_sends_prints_no_error():
    code = """
import os, signal, time
from nwsil.training.preemption import Preemption
preemption = Preemption()
with preemption.listening(owns_process=True):
    preemption.unsaved = True
    for _ in range(2):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
    preemption.leave(128 + preemption.signal)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (128 + signal.SIGTERM, b"")
