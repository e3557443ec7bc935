"""What the solvers share: their arguments, their result and their gradient."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Union

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.arrays import check_shapes

if TYPE_CHECKING:
    from ott.geometry.geometry import Geometry

Cost = Union[ArrayLike, "Geometry"]


class Transport(NamedTuple):
    """A solved transport problem.

    Attributes:
      plan: `[n, m]`, zero on padding. It carries no gradient.
      cost: `<plan, cost>`. Its gradient in the cost is the plan (the envelope theorem).
      marginal_error: L1 distance of the plan's two marginals from `a` and `b`.
    """

    plan: Array
    cost: Array
    marginal_error: Array


Solver = Callable[[Array, Array, Array], Transport]


def solve(
    find_plan: Callable[[Array, Array, Array, Array], Array], cost: Cost, a: ArrayLike, b: ArrayLike
) -> Transport:
    """Runs `find_plan(reduced cost, its largest entry, a, b)` and measures the plan.

    Row and column minima are subtracted from the cost. That changes no optimal plan, and it
    leaves a zero in every row and column, so no line of `exp(-cost / beta)` underflows.
    """
    matrix = jnp.asarray(getattr(cost, "cost_matrix", cost))
    check_shapes(cost=(matrix, "n m"), a=(a, "n"), b=(b, "m"))
    dtype = jnp.promote_types(matrix.dtype, jnp.float32)
    rows, columns = jax.lax.stop_gradient((jnp.asarray(a, dtype), jnp.asarray(b, dtype)))
    real = (rows[:, None] > 0) & (columns > 0)
    matrix = jnp.where(real, matrix.astype(dtype), 0)

    reduced = jax.lax.stop_gradient(matrix)
    for axis in (1, 0):
        least = jnp.min(reduced, axis, keepdims=True, where=real, initial=jnp.inf)
        reduced = jnp.where(real, reduced - least, 0)
    spread = jnp.where(reduced.max() > 0, reduced.max(), 1)

    plan = jnp.where(real, jax.lax.stop_gradient(find_plan(reduced, spread, rows, columns)), 0)
    error = jnp.abs(plan.sum(1) - rows).sum() + jnp.abs(plan.sum(0) - columns).sum()
    return Transport(plan, (plan * matrix).sum(), error)
