"""The named axis that a step runs on, with one place on it for each device of every host."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree

DEVICE_AXIS = "devices"


def sum_over_devices(tree: PyTree) -> PyTree:
    return tree if jax.lax.axis_size(DEVICE_AXIS) == 1 else jax.lax.psum(tree, DEVICE_AXIS)


def gather_from_devices(tree: PyTree) -> PyTree:
    """Every device's rows, in the order of the global batch."""
    alone = jax.lax.axis_size(DEVICE_AXIS) == 1
    return tree if alone else jax.lax.all_gather(tree, DEVICE_AXIS, tiled=True)


def batch_positions(local_size: int) -> Array:
    """Where this device's examples stand in the global batch."""
    return jax.lax.axis_index(DEVICE_AXIS) * local_size + jnp.arange(local_size)
