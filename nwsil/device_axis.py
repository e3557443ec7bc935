"""The named axis that a step runs on, with one place on it for each device of every host.

A step is written once, against this axis. Where a leaf is a `Shard`, divided along it (FSDP), the
step gathers it just before its use, and each device gets its own part of the gradient. Other leaves
are replicas.
"""

from dataclasses import dataclass, field, replace
from typing import Any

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shard:
    """One device's equal part of an array. Outside a step, `part` stacks this host's parts.

    `axis` counts from the end, so that it holds for one layer of a stack too.
    """

    part: Any
    axis: int = field(metadata={"static": True})


def is_shard(node: object) -> bool:
    return isinstance(node, Shard)


def has_shards(tree: PyTree) -> bool:
    return any(map(is_shard, jax.tree.leaves(tree, is_leaf=is_shard)))


def shard_axis(shape: tuple[int, ...], devices: int) -> int | None:
    """The axis of a matrix, or of a stack of them, that the devices divide. Vectors stay whole."""
    axes = (-2, -1) if len(shape) > 1 else ()
    return next((axis for axis in axes if shape[axis] % devices == 0), None)


def gathered(tree: PyTree) -> PyTree:
    """`tree` with whole arrays. Its gradient is summed over the devices, and divided again."""

    def whole(leaf: Any) -> Any:
        if not is_shard(leaf):
            return leaf
        axis = leaf.part.ndim + leaf.axis
        return jax.lax.all_gather(leaf.part, DEVICE_AXIS, axis=axis, tiled=True)

    return jax.tree.map(whole, tree, is_leaf=is_shard)


def summed_gradients(gradients: PyTree, parameters: PyTree) -> PyTree:
    """The sum over all devices, divided among them as `parameters` are."""
    if not has_shards(parameters):
        return sum_over_devices(gradients)

    def summed(parameter: Any, gradient: Any) -> Any:
        if is_shard(gradient):  # It came through `gathered`, which has summed it.
            return gradient
        if not is_shard(parameter):
            return sum_over_devices(gradient)
        axis = gradient.ndim + parameter.axis
        part = jax.lax.psum_scatter(gradient, DEVICE_AXIS, scatter_dimension=axis, tiled=True)
        return replace(parameter, part=part)

    return jax.tree.map(summed, parameters, gradients, is_leaf=is_shard)


def global_norm(tree: PyTree) -> Array:
    leaves = jax.tree.leaves(tree, is_leaf=is_shard)
    total = sum((jnp.sum(leaf**2) for leaf in leaves if not is_shard(leaf)), jnp.float32(0))
    if parts := [jnp.sum(leaf.part**2) for leaf in leaves if is_shard(leaf)]:
        total += sum_over_devices(sum(parts))
    return jnp.sqrt(total)
