"""Fine-tuning on the best of each input's samples."""

import jax
from jax import Array

from nwsil.algorithms.base import Algorithm, Groups, Rollouts
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import ScstSettings, policy_gradient
from nwsil.arrays import Metrics, mean


def best_of_k(settings: ScstSettings, context: Context) -> Algorithm:
    return policy_gradient(settings, context, best_sample_weights)


def best_sample_weights(rewards: Groups, rollouts: Rollouts) -> tuple[Array, Metrics]:
    count = rewards.samples.shape[1]  # The loss will be divided by the number of samples.
    weights = count * jax.nn.one_hot(rewards.samples.argmax(1), count)
    return weights, {"reward": mean(rewards.samples, rollouts.samples.present)}
