import copy
from functools import cache, partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nwsil import ipot, sinkhorn
from nwsil.packing import use_layout
from nwsil.transport.numpy_ipot import numpy_ipot
from tests.transport.exact import entropic_plan, exact_cost, exact_plan, unit

COUNT, ROWS, COLUMNS = 32, 12, 10
both_solvers = pytest.mark.parametrize("solver", [ipot, sinkhorn], ids=["ipot", "sinkhorn"])


@cache
def batched(solver):
    return jax.jit(jax.vmap(solver))


def solve_all(solver, cost, a, b):
    return jax.device_get(batched(solver)(cost, a, b))


def problems(seed=0):
    """Cosine costs of every size up to the padded one; uniform masses in every second problem."""
    rng = np.random.default_rng(seed)
    x, y = (unit(rng.normal(0.3, size=(COUNT, size, 16))) for size in (ROWS, COLUMNS))

    def masses(size):
        mass = rng.uniform(0.1, 1, (COUNT, size))
        mass[::2] = 1
        mass[2:] *= np.arange(size) < rng.integers(1, size + 1, (COUNT - 2, 1))
        return np.float32(mass / mass.sum(1, keepdims=True))

    return np.float32(1 - x @ y.swapaxes(1, 2)), masses(ROWS), masses(COLUMNS)


@both_solvers
def test_defaults_reach_the_exact_cost(solver):
    cost, a, b = problems(seed=1)
    solved = solve_all(solver, cost, a, b)
    assert_allclose(solved.cost, list(map(exact_cost, cost, a, b)), atol=1e-3, rtol=0)
    assert_allclose(solved.cost, (solved.plan * cost).sum((1, 2)), atol=1e-6)
    assert solved.plan.min() >= 0
    assert solved.marginal_error.max() < 5e-3


@pytest.mark.parametrize(("solver", "tolerance"), [(ipot, 6e-5), (sinkhorn, 6e-4)])
def test_the_quick_descent_is_as_exact_on_very_uneven_masses(solver, tolerance):
    """Some of these are too hard for it, so that the slow way must take over."""
    rng = np.random.default_rng(0)
    x, y = (rng.random((COUNT, size, 2)) for size in (ROWS, COLUMNS))
    cost = np.float32(((x[:, :, None] - y[:, None]) ** 2).sum(-1))
    for _ in range(4):
        a, b = (np.float32(rng.dirichlet([0.5] * size, COUNT)) for size in (ROWS, COLUMNS))
        solved = solve_all(solver, cost, a, b)
        assert_allclose(solved.cost, list(map(exact_cost, cost, a, b)), atol=tolerance, rtol=0)
        assert solved.marginal_error.max() < 5e-4


@both_solvers
@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e4, -1e5)])
def test_defaults_suit_any_scale_of_cost(solver, scale, shift):
    cost, a, b = problems()
    plan = solve_all(solver, scale * cost + shift, a, b).plan
    assert_allclose((plan * cost).sum((1, 2)), list(map(exact_cost, cost, a, b)), atol=1e-3, rtol=0)


@both_solvers
def test_padding_changes_nothing(solver):
    cost, a, b = problems()
    real = (a[:, :, None] > 0) & (b[:, None] > 0)
    plain = solve_all(solver, cost, a, b)
    assert not plain.plan[~real].any()
    filler = np.resize(np.float32([np.nan, np.inf, -1e9]), cost.shape)
    filled = solve_all(solver, np.where(real, cost, filler), a, b)
    jax.tree.map(np.testing.assert_array_equal, filled, plain)
    in_front = solve_all(solver, cost[:, ::-1, ::-1], a[:, ::-1], b[:, ::-1])
    assert_allclose(in_front.cost, plain.cost, atol=2e-5)


@both_solvers
def test_an_empty_side_gives_no_plan_and_says_so(solver):
    cost, a, b = problems()
    a[0], b[1], a[2], b[2] = 0, 0, 0, 0
    solved = solve_all(solver, cost, a, b)
    assert not solved.plan[:3].any()
    assert not solved.cost[:3].any()
    assert_allclose(solved.marginal_error[:3], [1, 1, 0], atol=1e-6)


@both_solvers
def test_a_constant_cost_gives_the_product_plan(solver):
    cost, a, b = problems()
    solved = solve_all(solver, np.full_like(cost, 0.7), a, b)
    assert_allclose(solved.plan, a[:, :, None] * b[:, None], atol=1e-5)


@both_solvers
def test_an_ott_geometry_serves_as_the_cost_and_passes_gradients(solver):
    from ott.geometry.pointcloud import PointCloud

    x = np.float32([[0.9, 0.1], [0.0, 0.2], [0.6, 0.0], [0.3, 0.1], [5, 5]])
    y = np.float32([[0.1, 0.5], [1.0, 0.4], [0.4, 0.6], [0.7, 0.5]])
    a, b = np.float32([0.1, 0.3, 0.25, 0.35, 0]), np.float32([0.2, 0.27, 0.38, 0.15])
    value, gradient = jax.jit(jax.value_and_grad(lambda x: solver(PointCloud(x, y), a, b).cost))(x)
    offsets = x[:, None] - y
    cost = (offsets**2).sum(-1)
    assert value == pytest.approx(exact_cost(cost, a, b), abs=1e-3)
    assert_allclose(
        gradient, np.einsum("ij,ijd->id", exact_plan(cost, a, b), 2 * offsets), atol=2e-3
    )


def papers_ipot(cost, a, b, beta, iterations, sweeps):
    kernel, plan, columns = np.exp(-np.float64(cost) / beta), np.outer(a, b), np.ones(len(b))
    for _ in range(iterations):
        proximal = kernel * plan
        for _ in range(sweeps):
            rows = a / (proximal @ columns)
            columns = b / (proximal.T @ rows)
        plan = rows[:, None] * proximal * columns
    return plan


