"""Entropic transport, by ott's Sinkhorn."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil import meshes
from nwsil.meshes import on_any_mesh
from nwsil.packing import is_dense
from nwsil.transport.solvers import (
    STAGE_STEPS,
    Cost,
    Transport,
    annealed_potential,
    refusing_negative,
    solve,
)

_ROUND = 10  # Sweeps between two measurements of the error.
_MOST_EPSILONS, _FORBIDDING = 1e5, 1e4  # The largest spread, and the largest cost in those.
_FIRST_MULTIPLE = 50.0  # A given epsilon starts at this multiple of its target.
_STAGES = (1, 1, 1, 2, 0, 0)
_USUAL_EPSILON = 1 / (STAGE_STEPS * sum(_STAGES))  # Of the spread.


@on_any_mesh
@refusing_negative("epsilon")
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

    The solver works in the log domain. It anneals down to a given `epsilon` over the first half
    of its sweeps: mass moves too slowly at a small epsilon to make up for a hasty descent. With
    the default one, 600 far cheaper steps of `ipot` make the descent. The cost that it reports
    leaves the entropy out, so it tends to the exact one with `epsilon`.

    Args:
      cost: `[n, m]` matrix, or any ott geometry (whose own epsilon is not used). `inf` forbids
        a match.
      a: `[n]` masses, zero on padding.
      b: `[m]` masses with the same sum.
      epsilon: regularisation. By default 1/500 of the spread of the costs that the plan uses.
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
    annealed = _ROUND * (1 if epsilon is None else -(-sweeps // (2 * _ROUND))) - 1

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        # An empty side has no solution; solve a stand-in, whose plan `solve` masks out.
        empty = (a.sum() == 0) | (b.sum() == 0)
        a, b = jnp.where(empty, 1 / a.size, a), jnp.where(empty, 1 / b.size, b)
        if epsilon is None:
            schedule = Epsilon(_USUAL_EPSILON)
        else:
            # Costs so far above epsilon cannot be told from forbidden ones.
            spread = jnp.where(epsilon > 0, jnp.minimum(spread, _MOST_EPSILONS * epsilon), spread)
            # Below this, rounding in the potentials is larger than epsilon and the plan overflows.
            target = jnp.maximum(epsilon / spread, 10 * jnp.finfo(reduced.dtype).eps)
            schedule = Epsilon(target, _FIRST_MULTIPLE, _FIRST_MULTIPLE ** (-1 / annealed))
        scaled = jnp.minimum(reduced / spread, _FORBIDDING)
        problem = LinearProblem(Geometry(scaled, epsilon=schedule), a, b)
        solver = Sinkhorn(
            threshold=threshold,
            inner_iterations=_ROUND,
            min_iterations=annealed,
            max_iterations=sweeps,
        )
        rows, columns = solver.initializer(problem, lse_mode=True)
        if epsilon is None:
            near = _USUAL_EPSILON * annealed_potential(scaled, a, b, _STAGES)
            rows = jnp.where(jnp.isfinite(near), near, rows)
        if is_dense() or meshes.varies(reduced, a, b):  # ott's own loop serves neither.
            return _fixed_sweeps(solver, problem, (rows, columns))
        return solver(problem, (rows, columns)).matrix

    return solve(find_plan, cost, a, b, rescales=epsilon is None)


def _fixed_sweeps(solver: Any, problem: Any, potentials: tuple[Array, Array]) -> Array:
    """The plan of ott's `solver`, from a loop of fixed length that idles once it has converged."""

    def one_round(number: Array, carry: tuple) -> tuple:
        state, done = carry
        first, last = number * _ROUND, (number + 1) * _ROUND - 1
        swept = meshes.fori_loop(
            0, _ROUND, lambda sweep, state: solver.lse_step(problem, state, first + sweep), state
        )
        [error] = swept.solution_error(
            problem, solver.norm_error, lse_mode=True, parallel_dual_updates=False, recenter=False
        )
        converged = (last >= solver.min_iterations) & (error < solver.threshold)
        return jax.tree.map(partial(jnp.where, done), state, swept), done | converged

    start = solver.init_state(problem, potentials)
    state, _ = meshes.fori_loop(0, solver.max_iterations // _ROUND, one_round, (start, False))
    return problem.geom.transport_from_potentials(state.fu, state.gv)
