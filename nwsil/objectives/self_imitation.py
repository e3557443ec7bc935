"""Weights of self-imitation (Zhang et al., 2020), for the sentences of one input."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes
from nwsil.objectives.policy_gradient import centre


def direct_imitation_weights(stored_rewards: Array, present: Array, baseline: Array) -> Array:
    """WSIL-D's weights `max(r(B_j) - b_s, 0)` on the log-likelihoods of stored sentences.

    With nested-Wasserstein rewards this is WSIL-D, and with the task's reward SIL-D. Nested
    rewards and their baseline must come from one transport problem.

    Args:
      stored_rewards: `[size]` rewards of the stored sentences against the references.
      present: `[size]`, false on empty slots.
      baseline: the mean reward of the current samples, or that of the greedy decode.

    >>> rewards, present = jnp.array([3.0, 1.0, 9.0]), jnp.array([True, True, False])
    >>> direct_imitation_weights(rewards, present, jnp.array(2.0)).tolist()
    [1.0, 0.0, 0.0]
    """
    check_shapes(
        stored_rewards=(stored_rewards, "size"), present=(present, "size"), baseline=(baseline, "")
    )
    return jax.lax.stop_gradient(jnp.where(present, jnp.maximum(stored_rewards - baseline, 0), 0))


def indirect_imitation_bonus(
    similarity: Array, shares: Array, *, gate: Array | None = None, centred: bool = True
) -> Array:
    """WSIL-I's bonus `sum_j T_kj r(Y_k, B_j)`, to add to the advantages of the samples.

    Args:
      similarity: `[samples, size]` rewards of each sample against each stored sentence.
      shares: `[samples, size]`, rows that sum to 1 with nothing on empty slots: the scaled
        nested plan for WSIL-I, uniform for SIL-I.
      gate: `[samples, size]`, true where the stored sentence counts, for instance where its task
        reward beats the sample's. Beware that this gives the best sample no bonus.
      centred: subtract the samples' mean; the bonus is otherwise always positive.

    >>> indirect_imitation_bonus(jnp.array([[1.0, 0.0], [0.0, 0.5]]), jnp.eye(2)).tolist()
    [0.25, -0.25]
    """
    check_shapes(similarity=(similarity, "samples size"), shares=(shares, "samples size"))
    if gate is not None:
        check_shapes(shares=(shares, "samples size"), gate=(gate, "samples size"))
        shares = shares * gate
    bonus = (similarity * shares).sum(1)
    return jax.lax.stop_gradient(centre(bonus) if centred else bonus)