def test_ipot_with_exact_steps_is_entropic_transport_at_beta_over_t():
    cost, a, b = (array[1] for array in problems())
    plan = ipot(cost, a, b, beta=1.0, iterations=8, sweeps=12).plan
    assert_allclose(plan, entropic_plan(cost, a, b, 1 / 8), atol=1e-5)


def test_sinkhorn_solves_the_entropic_problem_at_the_given_epsilon():
    cost, a, b = (array[1] for array in problems())
    plan = sinkhorn(3 * cost, a, b, epsilon=0.3).plan
    assert_allclose(plan, entropic_plan(3 * cost, a, b, 0.3), atol=1e-4)


@pytest.mark.parametrize("epsilon", [1e-4, 1e-9, 0.0])
def test_a_tiny_epsilon_stays_finite(epsilon):
    cost, a, b = (array[1] for array in problems())
    assert all(np.isfinite(leaf).all() for leaf in sinkhorn(cost, a, b, epsilon=epsilon))


@pytest.mark.parametrize("iterations", [1, 11])
def test_sinkhorn_with_few_sweeps_still_returns_a_plan(iterations):
    cost, a, b = (array[1] for array in problems())
    solved = sinkhorn(cost, a, b, epsilon=0.01, iterations=iterations)
    assert_allclose(np.sum(np.asarray(solved.plan), 1), a, atol=1e-4)
    assert solved.cost == pytest.approx(exact_cost(cost, a, b), abs=0.1)


@jax.jit
def rough_ipot(cost, a, b, beta):
    """Too few steps to converge, so that only the same iteration gives the same plan."""
    return ipot(cost, a, b, beta=beta, iterations=6, sweeps=2)


many_rough_ipot = jax.jit(jax.vmap(rough_ipot, (0, 0, 0, None)))


def test_ipot_takes_the_steps_of_the_papers_algorithm():
    cost, a, b = (array[1] for array in problems())
    # With zeros in every row and column the solver's own shift of the cost, which moves its
    # starting point, does nothing.
    cost = cost - cost.min(1, keepdims=True)
    cost = cost - cost.min(0)
    assert_allclose(rough_ipot(cost, a, b, 0.3).plan, papers_ipot(cost, a, b, 0.3, 6, 2), atol=1e-6)


def test_vmapped_ipot_equals_the_single_one():
    cost, a, b = problems()
    many = jax.device_get(many_rough_ipot(cost, a, b, 0.3))
    single = [jax.device_get(rough_ipot(*problem, 0.3)) for problem in zip(cost, a, b, strict=True)]
    for together, alone in zip(many, zip(*single, strict=True), strict=True):
        assert_allclose(together, alone, atol=2e-6)


def test_the_numpy_twin_gives_the_plans_of_ipot():
    problem, settings = problems(), {"beta": 0.5, "iterations": 150}
    plans = numpy_ipot(*problem, **settings)
    expected = solve_all(partial(ipot, **settings), *problem).plan
    assert_allclose(plans, expected, atol=1e-5)


def test_nested_vmaps_with_shared_arguments_equal_the_single_ipot():
    cost, a, b = problems()
    grid = cost[:6].reshape(2, 3, ROWS, COLUMNS)
    inner = jax.vmap(rough_ipot, (0, None, 0, None))
    plans = np.asarray(jax.jit(jax.vmap(inner, (0, 0, None, None)))(grid, a[2:4], b[3:6], 0.3).plan)
    for i, j in np.ndindex(2, 3):
        assert_allclose(
            plans[i, j], rough_ipot(grid[i, j], a[2 + i], b[3 + j], 0.3).plan, atol=2e-6
        )


def test_the_marginal_error_measures_an_unconverged_plan():
    cost, a, b = problems()
    plan, _, error = jax.device_get(many_rough_ipot(cost, a, b, 0.05))
    assert error.max() > 0.01
    assert_allclose(error, abs(plan.sum(2) - a).sum(1) + abs(plan.sum(1) - b).sum(1), atol=1e-6)


@pytest.mark.parametrize("beta", [1e-2, 1e-4, 1e-12, 1e-40, 0.0])
def test_a_tiny_beta_stays_finite(beta):
    solved = jax.device_get(many_rough_ipot(*problems(), beta))
    assert all(np.isfinite(leaf).all() for leaf in solved)
    assert solved.plan.sum((1, 2)).max() <= 1 + 1e-5


@both_solvers
def test_bad_arguments_are_named(solver):
    cost, a, b = (array[0] for array in problems())
    with pytest.raises(ValueError, match=rf"`b` must have shape \[m={COLUMNS}\]"):
        solver(cost, a, b[:-1])
    with pytest.raises(ValueError, match="`iterations`"):
        partial(solver, iterations=0)(cost, a, b)


def test_sinkhorn_in_a_loop_of_fixed_length_stops_where_otts_own_loop_does():
    with use_layout("dense"):
        found = solve_all(sinkhorn, *problems())
        assert "while[" not in str(jax.make_jaxpr(batched(sinkhorn))(*problems()))
    assert_allclose(found.plan, solve_all(sinkhorn, *problems()).plan, atol=1e-5)


@pytest.mark.parametrize("solver", [ipot, sinkhorn])
def test_a_solver_can_be_jitted_and_copied(solver):
    problem = 1 - np.eye(2, dtype=np.float32), *np.full((2, 2), 0.5, np.float32)
    assert jax.jit(solver).eval_shape(*problem).plan.shape == (2, 2)
    assert batched(solver).eval_shape(*problems()).plan.shape == problems()[0].shape
    assert copy.deepcopy(solver) is solver
