"""Weights of the policy gradient, for the samples of one input."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import Sequences, check_shapes, first_copies

Baseline = Literal["greedy", "leave_one_out", "group", "none"]

_SMALLEST_SPREAD = 1e-4


def advantages(rewards: Array, *, baseline: Baseline, greedy_reward: Array | None = None) -> Array:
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

    >>> advantages(jnp.array([1.0, 2.0, 6.0]), baseline="leave_one_out").tolist()
    [-3.0, -1.5, 4.5]
    """
    check_shapes(rewards=(rewards, "samples"))
    rewards = jax.lax.stop_gradient(rewards)
    if baseline == "none":
        return rewards
    if baseline == "greedy":
        if greedy_reward is None:
            raise ValueError("The greedy baseline needs `greedy_reward`.")
        check_shapes(greedy_reward=(greedy_reward, ""))
        return rewards - jax.lax.stop_gradient(greedy_reward)
    if baseline not in ("leave_one_out", "group"):
        raise ValueError(
            f"Unknown baseline {baseline!r}: use greedy, leave_one_out, group or none."
        )
    if rewards.size < 2:
        raise ValueError(f"The {baseline} baseline needs at least two samples.")
    centred = centre(rewards)
    if baseline == "group":
        return centred / (jnp.sqrt((centred**2).mean()) + _SMALLEST_SPREAD)
    return centred * rewards.size / (rewards.size - 1)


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
