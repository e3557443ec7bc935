"""A phase on the host: its algorithm, its data, and the compiled step between them."""

import itertools
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.base import Batch, Rollouts
from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree, Sequences, take_rows
from nwsil.training import step
from nwsil.training.compilation import Mode
from nwsil.training.pipeline import Pipeline
from nwsil.training.settings import RunSettings
from nwsil.training.step import Call, Hyperparameters, Program, TrainState, Written
from nwsil.training.task import Stream, TrainingData

STEPS_PER_CALL, _PRETRAINED_STEPS_PER_CALL = 10, 5
_LARGEST_STACKED_REFERENCES = 100_000  # Tokens. Such a batch is rare, and large enough alone.


class Phase(NamedTuple):
    """`compiled` is `train_steps` on all devices, and `compiled_roll_out` is `roll_out_step`."""

    name: str
    program: Program
    stream: Stream
    hyperparameters: Hyperparameters
    mode: Mode
    compiled: Callable[[TrainState, PyTree, Call], tuple[TrainState, Metrics]]
    compiled_roll_out: Callable[[TrainState, PyTree, Call], tuple[Rollouts, Batch]]
    pipeline: Pipeline

    @property
    def steps_per_call(self) -> int:
        """A pretrained model's steps take seconds on a CPU, and a signal waits for the call."""
        return _PRETRAINED_STEPS_PER_CALL if self.pipeline.fine_tuning else STEPS_PER_CALL

    def state_shapes(self, parameters: PyTree) -> TrainState:
        """Whole arrays have their own shapes, and shards those of this host's parts."""
        return jax.eval_shape(
            partial(step.initial_state, self.program, self.stream.inputs), parameters
        )

    @property
    def padded_size(self) -> int:
        """The batch's size, rounded up until all devices and their micro-batches are equal."""
        settings = self.program.settings
        return settings.batch_size + -settings.batch_size % (
            devices.count() * settings.micro_batches
        )

    def initial_state(self, parameters: PyTree) -> TrainState:
        """The state before the first step. Each device makes its own replica, or its own shards."""
        initialise = partial(step.initial_state, self.program, self.stream.inputs)
        return devices.parallel(initialise)(devices.replicate(parameters))

    def batches(self, first: int, count: int) -> list[Call]:
        """What `advance` needs for `count` steps after step `first`: this host's share alone."""
        calls = []
        batches = map(self.local_batch, range(first, first + count))
        for _, group in itertools.groupby(batches, partial(jax.tree.map, np.shape)):
            alike = list(group)
            room = self._room(alike[0])
            for first in range(0, len(alike), room):
                calls.append(self.call(alike[first : first + room], self.pipeline.base))
        return calls

    def advance(
        self, state: TrainState, tables: PyTree, calls: list[Call]
    ) -> tuple[TrainState, dict[str, np.ndarray]]:
        """Consumes `state`. The metrics are on the host, with a row for each step."""
        pending = []
        for call in calls:
            state, metrics = self.compiled(state, tables, self.with_text(state, tables, call))
            pending.append((call.steps, metrics))
        logs = [take_rows(log, slice(steps)) for steps, log in devices.unreplicate(pending)]
        return state, jax.tree.map(lambda *rows: np.concatenate(rows), *logs)

    def with_text(self, state: TrainState, tables: PyTree, call: Call) -> Call:
        """For a step of two programs: runs the first, and reads its rollouts on the host."""
        read_text = self.program.algorithm.read_text
        if not read_text:
            return call
        rollouts, batch = self.compiled_roll_out(state, tables, call)
        text = read_text(*devices.unsplit((rollouts, batch)))
        return call._replace(written=Written(rollouts, devices.split(text)))

    def local_batch(self, number: int) -> Batch:
        """This host's rows. A row of padding repeats the last input, without its target or id."""
        size = self.program.settings.batch_size
        share = devices.local_share(self.padded_size)
        if self.padded_size == size:
            return self.stream.batch(number, share)
        places = np.arange(self.padded_size)[share]
        batch = self.stream.batch(number, np.minimum(places, size - 1))
        real = places < size
        return batch._replace(
            ids=np.where(real, batch.ids, -1),
            references=Sequences(batch.references[0], batch.references[1] & real[:, None, None]),
            target=Sequences(batch.target.tokens, batch.target.mask & real[:, None]),
            learnt=None if batch.learnt is None else batch.learnt & real[:, None],
        )

    def _room(self, batch: Batch) -> int:
        """How many steps a call can hold.

        On a CPU each call pays for the page faults of fresh scratch memory. An accelerator queues
        single steps, whereas a loop over them would wait for the host at every turn.
        """
        large = batch.references.tokens.size > _LARGEST_STACKED_REFERENCES
        alone = large or self.mode.layout == "dense" or self.program.algorithm.read_text
        return 1 if alone else self.steps_per_call

    def call(self, batches: list[Batch], base: PyTree) -> Call:
        """Some batches of one shape, on the devices."""
        spare = batches[-1:] * (self._room(batches[0]) - len(batches))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, 1), *batches, *spare)
        steps, hyperparameters = devices.replicate((np.int32(len(batches)), self.hyperparameters))
        return Call(steps, hyperparameters, devices.split(stacked), base)


def make_phase(name: str, task: TrainingData, run: RunSettings, settings: PhaseSettings) -> Phase:
    """Builds a phase without compiling it. A replay buffer that is too large is refused here."""
    pipeline = task.pipeline
    # By name, so that a phase runs the same after `init_from` as in one longer run.
    seed = zlib.crc32(f"{run.seed} {name}".encode()) >> 1
    stream = task.stream(settings, seed)
    room = settings.sample_room(run.max_length)
    context = Context(
        pipeline.vocabulary, pipeline.text, task, room, run.transport, stream.reward_keywords
    )
    algorithm = run.objectives[settings.objective].build(settings, context)
    jax.eval_shape(partial(algorithm.init, {}, stream.inputs))
    mode = Mode.of(run.layout, run.precision)
    program = Program(
        algorithm,
        pipeline.network(None),
        settings,
        # Rollouts that pass through the host have one shape, whatever their bucket.
        () if algorithm.read_text else stream.buckets,
        task.sample_metrics,
        pipeline.pass_tokens.get(mode.layout, 0),
        getattr(settings, "samples", 0) * room,
    )
    return Phase(
        name,
        program,
        stream,
        Hyperparameters(np.int32(seed), np.float32(settings.learning_rate)),
        mode,
        devices.parallel(mode.applied(partial(step.train_steps, program)), donate_first=True),
        devices.parallel(mode.applied(partial(step.roll_out_step, program))),
        pipeline,
    )
