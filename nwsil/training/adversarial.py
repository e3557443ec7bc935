"""SeqGAN and LeakGAN, with or without self-imitation from a pool."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, divide
from nwsil.objectives.adversarial import rescale_by_rank
from nwsil.sampling.prefixes import complete_prefixes
from nwsil.training import devices
from nwsil.training.critic_settings import AdversarialSettings, MethodSettings
from nwsil.training.discrimination import (
    Discriminated,
    FreeTask,
    gradient_only,
    manager_cosines,
    variety,
)
from nwsil.training.imitator import Choice
from nwsil.training.network import Network, split_critic
from nwsil.training.objective import Report, tally
from nwsil.training.pool_imitation import PoolImitation, PoolMemory
from nwsil.training.rollouts import copy_keys
from nwsil.training.stored import pool_contents
from nwsil.training.task import Batch, Stream


class Memory(NamedTuple):
    """`trailing` is SeqGAN's rollout policy. What a method does not use is None."""

    updates: Array
    trailing: PyTree
    imitation: PoolMemory | None


class Adversarial(Discriminated):
    """The generator's loss against the discriminator, per sample.

    The batch's rows are groups, each of as many samples as real sentences. Only nested rewards
    see the groups: baselines and ranks are taken over the whole batch.
    """

    by_input = True

    def __init__(self, task: FreeTask, run: MethodSettings, phase: AdversarialSettings) -> None:
        super().__init__(task, run, phase)
        self.phase, self.leaks, imitates = phase, run.leaks, "sil" in run.method
        self.imitation = PoolImitation(run, phase) if imitates else None
        self.constants = task.corpus_table() if imitates else None
        published = "soft_argmax" if imitates else "rollouts"
        signal = published if phase.signal == "published" else phase.signal
        self.by_rollouts, self.by_soft_argmax = signal != "soft_argmax", signal != "rollouts"

    def initial_memory(self, inputs: int, parameters: PyTree) -> Memory:
        trails = self.by_rollouts and not self.leaks
        return Memory(
            jnp.int32(0),
            split_critic(parameters)[0] if trails else None,
            self.imitation.initial_memory() if self.imitation else None,
        )

    def loss(
        self, network: Network, constants: PyTree, memory: Memory, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        phase, real = self.phase, batch.references
        sample_keys, search_keys, soft_keys, pool_keys = copy_keys(keys, 4).T
        decoded = self.sample(network, batch, sample_keys)
        samples, by_likelihood = decoded.sequences, self._by_likelihood(memory.updates)
        reinforces = ~by_likelihood
        if self.imitation and memory.imitation:
            reinforces &= self.imitation.imitator.reinforces(memory.imitation.schedule)

        verdicts = jax.nn.sigmoid(network.frozen().criticise(samples))
        rewards = verdicts[..., None] * samples.mask
        if self.by_rollouts:
            search = partial(self._prefix_values, network, memory, batch, samples, search_keys)
            rewards = jax.lax.cond(reinforces, search, lambda whole: whole, rewards)
        loss, metrics = jnp.float32(0), variety(decoded) | {"reward": tally(verdicts)}
        if self.leaks:
            rewards = self._rescaled(rewards, samples.mask)
            studied = jax.tree.map(partial(jnp.where, by_likelihood), real, samples)
            steering, intrinsic = manager_cosines(network, studied)
            manager_weights = jnp.where(by_likelihood, 1, reinforces * rewards)
            loss -= gradient_only((manager_weights * steering).sum())
            rewards += phase.leak.intrinsic_share * (intrinsic - rewards)
            metrics["goal_cosine"] = tally(steering, studied.mask)
            metrics["intrinsic_reward"] = tally(intrinsic, samples.mask & reinforces)
            metrics["mle_share"] = tally(by_likelihood)

        if phase.baseline == "batch":
            rewards = _centred(rewards, samples.mask)
        advantages = self.by_rollouts * rewards
        choice = Choice(samples, advantages, {})
        if self.imitation and memory.imitation:
            choice = self.imitation.choose(
                network.frozen(), constants, memory.imitation, real, samples, advantages, pool_keys
            )
            for name in ("imitation_share", "imitation_weight"):  # Real text takes its place.
                choice.metrics[name] *= ~by_likelihood
        sentences, weights = _replaced_by_real(choice, real, by_likelihood)
        loss += network.weighted_nll(network.encode(batch.inputs), sentences, weights, self.policy)
        if self.by_soft_argmax:
            fool = partial(self._soft_loss, network, batch, soft_keys)
            loss += phase.soft_weight * jax.lax.cond(reinforces, fool, lambda: jnp.float32(0))

        metrics["advantage_size"] = tally(jnp.abs(advantages), samples.mask & reinforces)
        return loss, Report(verdicts.size, metrics | choice.metrics, choice.lessons, decoded)

    def remember(self, memory: Memory, lessons: PyTree, parameters: PyTree) -> Memory:
        trailing, imitation, lag = memory.trailing, memory.imitation, self.phase.rollout_lag
        if trailing is not None:
            newest = split_critic(parameters)[0]
            trailing = jax.tree.map(lambda old, new: lag * old + (1 - lag) * new, trailing, newest)
        if self.imitation and imitation:
            counts = ~self._by_likelihood(memory.updates)
            imitation = self.imitation.remember(imitation, lessons, counts)
        return Memory(memory.updates + 1, trailing, imitation)

    def stored(self, memory: Memory, stream: Stream) -> dict[str, Any] | None:
        return pool_contents(memory.imitation.pool, self.task) if memory.imitation else None

    def _by_likelihood(self, updates: Array) -> Array:
        """Whether an update is one of LeakGAN's interleaved MLE updates."""
        leak = self.phase.leak
        return self.leaks & (updates % (leak.mle_every + leak.mle_steps) >= leak.mle_every)

    def _prefix_values(
        self,
        network: Network,
        memory: Memory,
        batch: Batch,
        samples: Sequences,
        keys: Array,
        whole: Array,
    ) -> Array:
        """Each token's reward: the mean verdict on sentences that go on from it."""
        network, count = network.frozen(), self.phase.samples
        network = network._replace(parameters=network.parameters | (memory.trailing or {}))
        completed = complete_prefixes(
            copy_keys(keys, count).ravel(),
            network.step,
            network.start(network.encode(batch.inputs), self.max_length, count),
            self.policy,
            jax.tree.map(lambda leaf: leaf.reshape(-1, self.max_length), samples),
            rollouts=self.phase.rollouts,
            at_once=devices.accelerated(),
            end=self.task.end,
        )
        # One length of prefix at a time: the filters' responses to all would take gigabytes.
        values = jax.nn.sigmoid(jax.lax.map(network.criticise, completed)).mean(-1).T
        return whole.at[..., :-1].set(values.reshape(-1, count, self.max_length - 1)) * samples.mask

    def _rescaled(self, rewards: Array, mask: Array) -> Array:
        everyone = (leaf.reshape(-1, self.max_length) for leaf in devices.gather((rewards, mask)))
        rescale = partial(rescale_by_rank, sharpness=self.phase.leak.rank_sharpness)
        rescaled = jax.vmap(rescale, 1, 1)(*everyone).reshape(-1, *rewards.shape[1:])
        return rescaled[devices.batch_positions(len(rewards))]

    def _soft_loss(self, network: Network, batch: Batch, keys: Array) -> Array:
        decoded = network.soft_decode(
            network.encode(batch.inputs),
            self.policy,
            copy_keys(keys, self.phase.samples),
            max_length=self.max_length,
            beta=self.phase.beta,
            end=self.task.end,
        )
        return jax.nn.softplus(-network.criticise(decoded)).sum()


def _centred(rewards: Array, mask: Array) -> Array:
    """Less the whole batch's mean at each place in the sentence."""
    total, count = devices.total((rewards.sum((0, 1)), mask.sum((0, 1))))
    return (rewards - divide(total, count)) * mask


def _replaced_by_real(choice: Choice, real: Sequences, replace: Array) -> tuple[Sequences, Array]:
    """The choice, or else the real sentences with weight 1, in the choice's shape."""
    spare = choice.weights.shape[1] - real.mask.shape[1]
    real = jax.tree.map(lambda leaf: jnp.pad(leaf, ((0, 0), (0, spare), (0, 0))), real)
    chosen = choice.sentences, choice.weights
    return jax.tree.map(partial(jnp.where, replace), (real, real.mask * 1.0), chosen)
