"""What the benchmarks share: a phase driven by hand, and fair timing."""

import dataclasses
import itertools
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import PyTree
from nwsil.config import check_config, load_config
from nwsil.models.layers import activation_type
from nwsil.tasks.registry import Experiment, load_sized
from nwsil.training.compilation import Mode, start_quickly
from nwsil.training.cores import use_cores
from nwsil.training.phase import STEPS_PER_CALL, make_phase
from nwsil.training.run import initial_parameters_of
from nwsil.training.settings import RunSettings
from nwsil.training.task import Task

WARM_CALLS = 2
FROZEN_RATE = 1e-12  # The whole update runs, but every variant keeps the same policy.

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # A peer shares the GPU.
start_quickly()  # As the trainer does.


class Stepper:
    """Each call takes some steps as the trainer does, batch making included."""

    def __init__(
        self,
        task: Task,
        run: RunSettings,
        settings: PhaseSettings,
        parameters: PyTree,
        calls: int,
        steps: int = STEPS_PER_CALL,
    ) -> None:
        """The batches of the first `calls` calls come round again and again."""
        self.phase = make_phase("benchmark", task, run, settings)
        self.state = self.phase.initial_state(parameters)
        self._tables = devices.replicate(self.phase.program.algorithm.tables)
        self._firsts, self._steps = itertools.cycle(range(0, calls * steps, steps)), steps
        self._batches = self.phase.batches(next(self._firsts), steps)
        self.metrics: list[dict[str, np.ndarray]] = []

    def __call__(self) -> None:
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(self.phase.batches, next(self._firsts), self._steps)
            self.state, metrics = self.phase.advance(self.state, self._tables, self._batches)
        self._batches = coming.result()
        self.metrics.append(metrics)

    def per_step(self, name: str) -> np.ndarray:
        """A metric's sum and count."""
        return np.mean([metrics[name] for metrics in self.metrics], (0, 1))

    def mean(self, name: str) -> float:
        total, count = self.per_step(name)
        return float(total / count)

    def program(self) -> str:
        """The compiled step, or the second of its two programs, as XLA prints it."""
        call = self.phase.with_text(self.state, self._tables, self._batches[0])
        lowered = self.phase.compiled.lower(self.state, self._tables, call)
        return lowered.compile().as_text()


def loaded(config: str, fields: Mapping[str, str]) -> tuple[Task, RunSettings, dict]:
    """A config's task and settings, on the devices that `nwsil train` would make."""
    run, phases = check_config(load_config(config, fields))
    return load_sized(Experiment(use_cores(run, phases.values()), phases))


def fresh_parameters(task: Task, run: RunSettings) -> PyTree:
    return initial_parameters_of(task)[1](run.seed)


def warmed_up(task: Task, run: RunSettings, settings: PhaseSettings, parameters: PyTree) -> Stepper:
    """A stepper that has made two passes over so few batches that their buffers are full."""
    stepper = Stepper(task, run, settings, parameters, WARM_CALLS)
    for _ in range(2 * WARM_CALLS):
        stepper()
    stepper.metrics.clear()
    return stepper


def pretrained(
    task: Task, run: RunSettings, settings: PhaseSettings, parameters: PyTree, steps: int
) -> PyTree:
    calls = steps // STEPS_PER_CALL
    stepper = Stepper(task, run, dataclasses.replace(settings, steps=steps), parameters, calls)
    for _ in range(calls):
        stepper()
    return devices.unreplicate(stepper.state.parameters)


def milliseconds(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    """Each call's time in every round. They take turns, so a slow spell hits all of them."""
    times = np.zeros((rounds, len(calls)))
    for turn, (index, call) in itertools.product(range(rounds), enumerate(calls.values())):
        began = time.perf_counter()
        call()
        times[turn, index] = 1000 * (time.perf_counter() - began)
    return dict(zip(calls, times.T, strict=True))


def spread(values: np.ndarray, digits: int = 1) -> str:
    """The median, with its 95% bootstrap interval."""
    resampled = np.random.default_rng(0).choice(values, (10_000, len(values)))
    middle, (low, high) = np.median(values), np.quantile(np.median(resampled, 1), [0.025, 0.975])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def matmul_rate(mode: Mode) -> float:
    """The device's operations per second on one large product, at its best."""
    side = 2048 if jax.default_backend() == "cpu" else 16384
    square = jax.random.normal(jax.random.key(0), (side, side), mode.applied(activation_type)())
    product = jax.jit(mode.applied(lambda x: x @ x))
    times = milliseconds({"product": lambda: product(square).block_until_ready()}, 10)
    return 2 * side**3 / times["product"].min() * 1000
