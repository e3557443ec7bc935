"""Finding the accelerator, installing for it, and the compilation cache. All on stand-ins."""

import importlib
import logging
import os
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from nwsil import accelerators
from nwsil.training import compilation

LAUNCH = Path(__file__).parents[2] / "launch"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the machine an nvidia-smi with this script, and PCI devices."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("JAX_PLATFORMS", "")
    monkeypatch.setattr(accelerators, "_PCI_DEVICES", tmp_path / "pci")

    def equip(script=None, devices=()):
        if script:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        for number, (vendor, device) in enumerate(devices):
            (folder := tmp_path / "pci" / str(number)).mkdir(parents=True)
            (folder / "vendor").write_text(f"{vendor}\n")
            (folder / "device").write_text(f"{device}\n")

    return equip


@pytest.fixture
def launch(machine, monkeypatch):
    """Runs launch/train.py, and returns what it would install and start."""
    monkeypatch.syspath_prepend(LAUNCH)
    launcher, done = importlib.import_module("train"), {}

    def programs(extras):
        done["extras"] = extras
        return Path("bin")

    def replace_process(program, command):
        done["replaced"] = command
        raise SystemExit(0)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
        with pytest.raises(SystemExit) as end:
            sys.exit(launcher.main())
        return done | {"status": end.value.code}

    monkeypatch.setattr(launcher, "programs", programs)
    monkeypatch.setattr(os, "execv", replace_process)
    return run


@pytest.mark.parametrize(
    ("script", "devices", "flags", "extras"),
    [
        (None, [], [], ""),
        ("echo Card; echo Card", [], [], "[cuda]"),
        ("echo No driver; exit 9", [], [], ""),
        (None, [("0x1ae0", "0x0042"), ("0x1ae0", "0x005e")], [], "[tpu]"),
        (None, [("0x1ae0", "0x0042"), ("0x8086", "0x005e")], [], ""),  # Network cards.
        ("echo Card", [], ["--accelerator=cpu"], ""),
        (None, [], ["--accelerator", "cuda"], "[cuda]"),
    ],
)
def test_the_launcher_installs_for_the_machine_unless_overruled(
    machine, launch, script, devices, flags, extras
):
    machine(script, devices)
    done = launch(*flags, "--config=my config.py")
    assert done["extras"] == extras
    assert done["replaced"][1:] == ["-m", "nwsil.main", "--config=my config.py"]
    assert os.environ["JAX_PLATFORMS"] == "cpu" * ("--accelerator=cpu" in flags)


def test_on_windows_the_launcher_waits_and_returns_the_trainers_status(launch, monkeypatch):
    commands = []
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(subprocess, "call", lambda command: commands.append(command) or 3)
    assert launch("--accelerator=cpu", "--workdir=my run") == {"extras": "", "status": 3}
    assert commands[0][1:] == ["-m", "nwsil.main", "--workdir=my run"]


@pytest.fixture
def announced(caplog, monkeypatch):
    monkeypatch.setattr(compilation, "logger", logging.getLogger("announced"))
    caplog.set_level(logging.INFO, "announced")

    def announce(*fields):
        caplog.clear()
        compilation.announce_devices(*fields)
        return caplog.messages

    return announce


def test_an_unused_accelerator_gets_a_warning_with_its_cure(machine, announced, monkeypatch):
    assert len(announced("auto", "float32")) == 1
    machine("echo Big Card")
    warning = announced("auto", "float32")[1]
    assert "a GPU (Big Card), but the run is on the CPU" in warning and "'.[cuda]'" in warning
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert announced("auto", "float32")[1].endswith("JAX_PLATFORMS is cpu. Unset it.")


@pytest.mark.parametrize(("capability", "precision"), [("7.5", "float32"), ("10.0", "bfloat16")])
def test_a_gpu_is_dense_and_has_bfloat16_from_ampere_on(
    capability, precision, announced, monkeypatch
):
    card = SimpleNamespace(device_kind="Card", compute_capability=capability)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, lambda: [card])
    first, *others = announced("auto", "bfloat16")
    assert first == f"Devices: 2 x Card. The layout is dense, in {precision}."
    assert len(others) == (precision == "float32")


@pytest.fixture
def cache_folder():
    """Sets JAX's cache folder for this test alone."""
    names = "compilation_cache_dir", "compilation_cache_max_size"
    names += ("persistent_cache_min_compile_time_secs",)
    before = {f"jax_{name}": getattr(jax.config, f"jax_{name}") for name in names}
    yield lambda folder: jax.config.update("jax_compilation_cache_dir", folder)
    for name, value in before.items():
        jax.config.update(name, value)


def test_several_processes_use_a_cache_only_if_one_is_named(cache_folder, tmp_path):
    def chosen(named, several):
        cache_folder(named)
        compilation.start_quickly(several_processes=several)
        return jax.config.jax_compilation_cache_dir

    assert chosen(None, several=True) is None
    assert chosen(str(tmp_path), several=True) == str(tmp_path)
    assert chosen(None, several=False) == str(tmp_path / "nwsil-cache" / "compiled")


def test_a_cache_entry_that_was_cut_short_is_replaced(cache_folder, tmp_path):
    def compile_afresh():
        compilation_cache.reset_cache()
        compilation.start_quickly()
        return jax.jit(lambda x: 3 * x + 1)(2)

    cache_folder(str(tmp_path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        compile_afresh()
        [entry] = tmp_path.glob("*-cache")
        whole = entry.read_bytes()
        entry.write_bytes(whole[: len(whole) // 2])
        with warnings.catch_warnings(action="error"):
            assert compile_afresh() == 7
        assert entry.stat().st_size > 0.9 * len(whole)
    finally:
        compilation_cache.reset_cache()


@pytest.mark.parametrize(
    ("has_plugin", "given", "expected"),
    [
        (False, "--a=1", "--a=1"),
        (True, "--a=1", "--a=1 --xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"),
        (True, "--xla_gpu_autotune_level=4", "--xla_gpu_autotune_level=4"),
    ],
)
def test_a_gpu_is_spared_autotuning_unless_the_user_chose(monkeypatch, has_plugin, given, expected):
    monkeypatch.setenv("XLA_FLAGS", given)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: has_plugin)
    compilation._skip_autotuning()
    assert os.environ["XLA_FLAGS"] == expected
