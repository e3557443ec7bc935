"""The compiled step: differentiate the algorithm's loss, update the parameters, then its state."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nwsil.algorithms.base import (
    Algorithm,
    Aux,
    Batch,
    batch_positions,
    gather_from_devices,
    sum_over_devices,
)
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree, mean, ratio, take_rows
from nwsil.models.generator import Network, split_discriminator
from nwsil.packing import is_dense

_ACCELERATOR_MEMORY = 4  # Times a CPU's tokens in a pass.
_DISCRIMINATOR_STREAM = 2**31 - 1  # Algorithms fold small numbers into their keys.

SampleMetrics = Callable[[Array, Array], Mapping[str, Array]]
"""From samples' `[..., length]` tokens and their `[...]` numbers of words, to values to log."""


class Program(NamedTuple):
    """All that is compiled into a phase's step.

    Attributes:
      algorithm: the loss and its state.
      network: the model and the special tokens. Its parameters are not used.
      settings: the phase's.
      buckets: the length of each of the batches' buckets, if they have any.
      sample_metrics: what the task adds to the log of an RL phase.
      pass_tokens: the most, of sources and outputs, in one pass on a CPU; or 0 for any number.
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
    """Everything that a phase changes. The random keys and the data order follow from `step`."""

    step: Array
    parameters: PyTree
    optimizer: optax.OptState
    discriminator_optimizer: optax.OptState | None
    algorithm: PyTree


class Hyperparameters(NamedTuple):
    """Arguments of the step, so that runs which differ in these alone share one program."""

    seed: ArrayLike
    learning_rate: ArrayLike


class Call(NamedTuple):
    """Some steps. `batches` are `[batch, room, ...]`, of which the first `steps` are taken.

    `base` has the network's frozen weights, which would otherwise be compiled into the step.
    """

    steps: Array
    hyperparameters: Hyperparameters
    batches: Batch
    base: PyTree = None


class _Sums(NamedTuple):
    """What adds up over micro-batches and devices. The count of `metrics["loss"]` divides it."""

    gradients: PyTree
    metrics: Metrics


def initial_state(program: Program, inputs: int, parameters: PyTree) -> TrainState:
    """`inputs` is the number of distinct inputs in the phase's data."""
    generator, discriminator = split_discriminator(parameters)
    learns = (second := program.algorithm.discriminator) and second.settings.every
    init = _optimizer(program.settings, 0.0, 0.0).init
    return TrainState(
        jnp.int32(0),
        parameters,
        init(generator),
        init(discriminator) if learns else None,
        program.algorithm.init(parameters, inputs),
    )


def train_steps(
    program: Program, state: TrainState, tables: PyTree, call: Call
) -> tuple[TrainState, Metrics]:
    """One device's share of a call. Each metric gets a leading axis with the call's room."""
    program = program._replace(network=program.network._replace(base=call.base))
    # Jitted, so that finding the metrics' shapes traces nothing twice.
    step = jax.jit(partial(train_step, program, call.hyperparameters))
    first, room = take_rows(call.batches, jnp.s_[:, 0]), call.batches.ids.shape[1]
    if room == 1:
        state, metrics = step(state, tables, first)
        return state, take_rows(metrics, None)

    def take(index: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, metrics = step(carry[0], tables, take_rows(call.batches, jnp.s_[:, index]))
        return state, {name: carry[1][name].at[index].set(metrics[name]) for name in metrics}

    log = {name: jnp.zeros((room, 2)) for name in step.eval_shape(state, tables, first)[1]}
    return jax.lax.fori_loop(0, call.steps, take, (state, log))


def train_step(
    program: Program, hyper: Hyperparameters, state: TrainState, tables: PyTree, batch: Batch
) -> tuple[TrainState, Metrics]:
    """One update, from this device's `batch`. Every device returns the same."""
    algorithm, settings = program.algorithm, program.settings
    key = jax.random.fold_in(jax.random.key(hyper.seed), state.step)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch_positions(len(batch.ids)))
    generator, discriminator = split_discriminator(state.parameters)

    def loss(generator: PyTree, batch: Batch, keys: Array) -> tuple[Array, Aux]:
        network = program.network._replace(parameters=generator | discriminator)
        value, aux = algorithm.loss(network, tables, state.algorithm, batch, keys)
        if aux.rollout and program.sample_metrics:
            samples = aux.rollout.samples.sequences
            values = program.sample_metrics(samples.tokens, network.count_words(samples))
            aux.metrics.update({name: mean(one) for name, one in values.items()})
        return value, aux

    def in_bucket(length: int | None) -> tuple[_Sums, PyTree]:
        cropped = jax.tree.map(lambda x: x[..., :length] if x.ndim > 1 else x, batch)
        differentiate = partial(_differentiate, loss, generator)
        return _accumulate(differentiate, (cropped, keys), _passes(program, cropped))

    # Every length bucket is a branch of this one program, so buckets can mix freely.
    branches = [partial(in_bucket, length) for length in program.buckets or [None]]
    bucket = 0 if batch.bucket is None else batch.bucket[0]
    sums, (experience, samples) = jax.lax.switch(bucket, branches)
    optimizer = _optimizer(settings, hyper.learning_rate, settings.weight_decay)
    generator, optimizer_state, metrics = _apply(optimizer, generator, state.optimizer, sums)
    metrics["learning_rate"] = mean(_learning_rate(settings, hyper.learning_rate, state.step))

    discriminator, second_state, more = _train_discriminator(program, state, batch, samples, keys)
    parameters = generator | discriminator
    following = algorithm.update(state.algorithm, gather_from_devices(experience), parameters)
    state = TrainState(state.step + 1, parameters, optimizer_state, second_state, following)
    return state, more | metrics


