"""Entropic optimal transport, by ott-jax's Sinkhorn solver."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.transport.problem import Cost, Transport, solve

_ROUND = 10  # Sweeps between two measurements of the error.
_FIRST_MULTIPLE = 50.0  # Epsilon starts at this multiple of its target.


@partial(jax.jit, static_argnames=("iterations", "threshold"))
def sinkhorn(
    cost: Cost,
    a: ArrayLike,
    b: ArrayLike,
    *,
    epsilon: float | None = None,
    iterations: int = 5000,
    threshold: float = 1e-4,
) -> Transport:
    """Solves `min <T, cost> - epsilon H(T)` over plans with marginals `a` and `b`.

    The solver works in the log domain and anneals down to `epsilon` over the first half of its
    sweeps: mass moves too slowly at a small epsilon to make up for a hasty descent. The cost that
    it reports leaves the entropy out, so it tends to the exact one with `epsilon`.

    Args:
      cost: `[n, m]` matrix, or any ott geometry (whose own epsilon is not used).
      a: `[n]` masses, zero on padding.
      b: `[m]` masses with the same sum.
      epsilon: regularisation. By default 1/500 of the cost's spread, so any scale works.
      iterations: the most sweeps to make, rounded up to a multiple of ten.
      threshold: the marginal error at which to stop, once annealed.

    >>> half = jnp.array([0.5, 0.5])
    >>> round(float(sinkhorn(jnp.array([[1.0, 3.0], [4.0, 2.0]]), half, half).cost), 4)
    1.5
    """
    # Slow to import, so only on first use.
    from ott.geometry.epsilon_scheduler import Epsilon
    from ott.geometry.geometry import Geometry
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    if iterations < 1:
        raise ValueError("`iterations` must be at least 1.")
    sweeps = -(-iterations // _ROUND) * _ROUND
    # The index of a round's last sweep. ott gives the sweeps before `min_iterations` an infinite
    # error, and stops as diverged if it then looks at one of those.
    annealed = _ROUND * -(-sweeps // (2 * _ROUND)) - 1

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        # Below this, rounding in the potentials is larger than epsilon and the plan overflows.
        finest = 10 * jnp.finfo(reduced.dtype).eps
        target = jnp.maximum(1 / 500 if epsilon is None else epsilon / spread, finest)
        schedule = Epsilon(target, init=_FIRST_MULTIPLE, decay=_FIRST_MULTIPLE ** (-1 / annealed))
        geometry = Geometry(reduced / spread, epsilon=schedule)
        # An empty side has no solution; solve a stand-in, whose plan `solve` masks out.
        empty = (a.sum() == 0) | (b.sum() == 0)
        a, b = jnp.where(empty, 1 / a.size, a), jnp.where(empty, 1 / b.size, b)
        solver = Sinkhorn(
            threshold=threshold,
            inner_iterations=_ROUND,
            min_iterations=annealed,
            max_iterations=sweeps,
        )
        return solver(LinearProblem(geometry, a, b)).matrix

    return solve(find_plan, cost, a, b)
