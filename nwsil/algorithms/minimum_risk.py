"""Minimum-risk training (Shen et al., 2016): the expected reward among the distinct samples."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Rollouts
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import ScstSettings, policy_gradient
from nwsil.algorithms.rewards import Scores
from nwsil.arrays import Metrics, first_copies, mean
from nwsil.objectives.policy_gradient import minimum_risk_weights
from nwsil.schema import bounded


@dataclass(frozen=True)
class MinimumRiskSettings(ScstSettings):
    risk_sharpness: float = bounded(0.005, above=0)


def minimum_risk(settings: MinimumRiskSettings, context: Context) -> Algorithm:
    return policy_gradient(settings, context, partial(risk_weights, settings.risk_sharpness))


def risk_weights(sharpness: float, scores: Scores, rollouts: Rollouts) -> tuple[Array, Metrics]:
    assert rollouts.log_probs is not None
    rewards, judged = scores.task.samples, scores.judged.samples
    count = rewards.shape[1]
    distinct = jax.vmap(first_copies)(rollouts.samples) == jnp.arange(count)
    distinct &= judged | ~judged.any(1, keepdims=True)  # With none judged, all rewards are equal.
    weigh = jax.vmap(partial(minimum_risk_weights, sharpness=sharpness))
    # The risk is a mean over inputs, but the loss will be divided by the number of samples.
    weights = count * weigh(rewards, rollouts.log_probs.sum(-1), distinct)
    return weights, {"reward": mean(rewards, judged)}
