"""The compiled step: an algorithm's stages in passes, the optimisers, and the algorithm's state."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nwsil.algorithms.base import Algorithm, Aux, Batch, Given, Rollouts, Text
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree, mean, take_rows
from nwsil.device_axis import batch_positions, gather_from_devices, gathered
from nwsil.models.generator import Network, split_discriminator
from nwsil.training import stages
from nwsil.training.optimizer import Sums, adamw, apply_gradients, learning_rate
from nwsil.training.stages import Outcome, SampleMetrics

# Times the tokens of a pass. Decoding keeps no activations, and reads all weights in each pass.
_ROLLOUT_TOKENS = 8
_DISCRIMINATOR_STREAM = 2**31 - 1  # Algorithms fold small numbers into their keys.


class Program(NamedTuple):
    """All that is compiled into a phase's step.

    Attributes:
      algorithm: the stages and their state.
      network: the model and the special tokens. Its parameters are not used.
      settings: the phase's.
      buckets: the length of each of the batches' buckets, if they have any.
      sample_metrics: what the task adds to the log of an RL phase.
      pass_tokens: the most, of sources and outputs, in one pass; or 0 for any number.
      sampled_tokens: the room of an input's samples, or 0 in a likelihood phase.
    """

    algorithm: Algorithm
    network: Network
    settings: PhaseSettings
    buckets: tuple[int, ...] = ()
    sample_metrics: SampleMetrics | None = None
    pass_tokens: int = 0
    sampled_tokens: int = 0


class TrainState(NamedTuple):
    """Everything that a phase changes. The random keys and the data order follow from `step`.

    `reference_policy` is the generator at the phase's start, for a KL penalty or an anchor.
    """

    step: Array
    parameters: PyTree
    optimizer: optax.OptState
    discriminator_optimizer: optax.OptState | None
    algorithm: PyTree
    reference_policy: PyTree = None


class Hyperparameters(NamedTuple):
    """Arguments of the step, so that runs which differ in these alone share one program."""

    seed: ArrayLike
    learning_rate: ArrayLike


class Written(NamedTuple):
    """What the second program of a step is told: the first one's rollouts, and their text."""

    rollouts: Rollouts | None = None
    text: Text = Text()


class Call(NamedTuple):
    """Some steps. `batches` are `[batch, room, ...]`, of which the first `steps` are taken.

    `base` has the network's frozen weights, which would otherwise be compiled into the step.
    """

    steps: Array
    hyperparameters: Hyperparameters
    batches: Batch
    base: PyTree = None
    written: Written = Written()


def initial_state(program: Program, inputs: int, parameters: PyTree) -> TrainState:
    """`inputs` is the number of distinct inputs in the phase's data."""
    generator, discriminator = split_discriminator(parameters)
    second = program.algorithm.discriminator
    init = adamw(program.settings, 0.0, 0.0).init
    return TrainState(
        jnp.int32(0),
        parameters,
        init(generator),
        init(discriminator) if second and second.settings.every else None,
        program.algorithm.init(parameters, inputs),
        generator if program.algorithm.needs_reference else None,
    )


def roll_out_step(
    program: Program, state: TrainState, tables: PyTree, call: Call
) -> tuple[Rollouts, Batch]:
    """The first program of a step that needs text, on one device's share of a call of one step."""
    batch = take_rows(call.batches, jnp.s_[:, 0])
    given = _given(_with_base(program, call), call.hyperparameters, state, tables, batch)

    def of_pass(batch: Batch, keys: Array) -> tuple[None, tuple[Rollouts, Batch]]:
        return None, stages.roll_out(program.algorithm, given._replace(batch=batch, keys=keys))

    return _in_passes(of_pass, (batch, given.keys), _passes(program, batch, _ROLLOUT_TOKENS))[1]


