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
from jax.typing import ArrayLike

from nwsil.arrays import PyTree, take_rows
from nwsil.training import devices
from nwsil.training.accumulation import accumulated
from nwsil.training.compilation import products_in
from nwsil.training.learner import Differentiated, Learner
from nwsil.training.network import Network, split_critic
from nwsil.training.objective import Metrics, Objective, Report, tally
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import Batch, Task

# Returning to Python costs a dispatch, and on a CPU the page faults of fresh scratch memory.
STEPS_PER_CALL = 10
_CRITIC_STREAM = 2**31 - 1  # Objectives fold small numbers into their keys.


class TrainState(NamedTuple):
    """Everything that a phase changes. The random keys and the data order follow from `step`."""

    step: Array
    parameters: PyTree
    optimizer: optax.OptState
    critic_optimizer: optax.OptState | None
    memory: PyTree


class Knobs(NamedTuple):
    """Arguments of the step, so that runs which differ in these alone share one program."""

    seed: ArrayLike
    learning_rate: ArrayLike


class Call(NamedTuple):
    """Up to `STEPS_PER_CALL` steps."""

    steps: Array
    knobs: Knobs
    batches: Batch


class Phase:
    """One objective with its optimisers and its data. Making one compiles nothing."""

    def __init__(self, name: str, task: Task, run: RunSettings, settings: PhaseSettings) -> None:
        self.name, self.settings, self.model = name, settings, task.model
        self._precision = run.precision
        # By name, so that a phase runs the same after `init_from` as in one longer run.
        seed = zlib.crc32(f"{run.seed} {name}".encode()) >> 1
        self.knobs = Knobs(np.int32(seed), np.float32(settings.learning_rate))
        self.objective: Objective = run.objectives[settings.objective][1](task, run, settings)
        self.stream = task.stream(settings, seed, by_input=self.objective.by_input)
        # Shapes alone, so that a memory too large is refused before any phase trains.
        jax.eval_shape(partial(self.objective.initial_memory, self.stream.inputs, {}))
        critic, self.critic_learner = self.objective.critic, None
        if critic.every:
            rates = critic.learning_rate, critic.weight_decay
            self.critic_learner = Learner(settings, *rates, critic.every)
        self._parallel_steps = devices.parallel(self._steps, donate_first=True)

    def fresh_state(self, parameters: PyTree) -> TrainState:
        generator, critic = split_critic(parameters)
        return TrainState(
            jnp.int32(0),
            parameters,
            self._learner(self.knobs).init(generator),
            self.critic_learner.init(critic) if self.critic_learner else None,
            self.objective.initial_memory(self.stream.inputs, parameters),
        )

    def initial_state(self, parameters: PyTree) -> TrainState:
        """The state before the first step, on the host."""
        return jax.tree.map(np.asarray, jax.jit(self.fresh_state)(parameters))

    def batches(self, first: int, count: int) -> Call:
        """What `advance` needs for `count` steps after step `first`: this host's share alone."""
        share = devices.own_share(self.settings.batch_size)
        batches = [self.stream.batch(first + index, share) for index in range(count)]
        batches += batches[-1:] * (STEPS_PER_CALL - count)
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, 1), *batches)
        steps, knobs = devices.replicate((np.int32(count), self.knobs))
        return Call(steps, knobs, devices.split(stacked))

    def advance(
        self, state: TrainState, constants: PyTree, call: Call
    ) -> tuple[TrainState, Metrics]:
        """Takes the steps, consuming `state`. Each metric gets a leading axis of steps."""
        return self._parallel_steps(state, constants, call)

    def _learner(self, knobs: Knobs) -> Learner:
        return Learner(self.settings, knobs.learning_rate, self.settings.weight_decay)

    def _steps(
        self, state: TrainState, constants: PyTree, call: Call
    ) -> tuple[TrainState, Metrics]:
        count, knobs, batches = call
        # Jitted, so that finding the metrics' shapes traces nothing twice.
        step = jax.jit(partial(self._step, knobs))

        def take(index: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = step(carry[0], constants, take_rows(batches, (slice(None), index)))
            return state, {name: carry[1][name].at[index].set(metrics[name]) for name in metrics}

        with products_in(self._precision):
            _, shapes = step.eval_shape(state, constants, take_rows(batches, (slice(None), 0)))
            log = {name: jnp.zeros((STEPS_PER_CALL, 2)) for name in shapes}
            return jax.lax.fori_loop(0, count, take, (state, log))

    def _step(
        self, knobs: Knobs, state: TrainState, constants: PyTree, batch: Batch
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(knobs.seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, devices.batch_positions(len(batch.ids)))

        generator, critic = split_critic(state.parameters)

        def network_with(own: PyTree) -> Network:
            return Network(self.model, state.parameters | own)

        def loss_of(own: PyTree, examples: tuple[Batch, Array]) -> tuple[Array, Report]:
            return self.objective.loss(network_with(own), constants, state.memory, *examples)

        def differentiate(crop: Callable[[Batch], Batch]) -> Differentiated:
            of_part = partial(jax.value_and_grad(loss_of, has_aux=True), generator)
            return accumulated(of_part, (crop(batch), keys), self.settings.micro_batches)

        # Every length bucket is a branch of this one program, so buckets can mix freely.
        branches = [partial(differentiate, crop) for crop in self.stream.crops or [lambda x: x]]
        differentiated = jax.lax.switch(0 if batch.bucket is None else batch.bucket[0], branches)
        (_, report), _ = differentiated
        learner = self._learner(knobs)
        generator, optimizer, metrics = learner.update(generator, state.optimizer, differentiated)
        metrics["learning_rate"] = tally(learner.learning_rate(state.step))

        def critic_loss(own: PyTree) -> tuple[Array, Report]:
            own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, _CRITIC_STREAM)
            return self.objective.critic_loss(network_with(own), batch, report.samples, own_keys)

        critic_optimizer = None
        if self.critic_learner:
            critic, critic_optimizer, more = self.critic_learner.update_if_due(
                state.step, critic, state.critic_optimizer, critic_loss
            )
            named = {f"critic_{name}": more.pop(name) for name in ("loss", "gradient_norm")}
            metrics = more | named | metrics

        parameters = generator | critic
        memory = self.objective.remember(state.memory, devices.gather(report.lessons), parameters)
        return TrainState(state.step + 1, parameters, optimizer, critic_optimizer, memory), metrics
