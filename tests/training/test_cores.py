"""The command makes a CPU's cores devices, which changes no update. Python changes nothing."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from nwsil.config import check_config, load_config
from nwsil.config_files import shipped_configs
from nwsil.training.compilation import programs_kept
from nwsil.training.cores import device_count, usable_cores
from tests.test_docs import ROOT
from tests.training import tiny


@pytest.mark.parametrize(
    ("cores", "batches", "count"),
    [(1, [64], 1), (2, [64, 16], 2), (6, [64, 16], 4), (64, [80, 16], 8), (8, [64, 7], 1)],
)
def test_the_devices_divide_every_batch_and_have_two_rows_each(cores, batches, count):
    run, phases = check_config(tiny.config("captioning", {"p": "mle"}))
    assert device_count(cores, run, [replace(phases["p"], batch_size=n) for n in batches]) == count


def test_the_command_takes_as_many_as_a_quota_leaves_and_trains_the_same(tmp_path):
    fields = {"score_test": False, "p__steps": 8}
    config = tiny.config_file(tmp_path, "captioning", {"p": "mle"}, **fields)
    environment = {x: os.environ[x] for x in os.environ if x != "JAX_NUM_CPU_DEVICES"}
    environment["LOKY_MAX_CPU_COUNT"] = "1"  # joblib takes it as it takes a container's quota.
    logs = []
    for count in (1, min(usable_cores(), 2)):
        command = [sys.executable, "-m", "nwsil.main", config, f"--workdir={tmp_path / 'run'}"]
        done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        assert f"Devices: {count} x cpu" in done.stderr
        run = (tmp_path / "run").rename(tmp_path / f"run{len(logs)}")
        lines = map(json.loads, (run / "p" / "log.jsonl").read_text().splitlines())
        logs.append([[x["loss"], x["gradient_norm"]] for x in lines if x["split"] == "train"])
        environment["LOKY_MAX_CPU_COUNT"] = "2"
    assert len(logs[0]) == 2
    np.testing.assert_allclose(*logs, rtol=1e-4)


@pytest.mark.parametrize("has_own", [False, True])
def test_python_uses_our_cache_only_within_our_calls_and_keeps_a_users_own(has_own, tmp_path):
    usual, own = jax.config.jax_compilation_cache_dir, str(tmp_path / "own") if has_own else None
    jax.config.update("jax_compilation_cache_dir", own)
    try:
        before = dict(jax.config.values)
        with pytest.raises(KeyboardInterrupt), programs_kept():
            within = jax.config.jax_compilation_cache_dir
            raise KeyboardInterrupt
        assert within == (own or str(tmp_path / "nwsil-cache" / "compiled"))
        assert jax.config.values == before
    finally:
        jax.config.update("jax_compilation_cache_dir", usual)


@pytest.mark.parametrize("name", shipped_configs())
def test_a_wide_model_keeps_one_device_in_every_task(name):
    run, phases = check_config(load_config(name, {"model.hidden_size": "8192"}))
    assert device_count(8, run, phases.values()) == 1
