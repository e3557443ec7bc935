"""Fine-tuning on the best of each input's samples."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Rollouts
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import ScstSettings, policy_gradient
from nwsil.algorithms.rewards import Scores
from nwsil.arrays import Metrics, mean


def best_of_k(settings: ScstSettings, context: Context) -> Algorithm:
    return policy_gradient(settings, context, best_sample_weights)


def best_sample_weights(scores: Scores, rollouts: Rollouts) -> tuple[Array, Metrics]:
    rewards, judged = scores.task.samples, scores.judged.samples
    count = rewards.shape[1]  # The loss will be divided by the number of samples.
    best = jax.nn.one_hot(jnp.where(judged, rewards, -jnp.inf).argmax(1), count)
    return count * best * judged, {"reward": mean(rewards, judged)}
