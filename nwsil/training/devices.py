"""The device axis. No other module knows that the steps are pmapped."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nwsil.arrays import PyTree

_AXIS = "devices"


def count() -> int:
    return jax.local_device_count()


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def parallel(function: Callable, *, donate_first: bool = False) -> Callable:
    """Compiles `function` for arguments that went through `replicate` or `split`."""
    return jax.pmap(function, _AXIS, donate_argnums=(0,) if donate_first else ())


def replicate(tree: PyTree) -> PyTree:
    """A fresh copy of `tree` on each device."""
    return _place(jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], count(), 0), tree))


def unreplicate(tree: PyTree) -> PyTree:
    """The first device's copy, on the host, safe from later donation."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_shards[0].data)[0], tree)


def split(batch: PyTree) -> PyTree:
    """Deals the leading axis of a host batch out to the devices."""
    return _place(jax.tree.map(lambda leaf: leaf.reshape(count(), -1, *leaf.shape[1:]), batch))


def unsplit(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(leaf).reshape(-1, *leaf.shape[2:]), tree)


def total(tree: PyTree) -> PyTree:
    """Inside a step: the sum over devices."""
    return tree if count() == 1 else jax.lax.psum(tree, _AXIS)


def gather(tree: PyTree) -> PyTree:
    """Inside a step: every device's rows, in the order of the global batch."""
    return tree if count() == 1 else jax.lax.all_gather(tree, _AXIS, tiled=True)


def batch_positions(local_size: int) -> Array:
    """Inside a step: where this device's examples stand in the global batch."""
    return jax.lax.axis_index(_AXIS) * local_size + jnp.arange(local_size)


def _place(tree: PyTree) -> PyTree:
    mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(_AXIS)))
