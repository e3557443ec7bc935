"""Solving many problems of different sizes in one compiled program, each at about its own size."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax.numpy as jnp
from jax import Array

from nwsil import loops
from nwsil.arrays import true_first

_Results = TypeVar("_Results")


def fold_by_size(
    sizes: Array,
    limits: Sequence[int],
    chunks: Sequence[int],
    solve: Callable[[int, _Results, Array, Array], _Results],
    results: _Results,
) -> _Results:
    """Passes `results` through `solve`, for every problem whose size is above 0.

    Args:
      sizes: `[problems]`.
      limits: rising. A problem is solved at the first that holds it, and each is compiled apart.
      chunks: for each limit, how many problems are solved together.
      solve: `(limit, results, problems, is_real) -> results`. A last chunk is not all real.
      results: a pytree.
    """

    def of_size(results: _Results, above: int, limit: int, chunk: int) -> _Results:
        chosen = (sizes > above) & (sizes <= limit)
        order = jnp.pad(true_first(chosen), (0, -chosen.size % chunk))
        solve_chunk = partial(solve, limit)

        def step(index: Array, results: _Results) -> _Results:
            places = index * chunk + jnp.arange(chunk)
            return solve_chunk(results, order[places], places < chosen.sum())

        return loops.fori_loop(0, -(-chosen.sum() // chunk), step, results)

    for above, limit, chunk in zip([0, *limits], limits, chunks, strict=False):
        results = of_size(results, above, limit, chunk)
    return results
