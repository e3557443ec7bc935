"""The rewards of SeqGAN (Yu et al., 2017) and LeakGAN (Guo et al., 2018)."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes, divide


def rescale_by_rank(rewards: Array, present: Array, *, sharpness: float = 12.0) -> Array:
    """`sigmoid(sharpness (0.5 - rank / count))`, where the best reward has rank 1.

    The result has the same spread however sure the discriminator is. Equal rewards share their
    mean rank, and those not `present` get 0 and do not count.

    >>> rescale_by_rank(jnp.array([1e-9, 1e-3]), jnp.ones(2, bool)).round(3)
    Array([0.002, 0.5  ], dtype=float32)
    """
    check_shapes(rewards=(rewards, "batch"), present=(present, "batch"))
    ordered = jnp.sort(jnp.where(present, -rewards, jnp.inf))
    better, no_worse = (
        jnp.searchsorted(ordered, -rewards, side, method="compare_all")
        for side in ("left", "right")
    )
    rank = (better + no_worse + 1) / 2
    return jnp.where(present, jax.nn.sigmoid(sharpness * (0.5 - divide(rank, present.sum()))), 0)


def goal_cosines(features: Array, goals: Array, *, horizon: int) -> tuple[Array, Array]:
    """How well one sentence's features moved towards the Manager's goals.

    Args:
      features: `[length + 1, dim]`, the discriminator's, before each token and after the last.
      goals: `[length, dim]` unit vectors, each set before its token.
      horizon: the steps for which a goal holds.

    Returns:
      What the Manager maximises, `cos(f[t + horizon] - f[t], g[t])`, and the Worker's intrinsic
      reward, the mean of `cos(f[t + 1] - f[s], g[s])` over the goals `s` that hold at `t`.
    """
    check_shapes(features=(features[1:], "length dim"), goals=(goals, "length dim"))
    length = len(goals)
    times = jnp.arange(length)

    def cosine(ahead: int) -> Array:
        change = features[jnp.minimum(times + ahead, length)] - features[:-1]
        return divide((change * goals).sum(1), jnp.linalg.norm(change, axis=1))

    held = sum(jnp.pad(cosine(age + 1), (age, 0))[:length] for age in range(horizon))
    return cosine(horizon), held / jnp.minimum(times + 1, horizon)
