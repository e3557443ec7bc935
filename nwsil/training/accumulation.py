"""One gradient from several passes, for a batch that does not fit in memory."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from nwsil.arrays import PyTree, take_rows
from nwsil.training.learner import Differentiated
from nwsil.training.objective import Report


def accumulated(
    differentiate: Callable[[PyTree], Differentiated], examples: PyTree, parts: int
) -> Differentiated:
    """As `differentiate(examples)`: losses and metrics are sums, so the parts simply add up."""
    if parts == 1:
        return differentiate(examples)

    @jax.jit  # So that finding the shapes traces nothing twice.
    def one(part: PyTree) -> tuple[PyTree, PyTree]:
        (loss, report), gradients = differentiate(part)
        sums = loss, jnp.float32(report.divisor), report.metrics, gradients
        return sums, (report.lessons, report.samples)

    def add(totals: PyTree, part: PyTree) -> tuple[PyTree, PyTree]:
        sums, rows = one(part)
        return jax.tree.map(jnp.add, totals, sums), rows

    cut = jax.tree.map(lambda leaf: leaf.reshape(parts, -1, *leaf.shape[1:]), examples)
    zeros = jax.tree.map(jnp.zeros_like, one.eval_shape(take_rows(cut, 0))[0])
    (loss, divisor, metrics, gradients), rows = jax.lax.scan(add, zeros, cut)
    rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rows)
    return (loss, Report(divisor, metrics, *rows)), gradients
