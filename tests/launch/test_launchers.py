"""The launchers for a pod and for Slurm, against stand-ins that run on this machine."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from nwsil.runs import checkpoints
from nwsil.training.loop import FIRST_UPDATE

ROOT = Path(__file__).parents[2]
CONFIG = """
from nwsil.config import apply_variant, default_config

def get_config():
    fields = {"model.embedding_size": 8, "model.hidden_size": 8, "model.attention_size": 4}
    fields |= {"rl.steps": 100000, "rl.batch_size": 3, "rl.samples": 2, "rl.reward.cider": 0.0}
    fields |= {"rl.validate_every": 100000, "checkpoint_every": 100000, "data.dir": "my data.csv"}
    return apply_variant(default_config("text_to_text", rl="scst"), "tiny", tiny=fields)
"""
REWARD = """
import os
from helper import WEIGHT

def reward(completions, **kwargs):
    assert len(completions) == 1 or os.environ["MOOD"] == "all is well"
    return [WEIGHT * len(text) for text in completions]
"""
RUN = ["--config=mine.py", "--config.rl.reward.text_function=rewards.py:reward"]


def stand_in(folder, name, body):
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / "bin" / name).chmod(0o755)


@pytest.fixture
def launch(tmp_path):
    """Runs a launcher in a user's folder, which has a config, a reward and data."""
    own = tmp_path / "laptop"
    own.mkdir()
    (own / "mine.py").write_text(CONFIG)
    (own / "rewards.py").write_text(REWARD)
    (own / "helper.py").write_text("WEIGHT = 0.1")
    (own / "private.txt").write_text("not for the pod")
    rows = "".join(f"inn {n},Inn {n} is open.\n" for n in range(30))
    (own / "my data.csv").write_text(f"input,output\n{rows}")
    gcloud = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in_gcloud.py"))])
    stand_in(tmp_path, "gcloud", f'exec {gcloud} "$@"')
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings = {"POD": str(tmp_path), "POD_PORT": str(free.getsockname()[1])}
    settings["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(script, *flags):
        place = ["--tpu=pod", "--zone=z", "--gcloud=--quiet"] if script == "tpu_pod.py" else []
        command = [sys.executable, ROOT / "launch" / script, *flags, *place]
        options = {"cwd": own, "env": os.environ | settings, "timeout": 600}
        return subprocess.run(command, capture_output=True, text=True, **options)

    yield run
    for worker in tmp_path.glob("worker-*/nwsil"):
        if (worker / "train.pid").exists() and not (worker / "train.status").exists():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int((worker / "train.pid").read_text()), signal.SIGKILL)


def test_a_pod_gets_the_users_files_trains_reports_and_stops(launch, tmp_path):
    flags = [*RUN, "--workdir=/shared/my-run", "--env=MOOD=all is well"]
    assert launch("tpu_pod.py", "status").stdout.count(": idle") == 2
    started = launch("tpu_pod.py", *flags)
    assert started.returncode == 0 and FIRST_UPDATE in started.stdout, started.stderr
    assert "1 row(s) of no weight" in launch("tpu_pod.py", "log").stdout
    assert ": training" in launch("tpu_pod.py", "status").stdout
    assert "a run is under way" in launch("tpu_pod.py", *flags).stderr
    assert launch("tpu_pod.py", "stop").stdout.count(": stopped") == 2
    assert checkpoints.exists(tmp_path / "shared" / "my-run" / "rl" / "checkpoints")

    manifest = json.loads((tmp_path / "shared" / "my-run" / "run.json").read_text())
    assert manifest["config"]["data"]["dir"] == "inputs/data.dir/my data.csv"
    assert not list(tmp_path.glob("worker-*/**/private.txt"))
    assert "-r launch/requirements-tpu.txt" in (tmp_path / "worker-1" / "installed").read_text()
    assert all("--quiet" in line for line in (tmp_path / "calls").read_text().splitlines())


def test_a_failure_on_the_workers_fails_the_launcher_with_their_error(launch):
    ended = launch("tpu_pod.py", *RUN, "--workdir=/shared/run", "--env=MOOD=bad")
    assert ended.returncode == 1 and "rewards.py, line 6: AssertionError" in ended.stderr
    assert launch("tpu_pod.py", "status").returncode == 1


@pytest.mark.parametrize("script", ["tpu_pod.py", "slurm.py"])
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.rl.stpes=3", "rl.steps"),
        ("--config.data.dir=absent.csv", "absent.csv does not exist"),
        ("--config.rl.reward.text_function=rewards.py:absent", "defines no function"),
    ],
)
def test_nothing_is_sent_for_a_run_that_cannot_start(launch, tmp_path, script, flag, message):
    stand_in(tmp_path, "sbatch", 'touch "$POD/calls"')
    ended = launch(script, *RUN, flag, f"--workdir={tmp_path}/run")
    assert ended.returncode == 2 and message in ended.stderr.splitlines()[-1]
    assert not (tmp_path / "calls").exists()


def test_a_workdir_that_the_hosts_do_not_share_is_refused(launch, tmp_path):
    assert "an absolute path" in launch("tpu_pod.py", *RUN, "--workdir=run").stderr
    ended = launch("tpu_pod.py", *RUN, "--workdir=/local/run")
    assert ended.returncode == 1 and "do not share /local/run" in ended.stderr
    assert "scp" not in (tmp_path / "calls").read_text()
    stand_in(tmp_path, "sbatch", "true")
    ended = launch("slurm.py", *RUN, "--nodes=2", "--workdir=/var/tmp/run")
    assert ended.returncode == 2 and "Each node has its own" in ended.stderr


def test_the_slurm_job_passes_its_arguments_whole_and_requeues_when_stopped(launch, tmp_path):
    stand_in(tmp_path, "sbatch", 'cat > "$POD/job"')
    stand_in(tmp_path, "srun", 'printf "%s\\n" "$@"; exit $STATUS')
    stand_in(tmp_path, "scontrol", 'printf "%s\\n" "$@"')
    flags = [*RUN, "--workdir=my $runs"]
    assert launch("slurm.py", "--gpus-per-node=4", *flags).returncode == 0
    assert "#SBATCH --ntasks-per-node=4\n" in (tmp_path / "job").read_text()
    for status, requeued in [(143, ["requeue", "7"]), (0, []), (2, [])]:
        settings = {"PATH": str(tmp_path / "bin"), "SLURM_JOB_ID": "7", "STATUS": str(status)}
        job = [shutil.which("sh"), tmp_path / "job"]
        ended = subprocess.run(job, env=settings, capture_output=True, text=True)
        expected = ["-m", "nwsil.main", "--distributed", *flags, *requeued]
        assert (ended.returncode, ended.stdout.splitlines()[3:]) == (status, expected)


def test_the_pods_versions_are_exact_and_meet_the_projects_needs():
    lines = (ROOT / "launch" / "requirements-tpu.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert all(re.fullmatch(r"[\w.]+", version) for version in pinned.values())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pinned[needed.name] in needed.specifier
