"""How far a transport plan may be from optimal."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil import meshes
from nwsil.arrays import check_shapes
from nwsil.meshes import on_any_mesh
from nwsil.transport.solvers import Cost

_SUPPORTS = (0.5, 0.1, 0.01, 0.001)  # Shares of a row's or a column's mass that count as a match.


@on_any_mesh
@jax.jit
def optimality_gap(cost: Cost, a: ArrayLike, b: ArrayLike, plan: ArrayLike) -> Array:
    """A bound on how much `<plan, cost>` exceeds the exact optimum, by duality.

    It looks for potentials with `f_i + g_j <= cost_ij` that are tight on the plan's matches. Any
    such pair gives a lower bound `<a, f> + <b, g>`, so the result is never too small, and it
    tends to 0 as the plan becomes optimal. The plan's `marginal_error` says whether it is a plan
    at all. The arguments are those of `ipot`, with its result's plan.

    >>> cost, half = jnp.array([[1.0, 3.0], [4.0, 2.0]]), jnp.array([0.5, 0.5])
    >>> float(optimality_gap(cost, half, half, jnp.eye(2) / 2))
    0.0
    >>> float(optimality_gap(cost, half, half, jnp.ones((2, 2)) / 4))
    1.0
    """
    matrix = jnp.asarray(getattr(cost, "cost_matrix", cost), float)
    rows, columns, masses = map(jnp.asarray, (a, b, plan))
    check_shapes(cost=(matrix, "n m"), a=(rows, "n"), b=(columns, "m"), plan=(masses, "n m"))
    matrix = jnp.where((rows[:, None] > 0) & (columns > 0), matrix, jnp.inf)

    def lower_bound(share: Array) -> Array:
        matched = masses > share * jnp.minimum(rows[:, None], columns)

        def tighten(g: Array, _: Array) -> tuple[Array, Array]:
            """A round of Bellman and Ford's shortest paths, over the columns."""
            f = jnp.where(rows > 0, (matrix - g).min(1), 0)
            slack = matrix - f[:, None]
            bound = (rows * f).sum() + (columns * jnp.where(columns > 0, slack.min(0), 0)).sum()
            return jnp.maximum(g, slack.max(0, where=matched, initial=-jnp.inf)), bound

        rounds = min(matrix.shape) + 1
        return meshes.scan(tighten, jnp.zeros(len(columns)), jnp.arange(rounds))[1].max()

    spent = jnp.where(masses > 0, masses * matrix, 0).sum()
    return jnp.maximum(spent - jax.vmap(lower_bound)(jnp.array(_SUPPORTS)).max(), 0)
