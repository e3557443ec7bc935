"""The training state, and the one compiled program that advances it."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nwsil.arrays import PyTree, take_rows
from nwsil.training import devices
from nwsil.training.network import Network
from nwsil.training.objective import Metrics, ratio, tally
from nwsil.training.phases import make_objective
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import Batch, Task

# Returning to Python costs a dispatch, and on a CPU the page faults of fresh scratch memory.
STEPS_PER_CALL = 10


class TrainState(NamedTuple):
    """Everything that a phase changes. The random keys and the data order follow from `step`."""

    step: Array
    parameters: PyTree
    optimizer: optax.OptState
    memory: PyTree


class Phase:
    """One objective with its optimiser and its data. Making one compiles nothing."""

    def __init__(self, name: str, task: Task, run: RunSettings, settings: PhaseSettings) -> None:
        self.name, self.settings, self.model = name, settings, task.model
        # By name, so that a phase runs the same after `init_from` as in one longer run.
        self.seed = zlib.crc32(f"{run.seed} {name}".encode()) >> 1
        self.objective = make_objective(task, run, settings)
        self.stream = task.stream(settings, self.seed, by_input=self.objective.by_input)
        # Shapes alone, so that a memory too large is refused before any phase trains.
        jax.eval_shape(partial(self.objective.initial_memory, self.stream.inputs))
        self.optimizer = optax.chain(
            optax.clip_by_global_norm(settings.clip_norm),
            optax.adamw(
                self.learning_rate,
                weight_decay=settings.weight_decay,
                mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim > 1, tree),
            ),
        )
        self._parallel_steps = devices.parallel(self._steps, donate_first=True)

    def learning_rate(self, step: Array) -> Array:
        settings = self.settings
        decay = optax.cosine_decay_schedule(
            settings.learning_rate, settings.steps, settings.final_rate_share
        )
        return decay(step) * jnp.minimum((step + 1) / (settings.warmup_steps + 1), 1)

    def fresh_state(self, parameters: PyTree) -> TrainState:
        memory = self.objective.initial_memory(self.stream.inputs)
        return TrainState(jnp.int32(0), parameters, self.optimizer.init(parameters), memory)

    def initial_state(self, parameters: PyTree) -> TrainState:
        """The state before the first step, on the host."""
        return jax.tree.map(np.asarray, jax.jit(self.fresh_state)(parameters))

    def batches(self, first: int, count: int) -> tuple[Array, Batch]:
        """What `advance` needs for `count` steps after step `first`, on the devices."""
        batches = [self.stream.batch(first + index) for index in range(count)]
        batches += batches[-1:] * (STEPS_PER_CALL - count)
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, 1), *batches)
        return devices.replicate(np.int32(count)), devices.split(stacked)

    def advance(
        self, state: TrainState, constants: PyTree, batches: tuple[Array, Batch]
    ) -> tuple[TrainState, Metrics]:
        """Takes the steps, consuming `state`. Each metric gets a leading axis of steps."""
        return self._parallel_steps(state, constants, *batches)

    def _steps(
        self, state: TrainState, constants: PyTree, count: Array, batches: Batch
    ) -> tuple[TrainState, Metrics]:
        step = jax.jit(self._step)  # So that finding the metrics' shapes traces nothing twice.

        def take(index: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = step(carry[0], constants, take_rows(batches, (slice(None), index)))
            return state, {name: carry[1][name].at[index].set(metrics[name]) for name in metrics}

        _, shapes = step.eval_shape(state, constants, take_rows(batches, (slice(None), 0)))
        log = {name: jnp.zeros((STEPS_PER_CALL, 2)) for name in shapes}
        return jax.lax.fori_loop(0, count, take, (state, log))

    def _step(
        self, state: TrainState, constants: PyTree, batch: Batch
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(self.seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, devices.batch_positions(len(batch.ids)))

        def differentiate(crop: Callable[[Batch], Batch]) -> tuple:
            def loss_of(parameters: PyTree) -> tuple:
                network = Network(self.model, parameters)
                return self.objective.loss(network, constants, state.memory, crop(batch), keys)

            return jax.value_and_grad(loss_of, has_aux=True)(state.parameters)

        # Every length bucket is a branch of this one program, so buckets can mix freely.
        branches = [partial(differentiate, crop) for crop in self.stream.crops or [lambda x: x]]
        bucket = 0 if batch.bucket is None else batch.bucket[0]
        (loss, report), gradients = jax.lax.switch(bucket, branches)
        metrics = {"loss": ratio(loss, report.divisor)} | report.metrics
        gradients, metrics = devices.total((gradients, metrics))
        gradients = jax.tree.map(lambda leaf: leaf / metrics["loss"][1], gradients)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.parameters)
        metrics["gradient_norm"] = tally(optax.tree.norm(gradients))
        metrics["learning_rate"] = tally(self.learning_rate(state.step))
        return TrainState(
            state.step + 1,
            optax.apply_updates(state.parameters, updates),
            optimizer,
            self.objective.remember(state.memory, devices.gather(report.lessons)),
        ), metrics
