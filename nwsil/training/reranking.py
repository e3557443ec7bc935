"""Objectives that weigh an input's samples against each other, with no baseline."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, first_copies
from nwsil.objectives.policy_gradient import minimum_risk_weights
from nwsil.sampling.policy import Decoded
from nwsil.training.imitator import Choice
from nwsil.training.judge import RewardTables
from nwsil.training.objective import tally
from nwsil.training.reinforce import Reinforce
from nwsil.training.task import Batch


class _Reranking(Reinforce):
    @property
    def uses_greedy(self) -> bool:
        return False

    def weights(self, samples: Decoded, rewards: Array) -> Array:
        """`[inputs, samples]`, for a loss that is a sum over inputs."""
        raise NotImplementedError

    def choose(
        self, tables: RewardTables, memory: PyTree, batch: Batch, rollouts: Decoded
    ) -> Choice:
        judge = self.judge(tables, rollouts.sequences, batch.references)
        rewards = judge.mix(self.phase.reward)
        # The loss is divided by the number of samples.
        weights = self.phase.samples * self.weights(rollouts, rewards)
        return Choice(judge.sentences, weights, {"reward": tally(rewards)} | judge.metrics)


class MinimumRisk(_Reranking):
    """The expected reward among the distinct samples (Shen et al., 2016)."""

    def weights(self, samples: Decoded, rewards: Array) -> Array:
        distinct = jax.vmap(first_copies)(samples.sequences) == jnp.arange(self.phase.samples)
        weigh = partial(minimum_risk_weights, sharpness=self.phase.risk_sharpness)
        return jax.vmap(weigh)(rewards, samples.log_prob, distinct)


class BestOfK(_Reranking):
    """The likelihood of each input's best sample."""

    def weights(self, samples: Decoded, rewards: Array) -> Array:
        return jax.nn.one_hot(rewards.argmax(1), self.phase.samples)
