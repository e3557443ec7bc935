"""Whole runs with sharded weights: on two processes that are killed, and on other devices."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.runs import checkpoints
from nwsil.training import memory
from tests.pretrained import ours
from tests.training import tiny

LOCAL = Path(__file__).parents[2] / "launch" / "local.py"
FIELDS = ours.SMALL | {"model.pretrained": ours.MODELS / "llama", "phases": "mle"}
FIELDS |= {"mle.steps": 30, "mle.batch_size": 6, "mle.validate_every": 15, "checkpoint_every": 5}
FIELDS |= {"decode.method": "beam", "decode.beam_size": 2, "mle.learning_rate": 0.003}


def flags(folder, **more):
    fields = (f"--config.{name}={value}" for name, value in (FIELDS | more).items())
    return ["--config=text_wsil", f"--workdir={folder}", *fields]


def two_hosts(folder):
    plan = [sys.executable, LOCAL, "--dry-run", "--devices=2", *flags(folder, sharding="fsdp")]
    lines = subprocess.check_output(plan, text=True).splitlines()
    return [subprocess.Popen(["env", *shlex.split(line)]) for line in lines]


@pytest.fixture(scope="module")
def replicated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicated")
    assert main(["train", *flags(folder, sharding="replicated")]) == 0
    return folder


def assert_alike(one, other):
    found, expected = (tiny.stored_arrays(run / "mle")["state"] for run in (one, other))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)
    scores = [tiny.results(run)["phases"]["mle"]["val"] for run in (one, other)]
    assert scores[0] == pytest.approx(scores[1])


def test_two_sharded_hosts_survive_a_kill_and_resume_on_any_devices(replicated, tmp_path):
    run = tmp_path / "run"
    running = two_hosts(run)
    try:
        # In the middle of a save, once there is an earlier one.
        while not (
            checkpoints.exists(run / "mle/checkpoints") and any(run.glob("mle/*/.*partial"))
        ):
            assert all(process.poll() is None for process in running)
            time.sleep(0.01)
    finally:
        for process in running:
            process.kill()
            process.wait()
    assert not (run / "results.json").exists()
    moved = shutil.copytree(run, tmp_path / "moved")

    assert [process.wait(600) for process in two_hosts(run)] == [0, 0]
    assert main(["train", *flags(moved, sharding="replicated")]) == 0
    for resumed in (run, moved):
        assert_alike(resumed, replicated)
    assert sorted(os.listdir(run / "mle" / "checkpoints")) == ["25", "30"]
    assert nwsil.load(run).generate(ours.SOURCES) == nwsil.load(moved).generate(ours.SOURCES)
    sizes = [tiny.results(x)["phases"]["mle"]["state_bytes_per_device"] for x in (run, moved)]
    assert 0.25 <= sizes[0] / sizes[1] < 0.28


def test_a_replicated_checkpoint_resumes_sharded_where_replicas_would_not_fit(
    replicated, tmp_path, monkeypatch, capsys
):
    run = shutil.copytree(replicated, tmp_path / "run")
    shutil.rmtree(run / "mle" / "checkpoints" / "30")
    state = tiny.results(replicated)["phases"]["mle"]["state_bytes_per_device"]
    weights = tiny.stored_arrays(run / "mle")["best"]
    assert state == pytest.approx(3 * sum(x.nbytes for x in jax.tree.leaves(weights)), abs=20)

    monkeypatch.setattr(memory, "device_bytes", lambda: 2 * state)
    assert main(["train", *flags(run)]) == 2
    refusal = capsys.readouterr().err.splitlines()[-1]
    assert "A step of phase mle needs" in refusal and "config.model.lora_rank" in refusal
    assert not (run / "mle" / "checkpoints" / "30").exists()

    monkeypatch.setattr("nwsil.training.run.check_fit", lambda *_: None)
    assert main(["train", *flags(run)]) == 0
    assert "sharded over 2 devices" in capsys.readouterr().err
    assert_alike(run, replicated)
    sharded = nwsil.load(run).generate(ours.SOURCES)
    monkeypatch.undo()
    assert sharded == nwsil.load(run).generate(ours.SOURCES)
