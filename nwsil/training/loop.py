"""The loop of one phase: feed the step, log, validate, save."""

import contextlib
import itertools
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from nwsil.arrays import PyTree
from nwsil.errors import DivergedError
from nwsil.evaluation.scales import lower_is_better, shown
from nwsil.training import checkpoints, devices
from nwsil.training.checkpoints import Checkpoint
from nwsil.training.evaluator import Evaluator
from nwsil.training.logs import Log
from nwsil.training.memory import release_memory
from nwsil.training.settings import RunSettings
from nwsil.training.step import STEPS_PER_CALL, Phase

_ON_THE_BAR = ("loss", "reward", "entropy", "length", "buffer_fill")


def train_phase(
    phase: Phase, parameters: PyTree, run: RunSettings, evaluate: Evaluator, folder: Path
) -> Checkpoint:
    """Trains from `parameters`, or from the newest checkpoint, and returns the last one."""
    settings, store = phase.settings, folder / "checkpoints"
    keeps_last = settings.select_by == "last"
    metric = (not keeps_last and settings.select_by) or evaluate.task.main_metric
    sign = -1 if lower_is_better(metric) else 1
    progress: dict[str, Any] = {
        "step": 0,
        "best_step": 0,
        "best_score": None,
        "sums": {},
        "warnings": [],
        "seconds": 0.0,
    }
    saved = Checkpoint(phase.initial_state(parameters), parameters, progress)
    if checkpoints.exists(store):
        saved = checkpoints.restore(store, saved.state)
    state, constants = devices.replicate((saved.state, phase.objective.constants))
    best, progress = saved.best, dict(saved.progress)
    first, began = progress["step"], time.monotonic() - progress["seconds"]
    sums = {name: np.array(pair) for name, pair in progress["sums"].items()}

    def diverged(step: int, what: str) -> DivergedError:
        kept = saved.progress["step"]
        left = f"The last good checkpoint is {store / str(kept)}." if kept else "Nothing was saved."
        return DivergedError(
            f"The {what} of phase {phase.name} stopped being finite at step {step}. {left} "
            f"Lower config.{phase.name}.learning_rate in a new workdir."
        )

    def steps_from(step: int) -> int:
        """How many steps one call may take before the host has something to do."""
        periods = run.log_every, run.checkpoint_every, settings.validate_every, settings.steps
        return min(STEPS_PER_CALL, *(period - step % period for period in periods))

    release_memory()
    bar = tqdm(desc=phase.name, total=settings.steps, initial=first, unit="step", disable=None)
    with contextlib.closing(Log(folder, first)) as log, bar:
        step, batches = first, phase.batches(first, steps_from(first))
        while step < settings.steps:
            count = steps_from(step)
            state, metrics = phase.advance(state, constants, batches)
            batches = phase.batches(step + count, steps_from(step + count))  # While devices work.
            metrics = devices.unreplicate(metrics)
            for index, name in itertools.product(range(count), metrics):
                if not np.isfinite(metrics[name][index]).all():
                    raise diverged(step + index + 1, name.replace("_", " "))
                sums[name] = sums.get(name, np.zeros(2)) + metrics[name][index]
            if step == first:
                release_memory()
            step += count
            bar.update(count)

            last = step == settings.steps
            if last or step % run.log_every == 0:
                means = {
                    name: float(total / count) for name, (total, count) in sums.items() if count
                }
                log.write(step, "train", means | {"seconds": round(time.monotonic() - began, 2)})
                warnings = phase.objective.warnings(means)
                for name in sorted(warnings.keys() - set(progress["warnings"])):
                    log.warn(step, warnings[name])
                    bar.write(f"{phase.name} step {step}: {warnings[name]}", sys.stderr)
                progress["warnings"] = sorted(warnings)  # Each is given once, while it lasts.
                bar.set_postfix({name: means[name] for name in _ON_THE_BAR if name in means})
                sums = {}
            validate = last or step % settings.validate_every == 0
            if not validate and step % run.checkpoint_every:
                continue

            snapshot = devices.unreplicate(state)
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(snapshot.parameters)):
                raise diverged(step, "parameters")
            if validate:
                scores, _ = evaluate([snapshot.parameters], "val")
                log.write(step, "val", scores)
                score, record = scores[metric], progress["best_score"]
                if keeps_last or record is None or sign * score > sign * record:
                    best = snapshot.parameters
                    progress |= {"best_step": step, "best_score": score}
                watched = dict.fromkeys([metric, *itertools.chain(*evaluate.task.trade_offs[:1])])
                line = ", ".join(f"{name} {shown(name, scores[name])}" for name in watched)
                kept = (
                    ""
                    if keeps_last
                    else f" (best {metric} {shown(metric, progress['best_score'])})"
                )
                bar.write(f"{phase.name} step {step}/{settings.steps}: val {line}{kept}")
            progress |= {"step": step, "seconds": time.monotonic() - began}
            progress["sums"] = {name: pair.tolist() for name, pair in sums.items()}
            saved = Checkpoint(snapshot, best, dict(progress))
            checkpoints.save(store, saved)
            release_memory()
    return saved
