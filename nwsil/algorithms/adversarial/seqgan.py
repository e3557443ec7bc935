"""SeqGAN (Yu et al., 2017), with or without self-imitation. LeakGAN shares its parts.

A batch's rows are groups, each of as many samples as real sentences. Only nested rewards see the
groups: baselines are taken over the whole batch.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms import pooled_wsil
from nwsil.algorithms.adversarial.discriminator import (
    diversity_metrics,
    free_policy,
    free_rollouts,
    with_discriminator,
)
from nwsil.algorithms.base import Algorithm, Aux, Given, Lesson, Rollouts, Weighted
from nwsil.algorithms.likelihood.mle import mle_loss
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import surrogate_loss
from nwsil.algorithms.pooled_wsil import PoolSettings, PoolState, PoolTables
from nwsil.algorithms.replay_buffers import empty_pool, pool_sample
from nwsil.algorithms.reward_tables import BLEU_ALONE, load_rewards
from nwsil.algorithms.settings import DiscriminatorTraining, PhaseSettings
from nwsil.algorithms.wsil import Imitation, Variant
from nwsil.arrays import Metrics, PyTree, divide, mean, split_keys
from nwsil.device_axis import sum_over_devices
from nwsil.errors import InputError
from nwsil.models.generator import Network, split_discriminator
from nwsil.packing import is_dense
from nwsil.sampling.prefixes import complete_prefixes
from nwsil.schema import bounded

_SAMPLE, _SEARCH, _SOFT, _POOL = range(4)  # An example has a random key for each of these.


@dataclass(frozen=True)
class PretrainingSettings(PhaseSettings):
    critic: DiscriminatorTraining = DiscriminatorTraining()


@dataclass(frozen=True)
class SeqGanSettings(PretrainingSettings):
    on_policy = True

    objective: str = "adversarial"
    batch_size: int = bounded(16, at_least=1)
    select_by: str = "last"
    samples: int = bounded(5, at_least=2)
    signal: Literal["published", "rollouts", "soft_argmax", "both"] = "published"
    baseline: Literal["batch", "none"] = "batch"
    rollouts: int = bounded(16, at_least=1)
    rollout_lag: float = bounded(0.8, at_least=0, below=1)
    beta: float = bounded(0.01, above=0)
    soft_weight: float = bounded(1.0, above=0)
    imitation: PoolSettings = PoolSettings()

    def __post_init__(self) -> None:
        if self.micro_batches > 1:
            raise InputError(
                "Baselines and ranks need the whole batch at once, so {}micro_batches must be 1. "
                "To save memory, lower {}rollouts."
            )


class GanState(NamedTuple):
    """`rollout_policy` trails the generator's parameters. What a method does not use is None."""

    updates: Array
    rollout_policy: PyTree
    imitation: PoolState | None


class Gan(NamedTuple):
    """An adversarial phase's settings, and its self-imitation if it has any."""

    settings: SeqGanSettings
    how: Imitation | None

    @classmethod
    def of(cls, variant: Variant | None, settings: SeqGanSettings) -> "Gan":
        return cls(settings, Imitation(variant, settings.imitation) if variant else None)

    @property
    def signal(self) -> str:
        published = "soft_argmax" if self.how else "rollouts"
        return published if self.settings.signal == "published" else self.settings.signal

    def reinforces(self, state: GanState) -> Array:
        """Whether the discriminator's signal reaches the generator in the coming update."""
        if self.how and state.imitation:
            return self.how.reinforces(state.imitation.schedule)
        return jnp.bool(True)


def pretraining(settings: PretrainingSettings, context: Context) -> Algorithm:
    """Maximum likelihood, while the discriminator learns beside it."""
    return with_discriminator(Algorithm(mle_loss), settings.critic)


def seqgan(variant: Variant | None, settings: SeqGanSettings, context: Context) -> Algorithm:
    gan, lag = Gan.of(variant, settings), settings.rollout_lag

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        reinforces = gan.reinforces(given.state)
        parameters = given.network.parameters | (given.state.rollout_policy or {})
        trailing = given.network._replace(parameters=parameters)
        rewards, metrics = token_rewards(gan, given, trailing, rollouts, reinforces)
        return generator_lesson(gan, given, rollouts, rewards, reinforces, metrics)

    def loss(given: Given, lesson: Lesson) -> tuple[Array, Aux]:
        return generator_loss(gan, given, lesson, gan.reinforces(given.state))

    def init(parameters: PyTree, inputs: int) -> GanState:
        generator = None if gan.signal == "soft_argmax" else split_discriminator(parameters)[0]
        return GanState(jnp.int32(0), generator, initial_pool(gan, context.max_length))

    def update(state: GanState, experience: PyTree, parameters: PyTree) -> GanState:
        trailing = state.rollout_policy
        if trailing is not None:
            newest = split_discriminator(parameters)[0]
            trailing = jax.tree.map(lambda old, new: lag * old + (1 - lag) * new, trailing, newest)
        pool = pooled_wsil.update_pool(state.imitation, experience) if state.imitation else None
        return GanState(state.updates + 1, trailing, pool)

    return adversarial(gan, context, Algorithm(loss, roll_out, reward, init=init, update=update))


