"""The twin of `solvers.ipot` in NumPy, so that scoring text neither imports JAX nor compiles."""

import numpy as np

_STEPS_A_ROUND = 5
_FLOOR = 1e-20  # Keeps float32 clear of subnormal numbers, which are slow.


def numpy_ipot(
    cost: np.ndarray, a: np.ndarray, b: np.ndarray, *, beta: float, iterations: int
) -> np.ndarray:
    """`[n, m, problems]` plans for such costs, and masses `[n, problems]` and `[m, problems]`.

    `iterations` is a multiple of five: the scalings enter the plan once in five steps, to save
    passes over it.
    """
    cost = reduced_cost(cost, a, b)
    kernel, plan, last = np.exp(-cost / beta), a[:, None] * b, (b > 0).astype(np.float32)
    for _ in range(iterations // _STEPS_A_ROUND):
        np.maximum(plan, _FLOOR, out=plan)
        columns = np.ones_like(b)
        for _ in range(_STEPS_A_ROUND):
            plan *= kernel
            rows = a / np.einsum("nmp,mp->np", plan, columns * last)
            before, columns = columns, b / np.einsum("nmp,np->mp", plan, rows)
            last = columns / np.maximum(before, _FLOOR)
        plan *= rows[:, None] * columns
    return plan


def reduced_cost(cost: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Less the least of each row and then of each column, which changes no optimal plan."""
    real = (a[:, None] > 0) & (b > 0)
    for axis in (1, 0):
        least = cost.min(axis, keepdims=True, where=real, initial=np.inf)
        cost = np.where(real, cost - least, 0)
    return cost
