"""Entropic optimal transport, by ott-jax's Sinkhorn solver."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.transport.problem import Cost, Transport, solve

_ANNEALING = 0.9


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

    The solver works in the log domain and anneals down to `epsilon`. The cost that it reports
    leaves the entropy out, so it tends to the exact one with `epsilon`.

    Args:
      cost: `[n, m]` matrix, or any ott geometry (whose own epsilon is not used).
      a: `[n]` masses, zero on padding.
      b: `[m]` masses with the same sum.
      epsilon: regularisation. By default 1/500 of the cost's spread, so any scale works.
      iterations: the most sweeps to make.
      threshold: the marginal error at which to stop.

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

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        # Below this, rounding in the potentials is larger than epsilon and the plan overflows.
        finest = 10 * jnp.finfo(reduced.dtype).eps
        target = jnp.maximum(1 / 500 if epsilon is None else epsilon / spread, finest)
        geometry = Geometry(reduced / spread, epsilon=Epsilon(target, init=50.0, decay=_ANNEALING))
        # An empty side has no solution; solve a stand-in, whose plan `solve` masks out.
        empty = (a.sum() == 0) | (b.sum() == 0)
        a, b = jnp.where(empty, 1 / a.size, a), jnp.where(empty, 1 / b.size, b)
        solver = Sinkhorn(
            threshold=threshold, min_iterations=min(40, iterations), max_iterations=iterations
        )
        return solver(LinearProblem(geometry, a, b)).matrix

    return solve(find_plan, cost, a, b)
