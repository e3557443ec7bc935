"""`nwsil.train`, and the steps of it that the command, the studies and the launchers share."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from nwsil.config import check_config, default_workdir, load_config, with_overrides
from nwsil.data.io.storage import PathLike, check_reachable, expand_home
from nwsil.data.records.in_memory import as_file
from nwsil.errors import InputError, messages_shown
from nwsil.plugins import load_plugin, names_in
from nwsil.runs import hosts, workdir
from nwsil.runs.lock import WorkdirLock
from nwsil.runs.results import Results
from nwsil.schema import flatten
from nwsil.tasks.registry import Experiment
from nwsil.tasks.trained import Trained, load
from nwsil.training.compilation import announce_devices, programs_kept
from nwsil.training.preemption import Preemption
from nwsil.training.run import check_phase, identity_of, run_phases
from nwsil.training.settings import DecodeSettings
from nwsil.training.task import Task


def train(
    config: PathLike | ConfigDict,
    fields: Mapping[str, Any] | None = None,
    *,
    workdir: PathLike | None = None,
) -> Trained:
    """Trains and scores a run, or resumes it, as `nwsil train` does.

    It leaves every setting of the process as it was, the number of devices too. At its end it frees
    JAX's compiled programs. Ctrl-C saves the run before it raises `KeyboardInterrupt`.

    Args:
      config: a shipped config's name, such as "text_wsil:quick"; a file; or a `ConfigDict`.
      fields: values by dotted name, such as `{"mle.steps": 500}`. `"data.dir"` may also be the data
        itself: a list of dicts, a DataFrame, a Hugging Face `Dataset`, or a dict of those by split.
      workdir: the run's folder. The default is the command's, under `runs/`.

    Returns:
      What `load` gives for that folder. Its `results` has the scores.
    """
    overrides = {name: _as_text(name, value) for name, value in _dotted(fields or {}).items()}
    if isinstance(config, ConfigDict):
        if workdir is None:
            raise InputError("A ConfigDict has no name to make a workdir of. Give `workdir`.")
        experiment = check_config(with_overrides(config, overrides))
    else:
        with messages_shown(sys.stderr):
            experiment = check_config(load_config(os.fspath(config), overrides))
    folder = default_workdir(str(config)) if workdir is None else expand_home(workdir)
    preemption = Preemption()
    with messages_shown(sys.stderr), preemption.listening(owns_process=False), programs_kept():
        announce_devices(experiment.run.layout, experiment.run.precision)
        train_experiment(experiment, folder, preemption)
    # The programs of a dozen runs would exhaust the process's memory maps, and XLA then crashes.
    jax.clear_caches()
    return load(folder, trust_code=True)  # Any model's code is the caller's own.


def train_experiment(
    experiment: Experiment,
    folder: Path,
    preemption: Preemption,
    *,
    task: Task | None = None,
    lock: WorkdirLock | None = None,
    choose_by: DecodeSettings | None = None,
) -> Results:
    """Trains a checked config in `folder`. All hosts call it.

    A study gives the `task` that it has loaded, the `lock` that it holds, and in `choose_by` how to
    decode for validation.
    """
    check_reachable(folder)
    if lock is None:
        lock = WorkdirLock(folder)
        preemption.at_exit.append(lock.release)
        # Before the data takes minutes. A new folder is made only once the settings are checked.
        hosts.on_first(lock.acquire if folder.is_dir() else lambda: None)
    task = task or experiment.load_task(workdir.past_of(folder, experiment.run.init_from))
    return run_phases(task, *experiment, folder, lock, preemption, choose_by)


def check_start(experiment: Experiment, folder: Path | None) -> None:
    """Raises what a run would raise about its data, its plugins and its `folder`, if that is given.

    A new run's weights are not read, and nothing is written to the folder.
    """
    run = experiment.run
    past = workdir.past_of(folder, run.init_from) if folder else workdir.start_of(run.init_from)
    task = experiment.load_task(past)
    for name, phase in task.sized(*experiment)[1].items():
        check_phase(name, phase, task)
        for field in ("function", "text_function"):
            for plugin in names_in(getattr(getattr(phase, "reward", None), field, "")):
                load_plugin(plugin, f"{name}.reward.{field}")
    if folder and (folder / "run.json").exists():
        workdir.check(folder, identity_of(task, *experiment))
    elif folder:
        workdir.check_unused(folder)


def _dotted(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A section may also be given as a dict. A dict in `data.dir` is data."""
    data = {name: fields[name] for name in fields.keys() & {"data.dir", "data.file"}}
    return flatten({name: value for name, value in fields.items() if name not in data}) | data


def _as_text(name: str, value: Any) -> str:
    """A field's value as the command line would spell it."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if name in ("data.dir", "data.file"):
        return str(as_file(value, name))
    if value is None:
        raise InputError(f"The field {name} is None. Give it a value, or leave it out.")
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
