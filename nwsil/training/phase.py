"""A phase on the host: its algorithm, its data, and the compiled step between them."""

import itertools
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from nwsil import host_call
from nwsil.algorithms.base import Batch
from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree, take_rows
from nwsil.training import devices, step
from nwsil.training.compilation import Mode
from nwsil.training.settings import RunSettings
from nwsil.training.step import Call, Hyperparameters, Program, TrainState
from nwsil.training.task import Pipeline, Stream, Task

STEPS_PER_CALL, _PRETRAINED_STEPS_PER_CALL = 10, 5
_LARGEST_STACKED_REFERENCES = 100_000  # Tokens. Such a batch is rare, and large enough alone.


class Phase(NamedTuple):
    """`compiled(state, tables, call) -> (state, metrics)` is `train_steps`, on all devices."""

    name: str
    program: Program
    stream: Stream
    hyperparameters: Hyperparameters
    mode: Mode
    compiled: Callable[[TrainState, PyTree, Call], tuple[TrainState, Metrics]]
    pipeline: Pipeline

    @property
    def steps_per_call(self) -> int:
        """A pretrained model's steps take seconds on a CPU, and a signal waits for the call."""
        return _PRETRAINED_STEPS_PER_CALL if self.pipeline.fine_tuning else STEPS_PER_CALL

    def state_shapes(self, parameters: PyTree) -> TrainState:
        return jax.eval_shape(
            partial(step.initial_state, self.program, self.stream.inputs), parameters
        )

    def initial_state(self, parameters: PyTree) -> TrainState:
        """The state before the first step, on the host."""
        state = jax.jit(partial(step.initial_state, self.program, self.stream.inputs))(parameters)
        return jax.tree.map(np.asarray, state)

    def batches(self, first: int, count: int) -> list[Call]:
        """What `advance` needs for `count` steps after step `first`: this host's share alone."""
        share, calls = devices.local_share(self.program.settings.batch_size), []
        batches = (self.stream.batch(first + index, share) for index in range(count))
        for _, group in itertools.groupby(batches, partial(jax.tree.map, np.shape)):
            alike = list(group)
            room = self._room(alike[0])
            calls += [self._call(alike[n : n + room], room) for n in range(0, len(alike), room)]
        return calls

    def advance(
        self, state: TrainState, tables: PyTree, calls: list[Call]
    ) -> tuple[TrainState, dict[str, np.ndarray]]:
        """Consumes `state`. The metrics are on the host, with a row for each step."""
        pending = []
        for call in calls:
            state, metrics = self.compiled(state, tables, call)
            pending.append((call.steps, metrics))
        logs = [take_rows(log, slice(steps)) for steps, log in devices.unreplicate(pending)]
        host_call.raise_failure()
        return state, jax.tree.map(lambda *rows: np.concatenate(rows), *logs)

    def _room(self, batch: Batch) -> int:
        """How many steps a call can hold.

        On a CPU each call pays for the page faults of fresh scratch memory. An accelerator queues
        single steps, whereas a loop over them would wait for the host at every turn.
        """
        large = batch.references.tokens.size > _LARGEST_STACKED_REFERENCES
        return 1 if large or self.mode.layout == "dense" else self.steps_per_call

    def _call(self, batches: list[Batch], room: int) -> Call:
        spare = batches[-1:] * (room - len(batches))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, 1), *batches, *spare)
        steps, hyperparameters = devices.replicate((np.int32(len(batches)), self.hyperparameters))
        return Call(steps, hyperparameters, devices.split(stacked), self.pipeline.base)


def make_phase(name: str, task: Task, run: RunSettings, settings: PhaseSettings) -> Phase:
    """It compiles nothing, but refuses a state that is too large, before any phase trains."""
    pipeline = task.pipeline
    # By name, so that a phase runs the same after `init_from` as in one longer run.
    seed = zlib.crc32(f"{run.seed} {name}".encode()) >> 1
    stream = task.stream(settings, seed)
    example = stream.as_given or stream.example
    room = settings.sample_room(run.max_length)
    context = Context(pipeline.vocabulary, pipeline.text, task, room, run.transport, example)
    algorithm = run.objectives[settings.objective].build(settings, context)
    jax.eval_shape(partial(algorithm.init, {}, stream.inputs))
    network, mode = pipeline.network(None), Mode.of(run.layout, run.precision)
    program = Program(algorithm, network, settings, stream.buckets, task.sample_metrics)
    sampled = getattr(settings, "samples", 0) * room
    program = program._replace(pass_tokens=pipeline.pass_tokens, sampled_tokens=sampled)
    hyperparameters = Hyperparameters(np.int32(seed), np.float32(settings.learning_rate))
    compiled = devices.parallel(mode.applied(partial(step.train_steps, program)), donate_first=True)
    return Phase(name, program, stream, hyperparameters, mode, compiled, pipeline)