def roll_out(given: Given) -> Rollouts:
    return free_rollouts(given._replace(keys=_keys(given, _SAMPLE)))


def adversarial(gan: Gan, context: Context, generator: Algorithm) -> Algorithm:
    """The `generator`'s update with the discriminator's, and with what its pool needs."""
    if gan.how:
        generator = generator._replace(
            tables=PoolTables(load_rewards(BLEU_ALONE, context), context.text.corpus_table()),
            replay_sample=lambda state, _: pool_sample(state.imitation.pool, context.detokenize),
        )
    return with_discriminator(generator, gan.settings.critic)


def initial_pool(gan: Gan, max_length: int) -> PoolState | None:
    settings, size = gan.settings, gan.settings.imitation.pool_size
    if not gan.how:
        return None
    if size < (offered := settings.batch_size * settings.samples):
        raise InputError(
            f"The pool holds {size} sentences, fewer than the {offered} samples of one step. "
            "Raise imitation.pool_size of the adversarial phase."
        )
    return PoolState(empty_pool(size, max_length), settings.imitation.schedule(settings.steps))


def token_rewards(
    gan: Gan, given: Given, writer: Network, rollouts: Rollouts, reinforces: Array
) -> tuple[Array, Metrics]:
    """`[groups, samples, length]`: the discriminator's mean output on endings of each prefix.

    `writer` writes those endings. Without that search, every token has its sentence's reward.
    """
    samples = rollouts.samples
    _, count, length = samples.mask.shape

    def search(whole: Array) -> Array:
        completed = complete_prefixes(
            split_keys(_keys(given, _SEARCH), count).ravel(),
            writer.step,
            writer.start(writer.encode(given.batch.inputs), length, count),
            free_policy(writer),
            jax.tree.map(lambda leaf: leaf.reshape(-1, length), samples),
            rollouts=gan.settings.rollouts,
            at_once=is_dense(),
            **writer.bounds,
        )
        # One length of prefix at a time: the filters' responses to all would take gigabytes.
        values = jax.nn.sigmoid(jax.lax.map(writer.discriminate, completed)).mean(-1).T
        return whole.at[..., :-1].set(values.reshape(-1, count, length - 1)) * samples.mask

    realness = jax.nn.sigmoid(writer.discriminate(samples))
    rewards = realness[..., None] * samples.mask
    if gan.signal != "soft_argmax":
        rewards = jax.lax.cond(reinforces, search, lambda whole: whole, rewards)
    metrics = diversity_metrics(writer, rollouts)
    return rewards, metrics | {"reward": mean(realness, samples.present)}


def generator_lesson(
    gan: Gan, given: Given, rollouts: Rollouts, rewards: Array, reinforces: Array, metrics: Metrics
) -> Lesson:
    """Weighs each token by its advantage, with any lambda term."""
    samples = rollouts.samples
    policy = free_policy(given.network)
    if gan.settings.baseline == "batch":  # The mean at each place in the sentence.
        total, count = sum_over_devices((rewards.sum((0, 1)), samples.mask.sum((0, 1))))
        rewards = (rewards - divide(total, count)) * samples.mask
    advantages = (gan.signal != "soft_argmax") * rewards
    metrics = metrics | {"advantage_size": mean(jnp.abs(advantages), samples.mask & reinforces)}
    if not gan.how:
        return Lesson(rollouts, policy, Weighted(samples, advantages), metrics)
    weighted, more, experience = pooled_wsil.weights(
        gan.how, given, gan.settings.batch_size, samples, advantages, _keys(given, _POOL)
    )
    return Lesson(rollouts, policy, weighted, metrics | more, experience)


def generator_loss(gan: Gan, given: Given, lesson: Lesson, reinforces: Array) -> tuple[Array, Aux]:
    """The weighted likelihood, and the discriminator's loss on soft-argmax decodes (eq. 14, 15)."""
    loss, aux = surrogate_loss(given, lesson)
    if gan.signal == "rollouts":
        return loss, aux
    network = given.network
    samples = lesson.rollouts.samples
    _, count, length = samples.mask.shape

    def soft_loss() -> Array:
        keys = split_keys(_keys(given, _SOFT), count)
        decoded = network.soft_decode(
            given.encoded, lesson.policy, keys, max_length=length, beta=gan.settings.beta
        )
        return jax.nn.softplus(-network.discriminate(decoded)).sum(where=samples.present)

    soft = jax.lax.cond(reinforces, soft_loss, lambda: jnp.float32(0))
    return loss + gan.settings.soft_weight * soft, aux


def _keys(given: Given, use: int) -> Array:
    return jax.vmap(jax.random.fold_in, (0, None))(given.keys, use)
