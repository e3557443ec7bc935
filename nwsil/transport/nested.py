"""Transport between two sets whose members have been compared already."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes, divide
from nwsil.transport.ipot import stacked_ipot
from nwsil.transport.problem import Solver

# Inner distances differ by hundredths, so the step must follow their spread: no fixed beta.
SET_SOLVER: Solver = partial(stacked_ipot, iterations=200)


def match_sets(
    similarity: Array, x_present: Array, y_present: Array, *, solver: Solver = SET_SOLVER
) -> tuple[Array, Array]:
    """Matches two sets, each of uniform mass, at the cost `1 - similarity`.

    Args:
      similarity: `[count, other]`.
      x_present: `[count]`, false on empty slots.
      y_present: `[other]`.
      solver: the transport solver.

    Returns:
      The plan times `count`, so that row `i` weights the matches of member `i` and sums to 1
      (to 0 for an empty slot), and the plan's marginal error.
    """
    check_shapes(
        similarity=(similarity, "n m"), x_present=(x_present, "n"), y_present=(y_present, "m")
    )
    solved = solver(
        1 - similarity, divide(x_present, x_present.sum()), divide(y_present, y_present.sum())
    )
    # Dividing by the row sums, not multiplying by the count, removes the solver's residual.
    shares = divide(solved.plan, solved.plan.sum(1, keepdims=True))
    return shares, jnp.where(x_present.any() & y_present.any(), solved.marginal_error, 0)
