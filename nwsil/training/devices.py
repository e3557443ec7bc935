"""The device axis, over all hosts. No other module knows that the steps are pmapped."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nwsil.arrays import PyTree

_AXIS = "devices"


def count() -> int:
    return jax.device_count()


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def own_share(size: int) -> slice:
    """This host's rows of a global batch."""
    share = size // jax.process_count()
    return slice(share * jax.process_index(), share * (jax.process_index() + 1))


def parallel(function: Callable, *, donate_first: bool = False) -> Callable:
    """Compiles `function` for arguments that went through `replicate` or `split`."""
    # Host by host, as `own_share` assumes. A pod's own order follows its wiring.
    order = sorted(jax.devices(), key=lambda device: device.process_index)
    donated = (0,) if donate_first else ()
    return jax.pmap(function, _AXIS, devices=order, donate_argnums=donated)


def replicate(tree: PyTree) -> PyTree:
    """A fresh copy of `tree` on each of this host's devices."""
    copies = jax.local_device_count()
    return _place(jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], copies, 0), tree))


def unreplicate(tree: PyTree) -> PyTree:
    """The first device's copy, on the host, safe from later donation."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_shards[0].data)[0], tree)


def split(batch: PyTree) -> PyTree:
    """Deals the leading axis of this host's share of a batch out to its devices."""
    parts = jax.local_device_count()
    return _place(jax.tree.map(lambda leaf: leaf.reshape(parts, -1, *leaf.shape[1:]), batch))


def of_every_host(values: Any) -> np.ndarray:
    """Each host's array, stacked. It waits for them all."""
    if jax.process_count() == 1:
        return np.asarray(values)[None]
    return unreplicate(_gatherer()(replicate(np.asarray(values)[None])))[
        :: jax.local_device_count()
    ]


def total(tree: PyTree) -> PyTree:
    """Inside a step: the sum over devices."""
    return tree if count() == 1 else jax.lax.psum(tree, _AXIS)


def gather(tree: PyTree) -> PyTree:
    """Inside a step: every device's rows, in the order of the global batch."""
    return tree if count() == 1 else jax.lax.all_gather(tree, _AXIS, tiled=True)


def batch_positions(local_size: int) -> Array:
    """Inside a step: where this device's examples stand in the global batch."""
    return jax.lax.axis_index(_AXIS) * local_size + jnp.arange(local_size)


@cache
def _gatherer() -> Callable:
    return parallel(gather)


def _place(tree: PyTree) -> PyTree:
    mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(_AXIS)))
