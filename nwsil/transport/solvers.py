"""Optimal transport by IPOT (Xie et al., 2019), and the interface that Sinkhorn shares."""

from collections.abc import Callable
from functools import cache, partial, wraps
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Union

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from nwsil import meshes
from nwsil.arrays import check_shapes, divide
from nwsil.meshes import on_any_mesh
from nwsil.packing import is_dense

if TYPE_CHECKING:
    from ott.geometry.geometry import Geometry

Cost = Union[ArrayLike, "Geometry"]
_Function = TypeVar("_Function", bound=Callable)
_Proximal = Callable[[Array, Array, Array], Array]
_Scaling = Callable[[Array, Array, Array, int], Array]

# With a tiny beta the scalings grow without bound; this limit keeps float32 finite.
_LARGEST = 1e12
_CONVERGED = 3200  # IPOT steps of one size.
STAGE_STEPS = 100
# The spread over beta, in each stage of a descent. They reach as far as `_CONVERGED` steps do.
_STAGES = (1, 2, 4, 8, 17, 0)
_DAMPING = 0.95  # The share of its momentum that a step keeps, in a stage of 0.
_SETTLED = 5e-4  # The marginal error past which a descent was too hasty.
_UNROLLED_LINES = 64  # A sum of slices beats a reduction, but takes longer to compile.
_DUST = 1e-4  # A smaller share of a row's and a column's mass is no match.
_BLURRING = 16  # A spread so many times the largest cost in use is worth solving again.
_DENSE_ATTEMPTS = 3
_UNPLACED = 0.05  # If forbidden matches leave this share of the mass unplaced, there is no plan.


class Transport(NamedTuple):
    """A solved transport problem.

    Attributes:
      plan: `[n, m]`, zero on padding. It carries no gradient.
      cost: `<plan, cost>`. Its gradient in the cost is the plan (the envelope theorem).
        It is `inf` if forbidden matches leave no plan.
      marginal_error: L1 distance of the plan's two marginals from `a` and `b`.
    """

    plan: Array
    cost: Array
    marginal_error: Array


Solver = Callable[[Array, Array, Array], Transport]


def solve(
    find_plan: Callable[[Array, Array, Array, Array], Array],
    cost: Cost,
    a: ArrayLike,
    b: ArrayLike,
    *,
    rescales: bool = False,
) -> Transport:
    """Runs `find_plan(reduced cost, its spread, a, b)` and measures the plan.

    Row and column minima are subtracted from the cost. That changes no optimal plan, and it
    leaves a zero in every row and column, so no line of `exp(-cost / beta)` underflows.

    The spread is at first the largest finite entry. One huge entry then blurs all the others, so
    a solver that `rescales` starts again with the largest entry that its plan has used.
    """
    matrix = jnp.asarray(getattr(cost, "cost_matrix", cost))
    check_shapes(cost=(matrix, "n m"), a=(a, "n"), b=(b, "m"))
    dtype = jnp.promote_types(matrix.dtype, jnp.float32)
    rows, columns = jax.lax.stop_gradient((jnp.asarray(a, dtype), jnp.asarray(b, dtype)))
    real = (rows[:, None] > 0) & (columns > 0)
    forbidden = real & (matrix == jnp.inf)
    allowed = real & ~forbidden
    matrix = jnp.where(allowed, matrix.astype(dtype), 0)

    reduced = jax.lax.stop_gradient(matrix)
    for axis in (1, 0):
        least = jnp.min(reduced, axis, keepdims=True, where=allowed, initial=jnp.inf)
        reduced = jnp.where(allowed, reduced - least, 0)

    def attempt(spread: Array) -> tuple[Array, Array, Array]:
        plan = find_plan(jnp.where(forbidden, jnp.inf, reduced), spread, rows, columns)
        plan = jnp.where(allowed, jax.lax.stop_gradient(plan), 0)
        used = plan > _DUST * jnp.minimum(rows[:, None], columns)
        return plan, spread, reduced.max(where=used, initial=0)

    def is_blurred(found: tuple[Array, Array, Array]) -> Array:
        return (found[2] > 0) & (_BLURRING * found[2] < found[1])

    spread = jnp.where(reduced.max() > 0, reduced.max(), 1)
    if rescales:
        start = jnp.zeros_like(reduced), jnp.full_like(spread, jnp.inf), spread

        def sharpen(_: int, found: tuple) -> tuple:
            return meshes.cond(is_blurred(found), lambda: attempt(found[2]), lambda: found)

        if is_dense():  # Its loops have a fixed length.
            plan = meshes.fori_loop(0, _DENSE_ATTEMPTS, sharpen, start)[0]
        else:
            plan = meshes.while_loop(is_blurred, lambda found: attempt(found[2]), start)[0]
    else:
        plan = attempt(spread)[0]
    error = jnp.abs(plan.sum(1) - rows).sum() + jnp.abs(plan.sum(0) - columns).sum()
    impossible = forbidden.any() & (error > _UNPLACED * rows.sum())
    return Transport(plan, jnp.where(impossible, jnp.inf, (plan * matrix).sum()), error)


