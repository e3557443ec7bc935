import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nwsil


@pytest.mark.parametrize("name", nwsil.__all__)
def test_every_public_name_resolves_and_is_documented(name):
    value = getattr(nwsil, name)
    assert value.__name__ == name
    assert value.__doc__
    assert name in dir(nwsil)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'ipott'"):
        _ = nwsil.ipott


IMPORT_EVERYTHING = """
import sys
import nwsil
assert "jax" not in sys.modules, "importing the package alone loaded JAX"
for name in set(nwsil.__all__) - {"train", "load", "Trained", "Generator"}:
    getattr(nwsil, name)
heavy = {"orbax", "tensorflow_datasets", "tensorflow", "flax", "ml_collections"}
loaded = heavy & {name.partition(".")[0] for name in sys.modules}
assert not loaded, loaded

import jax
# JAX refuses this setting once any device has been initialised.
jax.config.update("jax_num_cpu_devices", 3)
assert jax.device_count("cpu") == 3
"""


def test_importing_the_losses_loads_nothing_heavy_and_starts_no_device():
    root = Path(nwsil.__file__).parent.parent
    command = [sys.executable, "-c", IMPORT_EVERYTHING]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["ipot", "sinkhorn"])
def test_the_solvers_work_under_jit_vmap_and_grad(name):
    def cost_of(cost, a, b):
        solved = getattr(nwsil, name)(cost=cost, a=a, b=b)
        return solved.cost, (solved.plan, solved.marginal_error)

    costs, half = np.float32([[[1, 3], [4, 2]], [[5, 1], [0, 5]]]), np.float32([0.5, 0.5])
    solve = jax.jit(jax.vmap(jax.value_and_grad(cost_of, has_aux=True), (0, None, None)))
    (values, (plans, errors)), gradients = solve(costs, half, half)
    assert_allclose(values, [1.5, 0.5], atol=1e-3)
    assert_allclose([plans, gradients], [[np.eye(2) / 2, np.eye(2)[::-1] / 2]] * 2, atol=1e-3)
    assert_allclose(errors, 0, atol=1e-3)


@pytest.mark.parametrize("nested", [False, True])
def test_the_rewards_work_under_jit_vmap_and_grad(nested):
    """One word, turned by an angle from another, has the cosine of that angle as its reward."""

    def reward(angle):
        x = jax.numpy.array([[jax.numpy.cos(angle), jax.numpy.sin(angle)], [9, 9]])
        y, mask = np.float32([[2, 0], [7, 7]]), np.array([True, False])
        if nested:
            return nwsil.nested_wasserstein_reward(
                xs=x[None], ys=y[None], xs_mask=mask[None], ys_mask=mask[None]
            )[0]
        return nwsil.wasserstein_reward(x=x, y=y, x_mask=mask, y_mask=mask)

    def total(angles):  # The gradient outside the vmap, as in a training step.
        rewards = jax.vmap(reward)(angles)
        return rewards.sum(), rewards

    angles = np.float32([0, 0.5, 2])
    gradients, rewards = jax.jit(jax.grad(total, has_aux=True))(angles)
    assert_allclose(rewards, np.cos(angles), atol=1e-5)
    assert_allclose(gradients, -np.sin(angles), atol=1e-5)
