"""Wasserstein rewards between sentences given as word vectors (Zhang et al., 2020)."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes, divide
from nwsil.transport.ipot import stacked_ipot
from nwsil.transport.nested import SET_SOLVER, match_sets
from nwsil.transport.problem import Solver

# With a smaller beta the mean error falls a little, but rare pairs are off by more than 0.03.
WORD_SOLVER: Solver = partial(stacked_ipot, beta=0.6, iterations=50)


def wasserstein_reward(
    x: Array,
    y: Array,
    x_mask: Array,
    y_mask: Array,
    *,
    x_mass: Array | None = None,
    y_mass: Array | None = None,
    solver: Solver = WORD_SOLVER,
) -> Array:
    """`1 - W(x, y)`: the mean cosine of the words, under their best soft matching.

    An empty sentence gets 0. A zero vector has cosine 0 with everything.

    Args:
      x: `[n, dim]` word vectors, with no start or end mark.
      y: `[m, dim]`.
      x_mask: `[n]`, true on real words.
      y_mask: `[m]`.
      x_mass: `[n]` relative masses, such as IDF. Uniform by default, as in the paper.
      y_mass: `[m]`.
      solver: `ipot` or `sinkhorn`, with any settings bound by `functools.partial`.

    >>> words, mask = jnp.eye(3), jnp.array([True, True])
    >>> round(float(wasserstein_reward(words[:2], words[1:], mask, mask)), 3)
    0.5
    """
    check_shapes(x=(x, "n dim"), y=(y, "m dim"), x_mask=(x_mask, "n"), y_mask=(y_mask, "m"))
    cosine = jnp.matmul(_unit(x, x_mask), _unit(y, y_mask).T, precision="highest")
    a, b = word_masses(x_mask, x_mass), word_masses(y_mask, y_mass)
    return matched_cosine(cosine, a, b, solver)[0]


def nested_wasserstein_reward(
    xs: Array,
    ys: Array,
    xs_mask: Array,
    ys_mask: Array,
    *,
    xs_mass: Array | None = None,
    ys_mass: Array | None = None,
    solver: Solver = WORD_SOLVER,
    set_solver: Solver = SET_SOLVER,
) -> Array:
    """The reward `K sum_j T_ij r(x_i, y_j)` of each of `K` sentences against a set.

    `T` is the optimal plan between the two sets at the cost `1 - r`, with `r` the Wasserstein
    reward. The mean reward is 1 minus the nested distance. A reward depends on the other
    sentences in `xs`, so compare only rewards from one call. A sentence with no words is
    padding: it takes no mass and gets 0.

    Args:
      xs: `[count, n, dim]` word vectors.
      ys: `[other, m, dim]`.
      xs_mask: `[count, n]`, true on real words.
      ys_mask: `[other, m]`.
      xs_mass: `[count, n]` relative masses. Uniform by default.
      ys_mass: `[other, m]`.
      solver: matches words.
      set_solver: matches sentences.

    Returns:
      `[count]` rewards.

    >>> xs, mask = jnp.eye(2)[:, None], jnp.ones((2, 1), bool)
    >>> nested_wasserstein_reward(xs, xs[::-1], mask, mask).round(3).tolist()
    [1.0, 1.0]
    """
    check_shapes(
        xs=(xs, "count n dim"),
        ys=(ys, "other m dim"),
        xs_mask=(xs_mask, "count n"),
        ys_mask=(ys_mask, "other m"),
    )
    cosine = jnp.einsum(
        "ind,jmd->ijnm", _unit(xs, xs_mask), _unit(ys, ys_mask), precision="highest"
    )
    pair = partial(matched_cosine, solver=solver)
    rewards, _ = jax.vmap(jax.vmap(pair, (0, None, 0)), (0, 0, None))(
        cosine, word_masses(xs_mask, xs_mass), word_masses(ys_mask, ys_mass)
    )
    shares, _ = match_sets(rewards, jnp.any(xs_mask, -1), jnp.any(ys_mask, -1), solver=set_solver)
    return (shares * rewards).sum(1)


def matched_cosine(cosine: Array, a: Array, b: Array, solver: Solver) -> tuple[Array, Array]:
    """The reward `<plan, cosine>` and the plan's marginal error; both 0 for an empty side."""
    solved = solver(1 - cosine, a, b)
    mass = solved.plan.sum()
    return mass - solved.cost, jnp.where(mass > 0, solved.marginal_error, 0)


def word_masses(mask: Array, relative: Array | None) -> Array:
    """Masses that sum to 1 over the last axis. Words that all weigh 0 share it equally."""
    mass = jnp.asarray(mask, bool).astype(jnp.float32)
    if relative is not None:
        if jnp.shape(relative) != mass.shape:
            raise ValueError(f"Masses must have the shape of their mask, {list(mass.shape)}.")
        weighted = jnp.where(mask, relative, 0)
        mass = jnp.where(weighted.sum(-1, keepdims=True) > 0, weighted, mass)
    return divide(mass, mass.sum(-1, keepdims=True))


def _unit(vectors: Array, mask: Array) -> Array:
    vectors = jnp.where(jnp.expand_dims(mask, -1), vectors, 0)
    vectors = vectors.astype(jnp.promote_types(vectors.dtype, jnp.float32))
    squared = (vectors**2).sum(-1, keepdims=True)
    return jnp.where(squared > 0, vectors * jax.lax.rsqrt(jnp.where(squared > 0, squared, 1)), 0)
