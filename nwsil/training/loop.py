"""The loop of one phase: feed the step, log, save, validate."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import PyTree
from nwsil.data.batches import evenly_spaced
from nwsil.data.io import storage
from nwsil.errors import DivergedError, logger
from nwsil.evaluation.scales import lower_is_better, shown
from nwsil.progress import ProgressBar
from nwsil.runs import checkpoints, hosts
from nwsil.runs.checkpoints import Checkpoint, Progress
from nwsil.runs.logs import Log
from nwsil.training.compilation import release_memory
from nwsil.training.decoding import Evaluation
from nwsil.training.phase import Phase
from nwsil.training.preemption import Preemption
from nwsil.training.selection import Selection
from nwsil.training.settings import RunSettings
from nwsil.training.step import TrainState
from nwsil.training.task import HeldOutData

FIRST_UPDATE = "the first update is done"  # The pod's launcher waits for this in the log.
_ON_THE_BAR = ("loss", "reward", "entropy", "length", "buffer_fill")
_PROFILED_CALL = 1  # The one before it compiles.
_LOGGED_OUTPUTS, _PRINTED_OUTPUTS = 4, 2


def train_phase(
    phase: Phase,
    parameters: PyTree,
    run: RunSettings,
    task: HeldOutData,
    selection: Selection,
    folder: Path,
    preemption: Preemption,
) -> Checkpoint:
    """Trains from `parameters`, or from the newest checkpoint, and returns the last one."""
    if checkpoints.exists(store := folder / "checkpoints"):
        start = checkpoints.restore(store, phase.state_shapes(parameters))
    else:
        start = Checkpoint(None, parameters, Progress())
    hosts.check_alike(start.progress, "checkpoints", "Use a workdir that all hosts share.")
    if is_over(start.progress, phase.program.settings):
        return start
    with contextlib.closing(_Loop(phase, run, task, selection, folder, start)) as loop:
        del start
        loop.train(preemption)
    return loop.saved


def is_over(progress: Progress, settings: PhaseSettings) -> bool:
    """After the last step's validation, or after `patience` of them without a new best."""
    since_best = progress.validated_step - progress.best_step
    is_stuck = 0 < settings.patience * settings.validate_every <= since_best
    return is_stuck or progress.validated_step == settings.steps


