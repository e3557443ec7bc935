"""Real processes, and real signals."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from nwsil.main import main
from nwsil.runs import checkpoints
from tests.training import tiny

LAUNCH = Path(__file__).parents[2] / "launch"
FIELDS = {"method": "mle", "max_length": 5, "val_samples": 21, "mle__critic__every": 0}
# Pauses between calls, so that a signal finds the run under way however fast the machine is.
SLOWLY = """
import os, time
from nwsil.training.phase import Phase
if os.environ.get("SLOWLY"):
    batches = Phase.batches
    Phase.batches = lambda *arguments: time.sleep(1) or batches(*arguments)
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    fields = FIELDS | {"mle__steps": 200, "log_every": 10, "mle__learning_rate": 1e-3}
    flag = tiny.config_file(folder, "synthetic", {"mle": "mle"}, **fields)
    with (folder / "tiny_config.py").open("a") as stream:
        stream.write(SLOWLY)
    return flag


@pytest.fixture
def two_hosts(config, tmp_path):
    """Starts the launcher's commands by hand, and waits until they train."""
    command = [sys.executable, LAUNCH / "local.py", "--dry-run", config, f"--workdir={tmp_path}"]
    running = [
        subprocess.Popen(
            ["env", "SLOWLY=1", *shlex.split(line)],
            stderr=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for line in subprocess.check_output(command, text=True).splitlines()
    ]
    log = tmp_path / "mle" / "log.jsonl"
    while not log.exists() or log.read_text().count("\n") < 2:
        assert all(process.poll() is None for process in running), running[0].communicate()
        time.sleep(0.05)
    yield running
    for process in running:
        process.kill()


def test_a_signal_to_one_host_saves_for_both_and_other_layouts_go_on(
    two_hosts, config, tmp_path, capsys
):
    assert main([config, f"--workdir={tmp_path}"]) == 2
    assert "Another run is using" in capsys.readouterr().err
    two_hosts[1].send_signal(signal.SIGTERM)
    for process in two_hosts:
        assert process.communicate(timeout=120)[1].strip().endswith("from the last checkpoint.")
        assert process.returncode == 143
    [saved] = (tmp_path / "mle" / "checkpoints").iterdir()
    assert 20 <= int(saved.name) == tiny.log(tmp_path / "mle")[-1]["step"] < 200

    launcher = [sys.executable, LAUNCH / "local.py", "--devices=2", config, f"--workdir={tmp_path}"]
    printed = subprocess.check_output(launcher, text=True)
    assert printed.count("Scores on") == printed.count("step 200/200") == 1
    assert len(json.loads((tmp_path / "mle" / "val_outputs.json").read_text())) == 21
    by_two_hosts, unbroken = tiny.results(tmp_path)["phases"]["mle"]["val"], tmp_path / "unbroken"
    assert [main([config, f"--workdir={folder}"]) for folder in (tmp_path, unbroken)] == [0, 0]
    assert tiny.results(tmp_path)["phases"]["mle"]["val"] == pytest.approx(by_two_hosts, rel=1e-4)
    found, expected = (
        [(x["step"], x.get("loss", x.get("NLL"))) for x in tiny.log(folder / "mle")]
        for folder in (tmp_path, unbroken)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("victim", [0, 1])
def test_killing_one_host_ends_the_other_with_a_message(two_hosts, victim, tmp_path):
    two_hosts[victim].kill()
    survivor = two_hosts[1 - victim]
    errors = survivor.communicate(timeout=120)[1]
    assert survivor.returncode != 0
    # Without the first host JAX may abort the process at once, and then gives its own report.
    ours = "lost contact with another" in errors.splitlines()[-1]
    assert ours or (victim == 0 and "JAX distributed service detected fatal errors" in errors)
    assert "Traceback" not in errors
    assert not checkpoints.exists(tmp_path / "mle" / "checkpoints")


def test_a_signal_ends_a_process_that_python_cannot_interrupt():
    program = """
import hashlib, os, signal, threading
from nwsil.training.preemption import Preemption
with (preemption := Preemption()).listening(owns_process=True):
    preemption.at_exit.append(lambda: print("released"))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # As deaf as the compiler, for minutes.
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (143, b"released\n")
