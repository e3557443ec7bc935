"""A run: its phases in order, each from the best parameters of the one before."""

import dataclasses
import logging
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nwsil.arrays import PyTree
from nwsil.data.io.location import name_of
from nwsil.errors import InputError
from nwsil.plugins import users_code
from nwsil.runs import checkpoints
from nwsil.runs.lock import WorkdirLock
from nwsil.runs.manifest import fixed_fields
from nwsil.training import charts, devices, hosts, workdir
from nwsil.training.evaluator import Evaluator
from nwsil.training.loop import train_phase
from nwsil.training.network import initial_parameters
from nwsil.training.preemption import Preemption
from nwsil.training.results import Results
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.step import Phase
from nwsil.training.task import Task

_logger = logging.getLogger("nwsil")


def run_phases(
    task: Task,
    run: RunSettings,
    settings: Mapping[str, PhaseSettings],
    folder: Path,
    lock: WorkdirLock,
    preemption: Preemption,
) -> Results:
    for name, phase_settings in settings.items():
        check_phase(name, phase_settings, task)
    config = recorded_config(run, settings)
    shared = fixed_fields(config), config["decode"], run.log_every, run.checkpoint_every
    hosts.check_alike([shared, task.fingerprint], "settings or data", "Give all the same.")
    workdir.check(folder, task, config, list(settings))
    initialise = jax.jit(partial(random_parameters, task))
    with users_code(task.model_kind, "The model"):
        shapes = initialise.eval_shape(run.seed)
    # A run that has its own checkpoint no longer needs the one that it started from.
    resumes = checkpoints.exists(folder / next(iter(settings)) / "checkpoints")
    borrows = run.init_from and not resumes
    start = workdir.trained_phase("config.init_from", run.init_from) if borrows else None
    borrowed = _stored_parameters(task, shapes, start) if start else None
    members = [workdir.trained_phase("config.decode.ensemble", x) for x in run.decode.members]
    others = [_stored_parameters(task, shapes, member) for member in members]
    phases = [Phase(name, task, run, phase_settings) for name, phase_settings in settings.items()]
    results = Results(folder, task, run, list(settings))
    hosts.wait()  # Nothing is written while another host still reads.
    hosts.on_first(lock.acquire)
    hosts.on_first(partial(workdir.claim, folder, task, config, list(settings), start))

    _logger.info(
        "Data: %s. %s tokens in the vocabulary, %s parameters, %d device(s). Workdir: %s",
        task.data_name,
        f"{len(task.vocabulary):,}",
        f"{sum(leaf.size for leaf in jax.tree.leaves(shapes)):,}",
        devices.count(),
        folder,
    )
    evaluator = cache(lambda decode: Evaluator(task, run, decode))
    validator = evaluator(run.validation_decode)
    sweep = partial(charts.sweep, validator, run.sweep_temperatures, results.splits[-1])
    if borrowed:
        sweep(borrowed, f"{name_of(Path(run.init_from))} (init_from)", folder)
    parameters = shapes if resumes else borrowed or initialise(run.seed)
    while phases:
        phase = phases.pop(0)  # A finished phase's compiled program is then freed.
        last = train_phase(phase, parameters, run, validator, folder / phase.name, preemption)
        parameters = last.best
        if hosts.of_first(results.keep(phase.name, last)):
            continue
        found = {x: evaluator(run.decode)([parameters, *others], x) for x in results.splits}
        sweep(parameters, run.label(phase.settings), folder / phase.name)
        hosts.on_first(partial(results.add, phase, last, found))
    if task.trade_offs and hosts.is_first():
        _logger.info("Charts: %s", ", ".join(map(str, charts.draw([folder], folder))))
    return results


def recorded_config(run: RunSettings, phases: Mapping[str, PhaseSettings]) -> dict[str, Any]:
    return dataclasses.asdict(run) | {name: dataclasses.asdict(x) for name, x in phases.items()}


def random_parameters(task: Task, seed: int) -> PyTree:
    inputs = task.inputs("val", np.zeros(1, int))
    parameters = initial_parameters(task.model, jax.random.key(seed), inputs)
    if "output_bias" not in parameters:
        return parameters
    # Starting at the words' frequencies spares the hidden units from saturating to learn them.
    counts = task.word_counts() + 1.0
    return parameters | {"output_bias": np.log(counts / counts.sum(), dtype=np.float32)}


def check_phase(name: str, phase: PhaseSettings, task: Task) -> None:
    if phase.batch_size % (parts := devices.count() * phase.micro_batches):
        each = f", in {phase.micro_batches} micro-batches each," * (phase.micro_batches > 1)
        raise InputError(
            f"config.{name}.batch_size is {phase.batch_size}, which {devices.count()} devices"
            f"{each} cannot share equally. Use a multiple of {parts}."
        )
    if phase.select_by not in ("", "last", *task.metrics):
        choices = ", ".join([*task.metrics, "last"])
        raise InputError(
            f"config.{name}.select_by is {phase.select_by!r}. Choose one of: {choices}."
        )


def _stored_parameters(task: Task, shapes: PyTree, source: workdir.TrainedPhase) -> Any:
    workdir.check_vocabulary(source.run, task.vocabulary, "Use the same data and data settings.")
    return checkpoints.restore_best(source.checkpoints, shapes)
