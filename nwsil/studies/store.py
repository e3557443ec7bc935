"""A study's folder. Each phase is a run of its own, named after all that shapes it.

So systems that begin alike share their first phases, in one study or in several.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from nwsil.algorithms.settings import TransportSettings
from nwsil.data.io.files import digest_of, read_json, write_json
from nwsil.runs import checkpoints, workdir
from nwsil.runs.finished import FinishedRun
from nwsil.runs.lock import WorkdirLock
from nwsil.runs.manifest import fixed_fields, read_manifest
from nwsil.schema import recorded, settable
from nwsil.tasks.registry import Experiment
from nwsil.trainer import train_experiment
from nwsil.training.preemption import Preemption
from nwsil.training.run import identity_of
from nwsil.training.settings import DecodeSettings, RunSettings
from nwsil.training.task import Task

REACHED = "Reached "  # Before the scores of the last parameters of a phase that kept its start.
_KEPT_TASKS = 2


class Store:
    """All phases up to `shared_phase` are trained with `shared_seed`, whatever a run's own."""

    def __init__(
        self, folder: Path, preemption: Preemption, shared_phase: str = "", shared_seed: int = 0
    ) -> None:
        self._folder, self._preemption = folder, preemption
        self._shared_phase, self._shared_seed = shared_phase, shared_seed
        self._tasks: dict[RunSettings, Task] = {}

    def task(self, experiment: Experiment) -> Task:
        return self._task(*next(self._stages(experiment, experiment.run.decode)))

    @contextlib.contextmanager
    def finished(self, experiment: Experiment, choose_by: DecodeSettings) -> Iterator[FinishedRun]:
        """The last phase, trained and scored if need be, and locked while it is read.

        Raises `TakenError` if another process is at work on a phase that this one needs.
        Validation decodes as `choose_by` says, however the outputs are then decoded.
        """
        *earlier, last = self._stages(experiment, choose_by)
        for folder, stage in earlier:
            if not self._is_scored(folder, stage, any_way=True):
                with self._locked(folder) as lock:
                    self._train(folder, stage, lock, choose_by)
        folder, stage = last
        with self._locked(folder) as lock:
            if not self._is_scored(folder, stage, any_way=False):
                self._train(folder, stage, lock, choose_by)
            yield FinishedRun.read(folder)

    def validation_scores(
        self, experiment: Experiment, choose_by: DecodeSettings
    ) -> dict[str, float]:
        """A run's validation scores, kept for each way of decoding, as it holds only its last."""
        *_, (folder, stage) = self._stages(experiment, choose_by)
        path = folder / f"val-{digest_of(recorded(stage.run.decode))[:10]}.json"
        if path.exists() and self._is_scored(folder, stage, any_way=True):
            return read_json(path)
        with self.finished(experiment, choose_by) as found:
            entry = found.results["phases"][found.phases[-1]]
            reached = entry.get("reached", {}).get("val", {})
            write_json(path, scores := entry["val"] | {REACHED + x: reached[x] for x in reached})
        return scores

    def _stages(
        self, experiment: Experiment, choose_by: DecodeSettings
    ) -> Iterator[tuple[Path, Experiment]]:
        whole, phases = experiment
        start = digest = whole.init_from
        # It decides which parameters a phase keeps.
        validation = replace(replace(whole, decode=choose_by).validation_decode, batch_size=1)
        usual = replace(type(whole)().validation_decode, batch_size=1)
        if validation != usual:
            digest = digest_of([digest, recorded(validation)])
        shared = list(phases).index(self._shared_phase) + 1 if self._shared_phase in phases else 0
        for number, (name, phase) in enumerate(phases.items(), 1):
            tests = whole.score_test and number == len(phases)
            run = replace(whole, phases=name, init_from=start, score_test=tests)
            if number <= shared:
                run = replace(run, seed=self._shared_seed)
            elif shared and number == shared + 1:  # Apart from a seed that has its own start.
                digest = digest_of([digest, self._shared_seed])
            if not phase.on_policy:
                run = replace(run, transport=TransportSettings())
            parts = digest, run.task, _changed(replace(run, seed=0, init_from="")), name
            digest = digest_of([*parts, _changed(phase)])
            label = re.sub(r"[^\w-]", "", run.label(phase))
            folder = self._folder / f"{label}-{digest[:10]}" / f"seed-{run.seed}"
            if checkpoints.exists(folder / name / "checkpoints"):  # The study may have moved.
                run = replace(run, init_from=read_manifest(folder)["config"]["init_from"])
            yield folder, Experiment(run, {name: phase})
            start = str(folder)

    def _task(self, folder: Path, stage: Experiment) -> Task:
        """Loaded once for the runs that read the same data into the same model."""
        key = replace(stage.run, phases="", init_from="", score_test=True, decode=DecodeSettings())
        key = replace(key, transport=TransportSettings())
        past, task = workdir.past_of(folder, stage.run.init_from), self._tasks.pop(key, None)
        if not task or task.past.manifest_fields != past.manifest_fields:
            task = stage.load_task(past)
        self._tasks = dict([*self._tasks.items(), (key, task)][-_KEPT_TASKS:])
        return task

    def _is_scored(self, folder: Path, stage: Experiment, any_way: bool) -> bool:
        if not (folder / "results.json").exists():
            return False
        found, run = FinishedRun.read(folder), stage.run
        workdir.check(folder, identity_of(self._task(folder, stage), *stage))
        same_decode = found.results["decode"] == recorded(run.decode)
        return any_way or (same_decode and found.has("test" if run.score_test else "val"))

    def _train(
        self, folder: Path, stage: Experiment, lock: WorkdirLock, choose_by: DecodeSettings
    ) -> None:
        task = self._task(folder, stage)
        train_experiment(stage, folder, self._preemption, task=task, lock=lock, choose_by=choose_by)
        jax.clear_caches()

    @contextlib.contextmanager
    def _locked(self, folder: Path) -> Iterator[WorkdirLock]:
        (lock := WorkdirLock(folder)).acquire()
        try:
            yield lock
        finally:
            lock.release()


def _changed(settings: Any) -> dict[str, Any]:
    """Defaults are left out, so that a field which a later release adds renames no folder."""
    values, defaults = (fixed_fields(settable(x)) for x in (settings, type(settings)()))
    return {name: value for name, value in values.items() if value != defaults[name]}
