"""Weights on log p for the sentences of one input: advantages, minimum risk and self-imitation."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import Sequences, as_floats, as_mask, check_shapes, divide, first_copies
from nwsil.meshes import on_any_mesh

Baseline = Literal["greedy", "leave_one_out", "group", "none"]

_SMALLEST_SPREAD = 1e-4


@on_any_mesh
def advantages(
    rewards: Array,
    *,
    baseline: Baseline,
    greedy_reward: Array | None = None,
    present: Array | None = None,
) -> Array:
    """Each sample's reward less its baseline: the weight of its log-likelihood.

    | baseline | advantage | unbiased |
    |---|---|---|
    | `greedy` (SCST; Rennie et al., 2017) | `r - greedy_reward` | yes |
    | `leave_one_out` (Kool et al., 2019) | `r - mean(the others)` | yes |
    | `group` (GRPO; Shao et al., 2024) | `(r - mean) / (std + 1e-4)` | no |
    | `none` (REINFORCE) | `r` | yes |

    Args:
      rewards: `[samples]`, of independent samples for one input.
      baseline: one of the above.
      greedy_reward: the reward of the greedy decode, for the `greedy` baseline.
      present: `[samples]`, false where no reward applies. Such a sample gets 0, and is left out of
        the others' baseline.

    >>> advantages(jnp.array([1.0, 2.0, 6.0]), baseline="leave_one_out").tolist()
    [-3.0, -1.5, 4.5]
    """
    check_shapes(rewards=(rewards, "samples"))
    present = jnp.ones(len(rewards), bool) if present is None else as_mask(present)
    check_shapes(rewards=(rewards, "samples"), present=(present, "samples"))
    rewards = jnp.where(present, jax.lax.stop_gradient(as_floats(rewards)), 0)
    if baseline == "none":
        return rewards
    if baseline == "greedy":
        if greedy_reward is None:
            raise ValueError("The greedy baseline needs `greedy_reward`.")
        check_shapes(greedy_reward=(greedy_reward, ""))
        return jnp.where(present, rewards - jax.lax.stop_gradient(as_floats(greedy_reward)), 0)
    if baseline not in ("leave_one_out", "group"):
        raise ValueError(
            f"Unknown baseline {baseline!r}: use greedy, leave_one_out, group or none."
        )
    if rewards.size < 2:
        raise ValueError(f"The {baseline} baseline needs at least two samples.")
    # By differences, so that equal rewards give exactly 0 and can be skipped.
    leads = jnp.where(present[:, None] & present, rewards[:, None] - rewards, 0).sum(1)
    count = present.sum()
    if baseline == "leave_one_out":
        return leads / jnp.maximum(count - 1, 1)
    centred = divide(leads, count)
    return centred / (jnp.sqrt(divide((centred**2).sum(), count)) + _SMALLEST_SPREAD)


def minimum_risk_weights(
    rewards: Array, log_probs: Array, distinct: Array, *, sharpness: float
) -> Array:
    """Weights whose policy gradient is that of `sum_k Q_k r_k` (Shen et al., 2016).

    `Q` is `p ** sharpness`, normalised over the distinct samples. All arrays are `[samples]`.

    >>> rewards, distinct = jnp.array([1.0, 3.0, 3.0]), jnp.array([True, True, False])
    >>> minimum_risk_weights(rewards, jnp.zeros(3), distinct, sharpness=1.0).tolist()
    [-0.5, 0.5, 0.0]
    """
    check_shapes(rewards=(rewards, "k"), log_probs=(log_probs, "k"), distinct=(distinct, "k"))
    shares = jax.nn.softmax(sharpness * log_probs, where=distinct)
    return jax.lax.stop_gradient(sharpness * shares * ((rewards[:, None] - rewards) @ shares))


def centre(values: Array) -> Array:
    """Subtracts the mean, so that equal values give exactly 0 and can be skipped."""
    return (values[:, None] - values).mean(1)


def merge_copies(sequences: Sequences, weights: Array) -> Array:
    """Moves the weights of equal sentences onto the first, which leaves the loss as it is.

    `weights` are `[count]`, or `[count, length]` to weigh each token.
    """
    return jax.ops.segment_sum(weights, first_copies(sequences), len(weights))


@on_any_mesh
def direct_imitation_weights(stored_rewards: Array, present: Array, baseline: Array) -> Array:
    """WSIL-D's weights `max(r(B_j) - b_s, 0)` on the log-likelihoods of stored sentences (eq. 12).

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
    gains = jnp.maximum(as_floats(stored_rewards) - as_floats(baseline), 0)
    return jax.lax.stop_gradient(jnp.where(as_mask(present), gains, 0))


@on_any_mesh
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
    bonus = (as_floats(similarity) * shares).sum(1)
    return jax.lax.stop_gradient(centre(bonus) if centred else bonus)
