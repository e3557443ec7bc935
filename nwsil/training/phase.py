"""A phase on the host: its algorithm, its data, and the compiled step between them."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree
from nwsil.training import devices, step
from nwsil.training.compilation import PRODUCTS
from nwsil.training.settings import RunSettings
from nwsil.training.step import STEPS_PER_CALL, Call, Hyperparameters, Program, TrainState
from nwsil.training.task import Stream, Task


class Phase(NamedTuple):
    """`advance(state, tables, call) -> (state, metrics)` runs on all devices, consuming `state`."""

    name: str
    program: Program
    stream: Stream
    hyperparameters: Hyperparameters
    advance: Callable[[TrainState, PyTree, Call], tuple[TrainState, Metrics]]

    def state_shapes(self, parameters: PyTree) -> TrainState:
        return jax.eval_shape(
            partial(step.initial_state, self.program, self.stream.inputs), parameters
        )

    def initial_state(self, parameters: PyTree) -> TrainState:
        """The state before the first step, on the host."""
        state = jax.jit(partial(step.initial_state, self.program, self.stream.inputs))(parameters)
        return jax.tree.map(np.asarray, state)

    def batches(self, first: int, count: int) -> Call:
        """What `advance` needs for `count` steps after step `first`: this host's share alone."""
        share = devices.local_share(self.program.settings.batch_size)
        batches = [self.stream.batch(first + index, share) for index in range(count)]
        batches += batches[-1:] * (STEPS_PER_CALL - count)
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, 1), *batches)
        steps, hyperparameters = devices.replicate((np.int32(count), self.hyperparameters))
        return Call(steps, hyperparameters, devices.split(stacked))


def make_phase(name: str, task: Task, run: RunSettings, settings: PhaseSettings) -> Phase:
    """It compiles nothing, but refuses a state that is too large, before any phase trains."""
    pipeline = task.pipeline
    context = Context(pipeline.vocabulary, pipeline.text, task, run.max_length, run.transport)
    algorithm = run.objectives[settings.objective].build(settings, context)
    # By name, so that a phase runs the same after `init_from` as in one longer run.
    seed = zlib.crc32(f"{run.seed} {name}".encode()) >> 1
    stream = task.stream(settings, seed)
    jax.eval_shape(partial(algorithm.init, {}, stream.inputs))
    network, precision = pipeline.network(None), PRODUCTS[run.precision]
    program = Program(algorithm, network, settings, precision, stream.buckets, task.sample_metrics)
    hyperparameters = Hyperparameters(np.int32(seed), np.float32(settings.learning_rate))
    advance = devices.parallel(partial(step.train_steps, program), donate_first=True)
    return Phase(name, program, stream, hyperparameters, advance)