def train_steps(
    program: Program, state: TrainState, tables: PyTree, call: Call
) -> tuple[TrainState, Metrics]:
    """One device's share of a call. Each metric gets a leading axis with the call's room."""
    # Jitted, so that finding the metrics' shapes traces nothing twice.
    step = jax.jit(partial(train_step, _with_base(program, call), call.hyperparameters))
    first = take_rows(call.batches, jnp.s_[:, 0])
    room = call.batches.ids.shape[1]
    if room == 1:
        state, metrics = step(state, tables, first, call.written)
        return state, take_rows(metrics, None)

    def take(index: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, metrics = step(carry[0], tables, take_rows(call.batches, jnp.s_[:, index]))
        return state, {name: carry[1][name].at[index].set(metrics[name]) for name in metrics}

    log = {name: jnp.zeros((room, 2)) for name in step.eval_shape(state, tables, first)[1]}
    return jax.lax.fori_loop(0, call.steps, take, (state, log))


def train_step(
    program: Program,
    hyper: Hyperparameters,
    state: TrainState,
    tables: PyTree,
    batch: Batch,
    written: Written = Written(),  # noqa: B008
) -> tuple[TrainState, Metrics]:
    """One update, from this device's `batch`. Every device returns the same, but for its shards."""
    algorithm = program.algorithm
    settings = program.settings
    given = _given(program, hyper, state, tables, batch)

    def of_pass(batch: Batch, keys: Array, written: Written) -> tuple[Sums, Outcome]:
        own = given._replace(batch=batch, keys=keys, text=written.text)
        return stages.gradients_of_pass(algorithm, program.sample_metrics, own, written.rollouts)

    def in_bucket(length: int | None) -> tuple[Sums, Outcome]:
        cropped = jax.tree.map(lambda x: x[..., :length] if x.ndim > 1 else x, batch)
        return _in_passes(of_pass, (cropped, given.keys, written), _passes(program, cropped))

    # Every length bucket is a branch of this one program, so buckets can mix freely.
    branches = [partial(in_bucket, length) for length in program.buckets or [None]]
    sums, outcome = jax.lax.switch(0 if batch.bucket is None else batch.bucket[0], branches)

    optimizer = adamw(settings, hyper.learning_rate, settings.weight_decay)
    generator, _ = split_discriminator(state.parameters)
    generator, moments, metrics = apply_gradients(optimizer, generator, state.optimizer, sums)
    metrics["learning_rate"] = mean(learning_rate(settings, hyper.learning_rate, state.step))
    discriminator, second_moments, more = _train_discriminator(program, state, given, outcome)
    parameters = generator | discriminator

    # Any rows of padding stand last.
    experience = take_rows(gather_from_devices(outcome.experience), slice(settings.batch_size))
    following = state._replace(
        step=state.step + 1,
        parameters=parameters,
        optimizer=moments,
        discriminator_optimizer=second_moments,
        algorithm=algorithm.update(state.algorithm, experience, parameters),
    )
    return following, more | metrics


def _with_base(program: Program, call: Call) -> Program:
    return program._replace(network=program.network._replace(base=call.base))


def _given(
    program: Program, hyper: Hyperparameters, state: TrainState, tables: PyTree, batch: Batch
) -> Given:
    key = jax.random.fold_in(jax.random.key(hyper.seed), state.step)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch_positions(len(batch.ids)))
    network = program.network._replace(parameters=state.parameters).gathered()
    reference = None
    if state.reference_policy is not None:
        parameters = network.parameters | state.reference_policy
        reference = network._replace(parameters=parameters).gathered()
    return Given(network, tables, gathered(state.algorithm), batch, keys, reference=reference)


def _passes(program: Program, batch: Batch, factor: int = 1) -> int:
    """`micro_batches`, or as many more as keep a batch of long texts within memory."""
    rows = len(batch.ids)
    fewest = program.settings.micro_batches
    if most := program.pass_tokens * factor:
        written = program.sampled_tokens or batch.target.mask.shape[1]
        fewest = max(fewest, -(-rows * (batch.inputs.mask.shape[1] + written) // most))
    return next(count for count in range(min(fewest, rows), rows + 1) if rows % count == 0)


def _in_passes(function: Callable, examples: tuple, parts: int) -> tuple[PyTree, PyTree]:
    """`function(*examples) -> (sums, rows)`, in passes, for a batch too large for memory."""
    if parts == 1:
        return function(*examples)
    one = jax.jit(function)  # So that finding the shapes traces nothing twice.

    def add(totals: PyTree, part: tuple) -> tuple[PyTree, PyTree]:
        sums, rows = one(*part)
        return jax.tree.map(jnp.add, totals, sums), rows

    cut = jax.tree.map(lambda x: x.reshape(parts, len(x) // parts, *x.shape[1:]), examples)
    zeros = jax.tree.map(jnp.zeros_like, one.eval_shape(*take_rows(cut, 0))[0])
    sums, rows = jax.lax.scan(add, zeros, cut)
    return sums, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rows)


def _train_discriminator(
    program: Program, state: TrainState, given: Given, outcome: Outcome
) -> tuple[PyTree, optax.OptState | None, Metrics]:
    """On a step that is not due it computes nothing, and its metrics have a count of 0."""
    _, discriminator = split_discriminator(state.parameters)
    second = program.algorithm.discriminator
    if not (second and second.settings.every):
        return discriminator, None, {}
    own = second.settings
    optimizer = adamw(program.settings, own.learning_rate, own.weight_decay, own.every)
    keys = jax.vmap(jax.random.fold_in, (0, None))(given.keys, _DISCRIMINATOR_STREAM)
    generator, whole = split_discriminator(given.network.parameters)

    def loss(whole: PyTree) -> tuple[Array, Aux]:
        network = given.network._replace(parameters=generator | whole)
        return second.loss(network, given.batch, outcome.rollouts, keys)

    @jax.jit  # So that finding the metrics' shapes traces nothing twice.
    def due() -> tuple[PyTree, optax.OptState, Metrics]:
        (value, aux), gradients = jax.value_and_grad(loss, has_aux=True)(whole)
        sums = Sums(gradients, stages.loss_metrics(value, aux))
        new, moments, metrics = apply_gradients(
            optimizer, discriminator, state.discriminator_optimizer, sums
        )
        named = {f"critic_{name}": metrics.pop(name) for name in ("loss", "gradient_norm")}
        return new, moments, metrics | named

    nothing = jax.tree.map(jnp.zeros_like, due.eval_shape()[2])
    skipped = discriminator, state.discriminator_optimizer, nothing
    return jax.lax.cond(state.step % own.every == 0, due, lambda: skipped)