def refusing_negative(name: str) -> Callable[[_Function], _Function]:
    """Checks a jitted solver's keyword `name` before the call, as inside it the value is traced."""

    def decorate(solver: Any) -> Any:
        @wraps(solver, updated=())
        def checked(*arguments: Any, **keywords: Any) -> Transport:
            value = keywords.get(name)
            if value is not None and not isinstance(value, jax.core.Tracer) and not value >= 0:
                raise ValueError(f"`{name}` must not be negative, and is {value}.")
            return solver(*arguments, **keywords)

        return checked

    return decorate


@on_any_mesh
@refusing_negative("beta")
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

    With the default `beta` and `iterations`, a CPU first tries to get as far in 600 steps, halving
    beta as it goes. It takes all 3,200 only if that plan misses its marginals by over 5e-4.

    Args:
      cost: `[n, m]` matrix, or any ott geometry. `inf` forbids a match.
      a: `[n]` masses, zero on padding.
      b: `[m]` masses with the same sum.
      beta: proximal step. By default `sqrt(iterations / 3200)` times the spread of the costs that
        the plan uses, so any scale works, beside huge costs too; and more iterations make the plan
        both sharper and truer to the marginals. `optimality_gap` bounds the error that is left.
      iterations: proximal steps.
      sweeps: Sinkhorn sweeps in each step.

    >>> half = jnp.array([0.5, 0.5])
    >>> round(float(ipot(jnp.array([[1.0, 3.0], [4.0, 2.0]]), half, half).cost), 4)
    1.5
    """
    return _ipot(cost, a, b, beta, iterations, sweeps, on_ott=True)


@partial(jax.jit, static_argnames="iterations")
def stacked_ipot(
    cost: Cost,
    a: ArrayLike,
    b: ArrayLike,
    *,
    beta: float | None = None,
    iterations: int,
) -> Transport:
    """`ipot` as it runs under `vmap`, for callers that batch: ott takes seconds to import."""
    return _ipot(cost, a, b, beta, iterations, 1, on_ott=False)


def _ipot(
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
    hurries = beta is None and iterations == _CONVERGED and not is_dense()

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        step = spread * (iterations / _CONVERGED) ** 0.5 if beta is None else beta
        step = jnp.where(step < 0, jnp.nan, jnp.maximum(step, jnp.finfo(reduced.dtype).tiny))
        method = _hurried_plan if hurries else _steady_plan
        return _stacking(method, (iterations, sweeps), on_ott)(jnp.exp(-reduced / step), a, b)

    return solve(find_plan, cost, a, b, rescales=on_ott and beta is None)


def annealed_potential(cost: Array, a: Array, b: Array, stages: tuple[int, ...]) -> Array:
    """The rows' potential over epsilon, near the one at `1 / (STAGE_STEPS * sum(stages))`."""
    return _stacking(_potential, (stages,), True)(jnp.exp(-cost), a, b)


@cache
def _stacking(method: Callable[..., Array], settings: tuple, on_ott: bool) -> _Proximal:
    """`method` for one problem, which `vmap` replaces by the same for a stack."""

    def run(scaling: _Scaling, kernel: Array, a: Array, b: Array) -> Array:
        alone = partial(method, scaling, *settings)
        if kernel.ndim == 2 or max(kernel.shape[:2]) <= _UNROLLED_LINES or is_dense():
            return alone(kernel, a, b)
        # A large problem fills a CPU's vectors by itself, and alone it stays in the cache.
        problems = [jnp.moveaxis(x, -1, 0) for x in (kernel, a, b)]
        return jnp.moveaxis(jax.lax.map(lambda own: alone(*own), problems), 0, -1)

    single = custom_vmap(partial(run, _ott_scaling))
    stacked = custom_vmap(partial(run, _stacked_scaling))

    def batch(size: int, batched: list[bool], *arguments: Array) -> tuple[Array, bool]:
        kernel, a, b = (
            jnp.moveaxis(x if mapped else jnp.broadcast_to(x, (size, *x.shape)), 0, -1)
            for x, mapped in zip(arguments, batched, strict=True)
        )
        n, m = kernel.shape[:2]
        found = stacked(kernel.reshape(n, m, -1), a.reshape(n, -1), b.reshape(m, -1))
        return jnp.moveaxis(found.reshape(*found.shape[:-1], *kernel.shape[2:]), -1, 0), True

    single.def_vmap(batch)
    stacked.def_vmap(batch)
    return single if on_ott else stacked


