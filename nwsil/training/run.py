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
from nwsil.data.files import write_json
from nwsil.data.location import name_of
from nwsil.errors import InputError
from nwsil.plugins import users_code
from nwsil.training import charts, checkpoints, devices, workdir
from nwsil.training.evaluator import Evaluator
from nwsil.training.loop import train_phase
from nwsil.training.network import initial_parameters
from nwsil.training.record import FORMAT_VERSION
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.step import Phase
from nwsil.training.task import Output, Task

_logger = logging.getLogger("nwsil")


def run_phases(
    task: Task, run: RunSettings, settings: Mapping[str, PhaseSettings], folder: Path
) -> tuple[dict[str, Any], dict[str, list[Output]]]:
    """Trains and scores. Returns the content of `results.json`, and each phase's final outputs."""
    for name, phase_settings in settings.items():
        _check(name, phase_settings, task)
    config = dataclasses.asdict(run) | {name: dataclasses.asdict(s) for name, s in settings.items()}
    workdir.check(folder, task, config, list(settings))
    # A run that has its own checkpoint no longer needs the one that it started from.
    first = next(iter(settings))
    borrows = run.init_from and not checkpoints.exists(folder / first / "checkpoints")
    start = workdir.trained_phase("config.init_from", run.init_from) if borrows else None
    initialise = jax.jit(partial(random_parameters, task, run))
    with users_code(task.model_kind, "The model"):
        shapes = initialise.eval_shape()
    borrowed = _stored_parameters(task, shapes, start) if start else None
    members = [workdir.trained_phase("config.decode.ensemble", x) for x in run.decode.members]
    others = [_stored_parameters(task, shapes, member) for member in members]
    phases = [Phase(name, task, run, phase_settings) for name, phase_settings in settings.items()]
    workdir.claim(folder, task, config, list(settings), start)

    parameters = borrowed or initialise()
    _logger.info(
        "Data: %s. %s tokens in the vocabulary, %s parameters, %d device(s). Workdir: %s",
        task.data_name,
        f"{len(task.vocabulary):,}",
        f"{sum(leaf.size for leaf in jax.tree.leaves(parameters)):,}",
        devices.count(),
        folder,
    )
    evaluator = cache(lambda decode: Evaluator(task, decode, run.seed))
    splits = ("val", "test") if run.score_test else ("val",)
    sweep = partial(
        charts.sweep, evaluator(run.validation_decode), run.sweep_temperatures, splits[-1]
    )
    if borrowed:
        sweep(borrowed, f"{name_of(Path(run.init_from))} (init_from)", folder)
    results: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": task.data_name}
    results |= {"notice": task.notice, "signature": task.signature, "seed": run.seed}
    results |= {"decode": config["decode"], "phases": {}}
    for split in splits:
        for name, found in task.baselines(split).items():
            results.setdefault("baselines", {}).setdefault(name, {})[split] = found
    if task.trade_offs:
        results["trade_offs"] = task.trade_offs
    outputs = {}
    while phases:
        phase = phases.pop(0)  # A finished phase's compiled program is then freed.
        last = train_phase(
            phase, parameters, run, evaluator(run.validation_decode), folder / phase.name
        )
        parameters = last.best
        results["phases"][phase.name] = scores = {
            "objective": run.label(phase.settings),
            "best_step": last.progress["best_step"],
            "seconds": round(last.progress["seconds"], 1),
        }
        for split in splits:
            scores[split], decoded = evaluator(run.decode)([parameters, *others], split)
            outputs[phase.name] = decoded
            records = list(map(_record, decoded))
            write_json(folder / phase.name / f"{split}_outputs.json", records)
        if stored := phase.objective.stored(last.state.memory, phase.stream):
            write_json(folder / phase.name / "buffer.json", stored)
        write_json(folder / "results.json", results)
        sweep(parameters, scores["objective"], folder / phase.name)
    if task.trade_offs:
        _logger.info("Charts: %s", ", ".join(map(str, charts.draw([folder], folder))))
    return results, outputs


def random_parameters(task: Task, run: RunSettings) -> PyTree:
    inputs = task.inputs("val", np.zeros(1, int))
    parameters = initial_parameters(task.model, jax.random.key(run.seed), inputs)
    if "output_bias" not in parameters:
        return parameters
    # Starting at the words' frequencies spares the hidden units from saturating to learn them.
    counts = task.word_counts() + 1.0
    return parameters | {"output_bias": np.log(counts / counts.sum(), dtype=np.float32)}


def _check(name: str, phase: PhaseSettings, task: Task) -> None:
    if phase.batch_size % devices.count():
        raise InputError(
            f"config.{name}.batch_size is {phase.batch_size}, which {devices.count()} devices "
            f"cannot share equally. Use a multiple of {devices.count()}."
        )
    if phase.select_by not in ("", "last", *task.metrics):
        choices = ", ".join([*task.metrics, "last"])
        raise InputError(
            f"config.{name}.select_by is {phase.select_by!r}. Choose one of: {choices}."
        )


def _stored_parameters(task: Task, shapes: PyTree, source: workdir.TrainedPhase) -> PyTree:
    workdir.check_vocabulary(source.run, task.vocabulary, "Use the same data and data settings.")
    return checkpoints.restore_best(source.checkpoints, shapes)


def _record(output: Output) -> dict[str, Any]:
    n_best = [{"text": text, "log_prob": log_prob} for text, log_prob in output.n_best]
    record = output._asdict() | {"n_best": n_best}
    return {name: value for name, value in record.items() if value or isinstance(value, str)}