class _Loop:
    """The host's side of a phase: its log, its progress bar and its newest checkpoint."""

    def __init__(
        self,
        phase: Phase,
        run: RunSettings,
        task: HeldOutData,
        selection: Selection,
        folder: Path,
        start: Checkpoint,
    ) -> None:
        self.phase, self.settings, self.run = phase, phase.program.settings, run
        self.task, self.selection, self.saved = task, selection, start
        self.folder, self.store, progress = folder, folder / "checkpoints", start.progress
        self.step, self.began = progress.step, time.monotonic() - progress.seconds
        self.sums = {name: np.array(pair) for name, pair in (progress.sums or {}).items()}
        self.warnings = progress.warnings or []
        validated = progress.validated_step if self.step else -1  # The start is judged anew.
        self.log = Log(folder, self.step, validated) if hosts.is_first() else None
        self.bar = ProgressBar(
            phase.name,
            self.settings.steps,
            "step",
            done=self.step,
            stays=True,
            shown=bool(self.log),
        )

    def close(self) -> None:
        self.bar.close()
        if self.log:
            self.log.close()

    def train(self, preemption: Preemption) -> None:
        phase, run, validate_every = self.phase, self.run, self.settings.validate_every
        self._judge_best()
        if self.saved.progress.validated_step < self.step and self._is_due(validate_every):
            self._validate()
        if self._is_over():
            return
        state = self._placed_state()
        tables = devices.replicate(phase.program.algorithm.tables)
        self._release()
        for call, (count, batches) in enumerate(self._prefetched()):
            # The first call compiles. A signal during it stops at once, and loses its few steps.
            preemption.unsaved = call > 0
            with self._profiled(run.profile and call == _PROFILED_CALL):
                state, metrics = phase.advance(state, tables, batches)
                self._count(metrics, count)
            preemption.unsaved = True
            if call == 0:
                logger.info("%s: %s.", phase.name, FIRST_UPDATE)
                release_memory()
            if self._is_due(run.log_every):
                self._log_means()
            stop = bool(devices.of_every_host(np.int32(preemption.signal)).any())
            validate = self._is_due(validate_every)
            if stop or validate or self._is_due(run.checkpoint_every):
                self._save(devices.unreplicate(state))
                preemption.saved(stop)
                if validate:
                    self._validate()
                if self._is_over():
                    return
                self._release()

    def _is_over(self) -> bool:
        return is_over(self.saved.progress, self.settings)

    def _placed_state(self) -> TrainState:
        """The checkpoint's state on the devices, or a new phase's first."""
        if self.saved.state is None:
            state = self.phase.initial_state(self.saved.best)
        else:
            state = devices.replicate(self.saved.state)
        size = devices.bytes_on_first((state, self.phase.pipeline.base))
        progress = self.saved.progress._replace(state_bytes_per_device=size)
        self.saved = self.saved._replace(progress=progress)
        logger.info("%s: state_bytes_per_device=%s.", self.phase.name, f"{size:,}")
        return state

    def _release(self) -> None:
        """The host's copy of the state may be gigabytes, and only the last one is needed again."""
        self.saved = self.saved._replace(state=None)
        release_memory()

    def _is_due(self, period: int) -> bool:
        return self.step % period == 0 or self.step == self.settings.steps

    def _prefetched(self) -> Iterator[tuple[int, PyTree]]:
        """Each call's number of steps and its batches. A thread makes the next call's meanwhile."""
        settings, run, step = self.settings, self.run, self.step
        periods = run.log_every, run.checkpoint_every, settings.validate_every, settings.steps
        with ThreadPoolExecutor(1) as thread:
            ready = None
            while step < settings.steps:
                count = min(
                    self.phase.steps_per_call, *(period - step % period for period in periods)
                )
                coming = count, thread.submit(self.phase.batches, step, count)
                if ready:
                    yield ready[0], ready[1].result()
                ready, step = coming, step + count
            if ready:
                yield ready[0], ready[1].result()

    @contextlib.contextmanager
    def _profiled(self, wanted: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if wanted and self.log:
                local = stack.enter_context(storage.new_folder(self.folder / "profile"))
                stack.enter_context(jax.profiler.trace(local))
            yield

    def _count(self, metrics: dict[str, np.ndarray], count: int) -> None:
        for index, name in itertools.product(range(count), metrics):
            if not np.isfinite(metrics[name][index]).all():
                raise self._diverged(self.step + index + 1, name.replace("_", " "))
            self.sums[name] = self.sums.get(name, np.zeros(2)) + metrics[name][index]
        self.step += count
        self.bar.advance(count)

    def _log_means(self) -> None:
        means = {name: float(total / count) for name, (total, count) in self.sums.items() if count}
        warnings = self.phase.program.algorithm.warnings(means)
        if self.log:
            seconds = round(time.monotonic() - self.began, 2)
            self.log.write(self.step, "train", means | {"seconds": seconds})
            for name in sorted(warnings.keys() - set(self.warnings)):
                self.log.warn(self.step, warnings[name])
                self.bar.write(
                    f"{self.phase.name} step {self.step}: {warnings[name]}", is_warning=True
                )
        self.warnings = sorted({*self.warnings, *warnings})  # Each is given once in a phase.
        self.sums = {}
        self.bar.note({name: means[name] for name in _ON_THE_BAR if name in means})

    def _save(self, state: PyTree) -> None:
        is_finite = all(np.isfinite(x).all() for x in devices.on_host(state.parameters))
        if not devices.of_every_host(np.int32(is_finite)).all():
            raise self._diverged(self.step, "parameters")
        _, best, before = self.saved
        progress = before._replace(
            step=self.step,
            sums={name: pair.tolist() for name, pair in self.sums.items()},
            warnings=self.warnings,
            seconds=time.monotonic() - self.began,
        )
        checkpoint = Checkpoint(state, best, progress)
        self._flush_log()
        checkpoints.save(self.store, checkpoint, before.step)
        self.saved = checkpoint

    def _judge_best(self) -> None:
        """At the start, or when `decode` has changed since the best so far was scored."""
        selection, progress = self.selection, self.saved.progress
        if self.step:
            is_due = progress.best_score is not None and progress.criterion != selection.criterion
        else:
            is_due = selection.judges_start
        progress = progress._replace(criterion=selection.criterion)
        if is_due:
            found = selection.validate(self.saved.best)
            progress = progress._replace(best_score=found.scores[selection.metric])
            if not self.step:
                self._report(found, None)
        self.saved = self.saved._replace(progress=progress)

    def _validate(self) -> None:
        state, best, progress = self.saved
        keeps_last, metric = self.settings.select_by == "last", self.selection.metric
        found = self.selection.validate(state.parameters)
        # A phase that keeps its last parameters may have nothing to be scored by.
        score, record = found.scores.get(metric, 0.0), progress.best_score
        gain = 1.0 if record is None else (score - record) * (-1 if lower_is_better(metric) else 1)
        # A tie with the start is no sign of harm.
        if hosts.of_first(keeps_last or gain > 0 or (gain == 0 and not progress.best_step)):
            best = devices.safe_from_donation(state.parameters)
            progress = progress._replace(best_step=self.step, best_score=score)
        progress = progress._replace(
            validated_step=self.step, seconds=time.monotonic() - self.began
        )
        self._report(found, None if keeps_last else progress.best_score)
        self._flush_log()
        hosts.on_first(lambda: checkpoints.record_validation(self.store, progress))
        self.saved = Checkpoint(state, best, progress)

    def _report(self, found: Evaluation, record: float | None) -> None:
        if not self.log:
            return
        scores, metric = found.scores, self.selection.metric
        self.log.write(self.step, "val", scores)
        some = evenly_spaced(found.outputs, _LOGGED_OUTPUTS)
        self.log.show(self.step, [{"input": x.input, "text": x.text} for x in some])
        watched = dict.fromkeys(x for x in (metric, *self.task.watched, "NLL") if x in scores)
        line = ", ".join(f"{name} {shown(name, scores[name])}" for name in watched)
        line += "" if record is None else f" (best {shown(metric, record)})"
        self.bar.write(f"{self.phase.name} step {self.step}/{self.settings.steps}: val {line}")
        for output in some[:_PRINTED_OUTPUTS]:
            self.bar.write(f"  {_clipped(output.input, 38)} -> {_clipped(output.text, 76)}")

    def _flush_log(self) -> None:
        """Before any write to a checkpoint, so that the log is never behind it."""
        hosts.on_first(self.log.flush if self.log else lambda: None)

    def _diverged(self, step: int, what: str) -> DivergedError:
        kept, name = self.saved.progress.step, self.phase.name
        good = self.store / str(kept)
        left = f"The last good checkpoint is {good}." if kept else "Nothing was saved."
        return DivergedError(
            f"The {what} of phase {name} stopped being finite at step {step}. {left} "
            f"Lower config.{name}.learning_rate in a new workdir."
        )


def _clipped(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 3]}..."