def _passes(program: Program, batch: Batch) -> int:
    """`micro_batches`, or as many more as keep a batch of long texts within memory."""
    rows, fewest = len(batch.ids), program.settings.micro_batches
    if most := program.pass_tokens * (_ACCELERATOR_MEMORY if is_dense() else 1):
        written = program.sampled_tokens or batch.target.mask.shape[1]
        fewest = max(fewest, -(-rows * (batch.inputs.mask.shape[1] + written) // most))
    return next(count for count in range(min(fewest, rows), rows + 1) if rows % count == 0)


def _train_discriminator(
    program: Program, state: TrainState, batch: Batch, samples: PyTree, keys: Array
) -> tuple[PyTree, optax.OptState | None, Metrics]:
    """On a step that is not due it computes nothing, and its metrics have a count of 0."""
    generator, discriminator = split_discriminator(state.parameters)
    if not (second := program.algorithm.discriminator) or not (every := second.settings.every):
        return discriminator, None, {}
    rate, decay = second.settings.learning_rate, second.settings.weight_decay
    optimizer = _optimizer(program.settings, rate, decay, every)
    keys = jax.vmap(jax.random.fold_in, (0, None))(keys, _DISCRIMINATOR_STREAM)

    def loss(discriminator: PyTree) -> tuple[Array, Aux]:
        network = program.network._replace(parameters=generator | discriminator)
        return second.loss(network, batch, samples, keys)

    @jax.jit  # So that finding the metrics' shapes traces nothing twice.
    def due() -> tuple[PyTree, optax.OptState, Metrics]:
        sums, _ = _differentiate(loss, discriminator)
        new, moments, metrics = _apply(
            optimizer, discriminator, state.discriminator_optimizer, sums
        )
        named = {f"critic_{name}": metrics.pop(name) for name in ("loss", "gradient_norm")}
        return new, moments, metrics | named

    nothing = jax.tree.map(jnp.zeros_like, due.eval_shape()[2])
    skipped = discriminator, state.discriminator_optimizer, nothing
    return jax.lax.cond(state.step % every == 0, due, lambda: skipped)


def _differentiate(loss: Callable, parameters: PyTree, *examples: PyTree) -> tuple[_Sums, PyTree]:
    """The sums, and what has a row for each example: the experience and the samples."""
    (value, aux), gradients = jax.value_and_grad(loss, has_aux=True)(parameters, *examples)
    sums = _Sums(gradients, {"loss": ratio(value, aux.divisor)} | aux.metrics)
    return sums, (aux.experience, aux.rollout and aux.rollout.samples)


def _accumulate(differentiate: Callable, examples: tuple, parts: int) -> tuple[_Sums, PyTree]:
    """As `differentiate(*examples)`, in several passes, for a batch too large for memory."""
    if parts == 1:
        return differentiate(*examples)
    one = jax.jit(differentiate)  # So that finding the shapes traces nothing twice.

    def add(totals: _Sums, part: tuple) -> tuple[_Sums, PyTree]:
        sums, rows = one(*part)
        return jax.tree.map(jnp.add, totals, sums), rows

    cut = jax.tree.map(lambda leaf: leaf.reshape(parts, -1, *leaf.shape[1:]), examples)
    zeros = jax.tree.map(jnp.zeros_like, one.eval_shape(*take_rows(cut, 0))[0])
    sums, rows = jax.lax.scan(add, zeros, cut)
    return sums, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rows)


def _apply(
    optimizer: optax.GradientTransformation, parameters: PyTree, state: optax.OptState, sums: _Sums
) -> tuple[PyTree, optax.OptState, Metrics]:
    """Sums the gradients of all devices, and only then divides them by their count."""
    gradients, metrics = sum_over_devices(sums)
    gradients = jax.tree.map(lambda leaf: leaf / metrics["loss"][1], gradients)
    updates, state = optimizer.update(gradients, state, parameters)
    metrics["gradient_norm"] = mean(optax.tree.norm(gradients))
    return optax.apply_updates(parameters, updates), state, metrics


def _optimizer(
    settings: PhaseSettings, peak_rate: ArrayLike, weight_decay: float, every: int = 1
) -> optax.GradientTransformation:
    """AdamW on the phase's schedule, for a network that is updated once in `every` steps."""
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        optax.adamw(
            lambda updates: _learning_rate(settings, peak_rate, updates * every),
            weight_decay=weight_decay,
            mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim > 1, tree),
        ),
    )


def _learning_rate(settings: PhaseSettings, peak_rate: ArrayLike, step: Array) -> Array:
    decay = optax.cosine_decay_schedule(1.0, settings.steps, settings.final_rate_share)
    return peak_rate * decay(step) * jnp.minimum((step + 1) / (settings.warmup_steps + 1), 1)
