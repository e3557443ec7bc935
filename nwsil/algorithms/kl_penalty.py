"""A penalty on `KL(policy || reference policy)`, as in RLHF (Ziegler et al., 2019), for any RL.

The reference policy is the one that the phase starts from. The divergence is that of whole
sentences, estimated on the samples that the method has drawn anyway.
"""

from dataclasses import make_dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Given, Lesson, Rollouts, Weighted
from nwsil.algorithms.method import Context, Method
from nwsil.arrays import mean
from nwsil.schema import added


def with_kl_penalty(method: Method) -> Method:
    """An RL method with the further field `kl_weight`. Any other method stays as it is."""
    if not method.settings.on_policy:
        return method
    settings: type = method.settings
    return Method(_with_weight(settings), partial(_build, method), method.check)


def kl_weights(rollouts: Rollouts, reference_log_probs: Array) -> tuple[Array, Array]:
    """The weights on the samples' tokens that give the KL's gradient; and each sample's log-ratio.

        grad KL = E sum_t (sum_{u >= t} log p(y_u) / p_ref(y_u) - b_t) grad log p(y_t)

    The baseline `b_t` is the mean of that inner sum over the input's other samples, so the
    estimate is unbiased. Tokens that were forced, and not drawn, count for nothing.
    """
    assert rollouts.log_probs is not None
    drawn = rollouts.samples.mask
    if rollouts.forced is not None:
        drawn &= ~rollouts.forced
    log_ratios = jnp.where(drawn, rollouts.log_probs - reference_log_probs, 0)
    to_go = jax.lax.cumsum(log_ratios, 2, reverse=True)
    baseline = (to_go.sum(1, keepdims=True) - to_go) / max(to_go.shape[1] - 1, 1)
    return jnp.where(drawn, to_go - baseline, 0), to_go[..., 0]


def _build(method: Method, settings: Any, context: Context) -> Algorithm:
    inner = method.build(settings, context)

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        assert inner.reward is not None and given.reference is not None
        lesson = inner.reward(given, rollouts)
        samples = rollouts.samples
        encoded = given.reference.encode(given.batch.inputs)
        reference_log_probs = given.reference.token_log_probs(encoded, samples, lesson.policy)
        penalty, log_ratios = kl_weights(rollouts, reference_log_probs)
        sentences = lesson.weighted.sentences
        weights = jnp.broadcast_to(jnp.atleast_3d(lesson.weighted.weights), sentences.mask.shape)
        weights = weights.at[:, : penalty.shape[1]].add(-settings.kl_weight * penalty)
        metrics = lesson.metrics | {"kl": mean(log_ratios, samples.present)}
        return lesson._replace(weighted=Weighted(sentences, weights), metrics=metrics)

    return inner._replace(reward=reward, needs_reference=True) if settings.kl_weight else inner


@cache
def _with_weight(settings: type) -> Any:
    fields = [("kl_weight", float, added(0.0, at_least=0))]
    return make_dataclass(settings.__name__, fields, bases=(settings,), frozen=True)
