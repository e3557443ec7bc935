"""LeakGAN (Guo et al., 2018), with or without self-imitation. Zhang et al. (2020) build on it.

It is SeqGAN with a Manager that sets goals, rewards rescaled by rank, an intrinsic reward for the
Worker, and interleaved MLE updates.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.adversarial import seqgan
from nwsil.algorithms.adversarial.discriminator import with_discriminator
from nwsil.algorithms.adversarial.seqgan import Gan, GanState
from nwsil.algorithms.base import Algorithm, Aux, Given, Lesson, Rollouts, Weighted
from nwsil.algorithms.likelihood.mle import mle_loss
from nwsil.algorithms.method import Context
from nwsil.algorithms.pooled_wsil import PoolState, update_pool
from nwsil.algorithms.wsil import Variant
from nwsil.arrays import PyTree, Sequences, join, mean
from nwsil.device_axis import batch_positions, gather_from_devices
from nwsil.models.generator import Network
from nwsil.objectives.adversarial import rescale_by_rank
from nwsil.schema import bounded


@dataclass(frozen=True)
class LeakFactors:
    """Factors on a phase's rate and decay for LeakGAN, so one config suits both generators."""

    rate_factor: float = bounded(1.0, above=0)
    decay_factor: float = bounded(1.0, at_least=0)


@dataclass(frozen=True)
class LeakSettings(LeakFactors):
    intrinsic_share: float = bounded(0.5, at_least=0, at_most=1)
    rank_sharpness: float = bounded(12.0, above=0)
    mle_every: int = bounded(15, at_least=1)
    mle_steps: int = bounded(1, at_least=0)


@dataclass(frozen=True)
class LeakPretrainingSettings(seqgan.PretrainingSettings):
    leak: LeakFactors = LeakFactors()


@dataclass(frozen=True)
class LeakGanSettings(seqgan.SeqGanSettings):
    leak: LeakSettings = LeakSettings()


def pretraining(settings: LeakPretrainingSettings, context: Context) -> Algorithm:
    """Maximum likelihood, while the Manager learns where the features of real sentences go."""

    def loss(given: Given, lesson: None = None) -> tuple[Array, Aux]:
        nll, aux = mle_loss(given)
        steering, _ = _goal_cosines(given.network, given.batch.target)
        metrics = {"goal_cosine": mean(steering, given.batch.target.mask)}
        return nll - _gradient_only(steering.sum()), aux._replace(metrics=metrics)

    return with_discriminator(Algorithm(loss), settings.critic)


def leakgan(variant: Variant | None, settings: LeakGanSettings, context: Context) -> Algorithm:
    gan, leak = Gan.of(variant, settings), settings.leak

    def is_mle(state: GanState) -> Array:
        return state.updates % (leak.mle_every + leak.mle_steps) >= leak.mle_every

    def reinforces_now(state: GanState) -> Array:
        return gan.reinforces(state) & ~is_mle(state)

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        """The lesson's `extra` has the Manager's sentences, and the weights of their tokens."""
        samples = rollouts.samples
        real = given.batch.references
        by_mle = is_mle(given.state)
        reinforces = reinforces_now(given.state)
        rewards, metrics = seqgan.token_rewards(gan, given, given.network, rollouts, reinforces)
        rewards = _by_rank(rewards, samples.mask, leak.rank_sharpness)
        managed = jax.tree.map(partial(jnp.where, by_mle), real, samples)
        manager_weights = jnp.where(by_mle, 1, reinforces * rewards)

        _, intrinsic = _goal_cosines(given.network, managed)
        rewards += leak.intrinsic_share * (intrinsic - rewards)
        metrics["intrinsic_reward"] = mean(intrinsic, samples.mask & reinforces)
        metrics["mle_share"] = mean(by_mle)
        lesson = seqgan.generator_lesson(gan, given, rollouts, rewards, reinforces, metrics)
        for name in lesson.metrics.keys() & {"imitation_share", "imitation_weight"}:
            lesson.metrics[name] *= ~by_mle  # An MLE update counts for neither.
        weighted = _or_real(lesson.weighted, real, by_mle)
        return lesson._replace(weighted=weighted, extra=(managed, manager_weights))

    def loss(given: Given, lesson: Lesson) -> tuple[Array, Aux]:
        value, aux = seqgan.generator_loss(gan, given, lesson, reinforces_now(given.state))
        managed, weights = lesson.extra
        steering, _ = _goal_cosines(given.network, managed)
        metrics = aux.metrics | {"goal_cosine": mean(steering, managed.mask)}
        return value - _gradient_only((weights * steering).sum()), aux._replace(metrics=metrics)

    def init(parameters: PyTree, inputs: int) -> GanState:
        return GanState(jnp.int32(0), None, seqgan.initial_pool(gan, context.max_length))

    def update(state: GanState, experience: PyTree, parameters: PyTree) -> GanState:
        imitation = None
        if state.imitation:  # The pool takes an MLE update's samples, but the schedule waits.
            pool, schedule = update_pool(state.imitation, experience)
            waiting = partial(jnp.where, is_mle(state))
            imitation = PoolState(pool, jax.tree.map(waiting, state.imitation.schedule, schedule))
        return GanState(state.updates + 1, None, imitation)

    generator = Algorithm(loss, seqgan.roll_out, reward, init=init, update=update)
    return seqgan.adversarial(gan, context, generator)


def _goal_cosines(network: Network, sentences: Sequences) -> list[Array]:
    flat = (leaf.reshape(-1, leaf.shape[-1]) for leaf in sentences)
    return [x.reshape(sentences.mask.shape) for x in network.call("goal_cosines", *flat)]


def _by_rank(rewards: Array, mask: Array, sharpness: float) -> Array:
    """Ranks are taken over the global batch, at each place in the sentence."""
    everyone = (jax.lax.collapse(leaf, 0, 2) for leaf in gather_from_devices((rewards, mask)))
    rescaled = jax.vmap(partial(rescale_by_rank, sharpness=sharpness), 1, 1)(*everyone)
    return rescaled.reshape(-1, *rewards.shape[1:])[batch_positions(len(rewards))]


def _or_real(weighted: Weighted, real: Sequences, by_mle: Array) -> Weighted:
    """Adds the real sentences. In an MLE update they weigh 1, and all others nothing."""
    weights = jnp.concatenate([~by_mle * weighted.weights, by_mle * real.mask], 1)
    most = weighted.most or weighted.weights.shape[1]
    return Weighted(join(weighted.sentences, real), weights, most)


def _gradient_only(loss: Array) -> Array:
    """Zero, with the gradient of `loss`, so that the logged loss is the Worker's alone."""
    return loss - jax.lax.stop_gradient(loss)
