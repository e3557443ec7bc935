"""The inexact proximal point method for optimal transport (Xie et al., 2019)."""

from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from nwsil.transport.problem import Cost, Transport, solve

# With a tiny beta the scalings grow without bound; this limit keeps float32 finite.
_LARGEST = 1e12
_CONVERGED = 3200

_Proximal = Callable[[Array, Array, Array], Array]


@partial(jax.jit, static_argnames=("iterations", "sweeps"))
def ipot(
    cost: Cost,
    a: ArrayLike,
    b: ArrayLike,
    *,
    beta: float | None = None,
    iterations: int = _CONVERGED,
    sweeps: int = 1,
) -> Transport:
    """Solves `min <T, cost>` over plans with marginals `a` and `b` by proximal steps.

    Each step rescales `exp(-cost / beta) * T` towards the marginals (Algorithm 2 of Zhang et
    al., 2020). After `t` steps the plan is close to the entropic one at `epsilon = beta / t`.
    For more accuracy raise `iterations`: with one sweep, a smaller `beta` is not more exact.
    Under `vmap` the problems move to the last axis, where they vectorise best.

    Args:
      cost: `[n, m]` matrix, or any ott geometry.
      a: `[n]` masses, zero on padding.
      b: `[m]` masses with the same sum.
      beta: proximal step. By default the cost's spread times `sqrt(iterations / 3200)`, so any
        scale works, and more iterations make the plan both sharper and truer to the marginals.
      iterations: proximal steps.
      sweeps: Sinkhorn sweeps in each step.

    >>> half = jnp.array([0.5, 0.5])
    >>> round(float(ipot(jnp.array([[1.0, 3.0], [4.0, 2.0]]), half, half).cost), 4)
    1.5
    """
    return _solve(cost, a, b, beta, iterations, sweeps, on_ott=True)


@partial(jax.jit, static_argnames="iterations")
def stacked_ipot(
    cost: Cost,
    a: ArrayLike,
    b: ArrayLike,
    *,
    beta: float | None = None,
    iterations: int = _CONVERGED,
) -> Transport:
    """`ipot` as it runs under `vmap`, for callers that batch: ott takes seconds to import."""
    return _solve(cost, a, b, beta, iterations, 1, on_ott=False)


def _solve(
    cost: Cost,
    a: ArrayLike,
    b: ArrayLike,
    beta: float | None,
    iterations: int,
    sweeps: int,
    on_ott: bool,
) -> Transport:
    if iterations < 1 or sweeps < 1:
        raise ValueError("`iterations` and `sweeps` must be at least 1.")

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        step = spread * (iterations / _CONVERGED) ** 0.5 if beta is None else beta
        kernel = jnp.exp(-reduced / jnp.maximum(step, jnp.finfo(reduced.dtype).tiny))
        return _proximal(iterations, sweeps, on_ott)(kernel, a, b)

    return solve(find_plan, cost, a, b)


@cache
def _proximal(iterations: int, sweeps: int, on_ott: bool) -> _Proximal:
    """The iteration for one problem, which `vmap` replaces by the one for a stack."""
    single = custom_vmap(partial(_iterate, _ott_scaling, iterations, sweeps))
    stacked = custom_vmap(partial(_iterate, _stacked_scaling, iterations, sweeps))

    def batch(size: int, batched: list[bool], *arguments: Array) -> tuple[Array, bool]:
        kernel, a, b = (
            jnp.moveaxis(x if mapped else jnp.broadcast_to(x, (size, *x.shape)), 0, -1)
            for x, mapped in zip(arguments, batched, strict=True)
        )
        n, m = kernel.shape[:2]
        plan = stacked(kernel.reshape(n, m, -1), a.reshape(n, -1), b.reshape(m, -1))
        return jnp.moveaxis(plan.reshape(kernel.shape), -1, 0), True

    single.def_vmap(batch)
    stacked.def_vmap(batch)
    return single if on_ott else stacked


def _iterate(
    scaling: Callable[[Array, Array, Array, int], Array],
    iterations: int,
    sweeps: int,
    kernel: Array,
    a: Array,
    b: Array,
) -> Array:
    def step(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        plan, columns = carry
        proximal = kernel * plan
        for _ in range(sweeps):
            rows = jnp.minimum(scaling(proximal, columns, a, 1), _LARGEST)
            columns = jnp.minimum(scaling(proximal, rows, b, 0), _LARGEST)
        return rows[:, None] * proximal * columns[None], columns

    start = a[:, None] * b[None], (b > 0).astype(b.dtype)
    return jax.lax.fori_loop(0, iterations, step, start)[0]


def _ott_scaling(kernel: Array, other: Array, marginal: Array, axis: int) -> Array:
    from ott.geometry.geometry import Geometry  # Slow to import, so only on first use.

    with jax.default_matmul_precision("highest"):
        return Geometry(kernel_matrix=kernel, epsilon=1.0).update_scaling(
            other, marginal, axis=axis
        )


def _stacked_scaling(kernel: Array, other: Array, marginal: Array, axis: int) -> Array:
    """`Geometry.update_scaling` for `[n, m, problems]` kernels."""
    lines = kernel.shape[axis]
    applied = sum(jax.lax.index_in_dim(kernel, i, axis, False) * other[i] for i in range(lines))
    return marginal / jnp.where(applied > 0, applied, 1)
