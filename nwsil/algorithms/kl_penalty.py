"""A penalty on `KL(policy || reference policy)`, as in RLHF (Ziegler et al., 2019), for any RL.

The reference policy is the one that the phase starts from. The divergence is that of whole
sentences, estimated on the samples that the method has drawn anyway.
"""

from dataclasses import make_dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Rollout
from nwsil.algorithms.method import Context, Method
from nwsil.arrays import PyTree, mean
from nwsil.models.generator import Network
from nwsil.schema import added


class KlState(NamedTuple):
    reference_policy: PyTree
    method: PyTree


def with_kl_penalty(method: Method) -> Method:
    """An RL method with the further field `kl_weight`. Any other method stays as it is."""
    if not method.settings.on_policy:
        return method
    settings: type = method.settings
    return Method(_with_weight(settings), partial(_build, method), method.check)


def kl_surrogate(network: Network, reference: Network, rollout: Rollout) -> tuple[Array, Array]:
    """A loss whose gradient is that of the KL, summed over the samples; and each one's log-ratio.

        grad KL = E sum_t (sum_{u >= t} log p(y_u) / p_ref(y_u) - b_t) grad log p(y_t)

    The baseline `b_t` is the mean of that inner sum over the input's other samples, so the
    estimate is unbiased. Tokens that were forced, and not drawn, count for nothing.
    """
    inputs, policy, samples, forced = rollout
    log_p, log_reference = (
        jnp.where(forced, 0, one.token_log_probs(one.encode(inputs), samples.sequences, policy))
        for one in (network, reference.frozen())
    )
    to_go = jax.lax.cumsum(jax.lax.stop_gradient(log_p) - log_reference, 2, reverse=True)
    baseline = (to_go.sum(1, keepdims=True) - to_go) / max(to_go.shape[1] - 1, 1)
    return ((to_go - baseline) * log_p).sum(), to_go[..., 0]


def _build(method: Method, settings: Any, context: Context) -> Algorithm:
    inner = method.build(settings, context)

    def loss(
        network: Network, tables: PyTree, state: KlState, batch: Batch, keys: Array
    ) -> tuple[Array, Aux]:
        value, aux = inner.loss(network, tables, state.method, batch, keys)
        assert aux.rollout is not None
        reference = network._replace(parameters=state.reference_policy)
        penalty, log_ratios = kl_surrogate(network, reference, aux.rollout)
        metrics = aux.metrics | {"kl": mean(log_ratios)}
        return value + settings.kl_weight * penalty, aux._replace(metrics=metrics)

    penalised = inner._replace(
        loss=loss,
        init=lambda parameters, inputs: KlState(parameters, inner.init(parameters, inputs)),
        update=lambda state, *news: state._replace(method=inner.update(state.method, *news)),
        replay_sample=lambda state, example: inner.replay_sample(state.method, example),
    )
    return penalised if settings.kl_weight else inner


@cache
def _with_weight(settings: type) -> Any:
    fields = [("kl_weight", float, added(0.0, at_least=0))]
    return make_dataclass(settings.__name__, fields, bases=(settings,), frozen=True)
