"""Optimal transport by IPOT (Xie et al., 2019) or by Sinkhorn, behind one interface."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Union

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from nwsil import meshes
from nwsil.arrays import check_shapes
from nwsil.meshes import on_any_mesh
from nwsil.packing import is_dense

if TYPE_CHECKING:
    from ott.geometry.geometry import Geometry

Cost = Union[ArrayLike, "Geometry"]
_Function = TypeVar("_Function", bound=Callable)
_Proximal = Callable[[Array, Array, Array], Array]

# With a tiny beta the scalings grow without bound; this limit keeps float32 finite.
_LARGEST = 1e12
_CONVERGED = 3200  # IPOT steps.
_UNROLLED_LINES = 64  # A sum of slices beats a reduction, but takes longer to compile.
_DUST = 1e-4  # A smaller share of a row's and a column's mass is no match.
_BLURRING = 16  # A spread so many times the largest cost in use is worth solving again.
_DENSE_ATTEMPTS = 3
_UNPLACED = 0.05  # If forbidden matches leave this share of the mass unplaced, there is no plan.
_ROUND = 10  # Sinkhorn sweeps between two measurements of the error.
_MOST_EPSILONS, _FORBIDDING = 1e5, 1e4  # Sinkhorn's largest spread, and its largest cost in those.
_FIRST_MULTIPLE = 50.0  # Epsilon starts at this multiple of its target.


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


def _refusing_negative(name: str) -> Callable[[_Function], _Function]:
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
@_refusing_negative("beta")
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
    iterations: int = _CONVERGED,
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

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        step = spread * (iterations / _CONVERGED) ** 0.5 if beta is None else beta
        step = jnp.where(step < 0, jnp.nan, jnp.maximum(step, jnp.finfo(reduced.dtype).tiny))
        kernel = jnp.exp(-reduced / step)
        return _proximal(iterations, sweeps, on_ott)(kernel, a, b)

    return solve(find_plan, cost, a, b, rescales=on_ott and beta is None)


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
    if kernel.ndim > 2 and max(kernel.shape[:2]) > _UNROLLED_LINES and not is_dense():
        # A large problem fills a CPU's vectors by itself, and alone it stays in the cache.
        alone = partial(_iterate, scaling, iterations, sweeps)
        problems = [jnp.moveaxis(x, -1, 0) for x in (kernel, a, b)]
        return jnp.moveaxis(jax.lax.map(lambda own: alone(*own), problems), 0, -1)

    # The plan is carried as its three factors. XLA would otherwise find the scalings twice.
    def step(_: int, factors: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        proximal, columns = kernel * plan(*factors), factors[2]
        for _ in range(sweeps):
            rows = jnp.minimum(scaling(proximal, columns, a, 1), _LARGEST)
            columns = jnp.minimum(scaling(proximal, rows, b, 0), _LARGEST)
        return rows, proximal, columns

    def plan(rows: Array, proximal: Array, columns: Array) -> Array:
        return rows[:, None] * proximal * columns[None]

    start = jnp.ones_like(a), a[:, None] * b[None], (b > 0).astype(b.dtype)
    return plan(*meshes.fori_loop(0, iterations, step, start))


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


@on_any_mesh
@_refusing_negative("epsilon")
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

    The solver works in the log domain and anneals down to `epsilon` over the first half of its
    sweeps: mass moves too slowly at a small epsilon to make up for a hasty descent. The cost that
    it reports leaves the entropy out, so it tends to the exact one with `epsilon`.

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
    annealed = _ROUND * -(-sweeps // (2 * _ROUND)) - 1

    def find_plan(reduced: Array, spread: Array, a: Array, b: Array) -> Array:
        if epsilon is not None:  # Costs so far above it cannot be told from forbidden ones.
            spread = jnp.where(epsilon > 0, jnp.minimum(spread, _MOST_EPSILONS * epsilon), spread)
        # Below this, rounding in the potentials is larger than epsilon and the plan overflows.
        finest = 10 * jnp.finfo(reduced.dtype).eps
        target = jnp.maximum(1 / 500 if epsilon is None else epsilon / spread, finest)
        schedule = Epsilon(target, init=_FIRST_MULTIPLE, decay=_FIRST_MULTIPLE ** (-1 / annealed))
        geometry = Geometry(jnp.minimum(reduced / spread, _FORBIDDING), epsilon=schedule)
        # An empty side has no solution; solve a stand-in, whose plan `solve` masks out.
        empty = (a.sum() == 0) | (b.sum() == 0)
        a, b = jnp.where(empty, 1 / a.size, a), jnp.where(empty, 1 / b.size, b)
        solver = Sinkhorn(
            threshold=threshold,
            inner_iterations=_ROUND,
            min_iterations=annealed,
            max_iterations=sweeps,
        )
        problem = LinearProblem(geometry, a, b)
        if is_dense() or meshes.varies(reduced, a, b):  # ott's own loop serves neither.
            return _fixed_sweeps(solver, problem)
        return solver(problem).matrix

    return solve(find_plan, cost, a, b, rescales=epsilon is None)


def _fixed_sweeps(solver: Any, problem: Any) -> Array:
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

    start = solver.init_state(problem, solver.initializer(problem, lse_mode=True))
    state, _ = meshes.fori_loop(0, solver.max_iterations // _ROUND, one_round, (start, False))
    return problem.geom.transport_from_potentials(state.fu, state.gv)