class _Factors(NamedTuple):
    """A plan is carried as its three factors. XLA would otherwise find the scalings twice."""

    rows: Array
    proximal: Array
    columns: Array

    @classmethod
    def independent(cls, a: Array, b: Array) -> "_Factors":
        return cls(jnp.ones_like(a), a[:, None] * b[None], (b > 0).astype(b.dtype))

    @property
    def plan(self) -> Array:
        return self.rows[:, None] * self.proximal * self.columns[None]


def _step(
    scaling: _Scaling, sweeps: int, proximal: Array, columns: Array, a: Array, b: Array
) -> _Factors:
    """`columns` is the first guess. IPOT takes the last step's, which acts as momentum."""
    for _ in range(sweeps):
        rows = jnp.minimum(scaling(proximal, columns, a, 1), _LARGEST)
        columns = jnp.minimum(scaling(proximal, rows, b, 0), _LARGEST)
    return _Factors(rows, proximal, columns)


def _steady_plan(
    scaling: _Scaling, steps: int, sweeps: int, kernel: Array, a: Array, b: Array
) -> Array:
    def step(_: int, old: _Factors) -> _Factors:
        return _step(scaling, sweeps, kernel * old.plan, old.columns, a, b)

    return meshes.fori_loop(0, steps, step, _Factors.independent(a, b)).plan


def _descend(
    scaling: _Scaling, stages: tuple[int, ...], sweeps: int, kernel: Array, a: Array, b: Array
) -> tuple[Array, Array]:
    """The plan after stages that each take a power of the kernel, and its rows' log scalings.

    A power of 0 leaves epsilon where it is, and lets the plan settle on its marginals.
    """

    def stage(carry: tuple, own: list[Array]) -> tuple[tuple, None]:
        (rows, proximal, columns), logs = carry
        power, growth = own
        sharper, momentum = kernel**power, jnp.where(power > 0, 1, _DAMPING)

        def step(_: int, carry: tuple[_Factors, Array]) -> tuple[_Factors, Array]:
            old, logs = carry
            new = _step(scaling, sweeps, sharper * old.plan, 1 + momentum * (old.columns - 1), a, b)
            return new, logs + jnp.log(new.rows)

        # The momentum must grow with the step, or it swings for hundreds of steps.
        guess = columns**growth
        start = _Factors(rows, proximal * divide(columns, guess)[None], guess), jnp.zeros_like(a)
        factors, more = meshes.fori_loop(0, STAGE_STEPS, step, start)
        return (factors, logs + more), None

    growths = [1, *(new / old if old else 1 for old, new in pairwise(stages))]
    # From scalars: under a batched `cond`, `custom_vmap` refuses an array that is a constant.
    schedule = [jnp.stack([jnp.full((), x, kernel.dtype) for x in xs]) for xs in (stages, growths)]
    (factors, logs), _ = meshes.scan(stage, (_Factors.independent(a, b), jnp.log(a)), schedule)
    return factors.plan, logs


def _potential(scaling: _Scaling, stages: tuple[int, ...], *problem: Array) -> Array:
    return _descend(scaling, stages, 1, *problem)[1]


def _hurried_plan(
    scaling: _Scaling, steps: int, sweeps: int, kernel: Array, a: Array, b: Array
) -> Array:
    plan, _ = _descend(scaling, _STAGES, sweeps, kernel, a, b)
    # The columns were scaled last, so they are right. An empty side has no plan to wait for.
    settled = (jnp.abs(plan.sum(1) - a).sum(0) <= _SETTLED * a.sum(0)) | (b.sum(0) == 0)
    steady = partial(_steady_plan, scaling, steps, sweeps, kernel, a, b)
    return meshes.cond(settled.all(), lambda: plan, lambda: jnp.where(settled, plan, steady()))


def _ott_scaling(kernel: Array, other: Array, marginal: Array, axis: int) -> Array:
    from ott.geometry.geometry import Geometry  # Slow to import, so only on first use.

    with jax.default_matmul_precision("highest"):
        return Geometry(kernel_matrix=kernel, epsilon=1.0).update_scaling(
            other, marginal, axis=axis
        )


def _stacked_scaling(kernel: Array, other: Array, marginal: Array, axis: int) -> Array:
    """`Geometry.update_scaling` for `[n, m, problems]` kernels."""
    lines = kernel.shape[axis]
    applied: ArrayLike
    if kernel.ndim == 2 and max(kernel.shape) > _UNROLLED_LINES:
        applied = jnp.matmul(*((kernel, other) if axis else (other, kernel)), precision="highest")
    elif lines > _UNROLLED_LINES:
        applied = (kernel * jnp.expand_dims(other, 1 - axis)).sum(axis)
    else:
        applied = sum(jax.lax.index_in_dim(kernel, i, axis, False) * other[i] for i in range(lines))
    return marginal / jnp.where(applied > 0, applied, 1)
