"""The twin of `solvers.ipot` in NumPy, so that scoring text neither imports JAX nor compiles."""

from collections.abc import Iterator

import numpy as np

_STEPS_A_ROUND = 5
_FLOOR = 1e-20  # Keeps float32 clear of subnormal numbers, which are slow.
_CELLS_AT_ONCE = 1 << 16
_FEW_PROBLEMS = 2000  # With fewer, NumPy's overhead for each size outweighs some padding.


def numpy_ipot(
    cost: np.ndarray, a: np.ndarray, b: np.ndarray, *, beta: float, iterations: int
) -> np.ndarray:
    """`[problems, n, m]` plans for such costs, and masses `[problems, n]` and `[problems, m]`.

    Both sides of every problem need some mass. `iterations` is a multiple of five: the scalings
    enter the plan once in five steps, to save passes over it.
    """
    # Small problems vectorise best along the last axis.
    cost, a, b = (np.moveaxis(x, 0, -1).copy() for x in (reduced_cost(cost, a, b), a, b))
    kernel = np.exp(-cost / beta)
    plan = a[:, None] * b
    last = (b > 0).astype(np.float32)
    for _ in range(iterations // _STEPS_A_ROUND):
        np.maximum(plan, _FLOOR, out=plan)
        columns = np.ones_like(b)
        for _ in range(_STEPS_A_ROUND):
            plan *= kernel
            rows = a / np.einsum("nmp,mp->np", plan, columns * last)
            before = columns
            columns = b / np.einsum("nmp,np->mp", plan, rows)
            last = columns / np.maximum(before, _FLOOR)
        plan *= rows[:, None] * columns
    return np.moveaxis(plan, -1, 0)


def reduced_cost(cost: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Less the least of each row and then of each column, which changes no optimal plan."""
    real = (a[:, :, None] > 0) & (b[:, None] > 0)
    for axis in (2, 1):
        least = cost.min(axis, keepdims=True, where=real, initial=np.inf)
        cost = np.where(real, cost - least, 0)
    return cost


def size_groups(n: np.ndarray, m: np.ndarray) -> Iterator[np.ndarray]:
    """The problems of `n` by `m` cells that are not empty, in stacks of about one size."""
    step = 2 if n.size > _FEW_PROBLEMS else 6
    shapes = -(-n // step) * (m.max(initial=0) + 1) - (-m // step)
    real = n * m > 0
    for shape in np.unique(shapes[real]):
        problems = np.flatnonzero((shapes == shape) & real)
        stacks = min(n[problems] @ m[problems] // _CELLS_AT_ONCE + 1, len(problems))
        yield from np.array_split(problems, stacks)
