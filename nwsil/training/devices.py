"""The device axis, over all hosts. No other module knows that the steps are pmapped."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nwsil.algorithms.base import DEVICE_AXIS, gather_from_devices
from nwsil.arrays import PyTree


def count() -> int:
    return jax.device_count()


def local_share(size: int) -> slice:
    """This host's rows of a global batch."""
    share = size // jax.process_count()
    return slice(share * jax.process_index(), share * (jax.process_index() + 1))


def parallel(function: Callable, *, donate_first: bool = False) -> Callable:
    """Compiles `function` for arguments that went through `replicate` or `split`."""
    # Host by host, as `local_share` assumes. A pod's own order follows its wiring.
    order = sorted(jax.devices(), key=lambda device: device.process_index)
    donated = (0,) if donate_first else ()
    return jax.pmap(function, DEVICE_AXIS, devices=order, donate_argnums=donated)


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
    of_every_device = unreplicate(_gatherer()(replicate(np.asarray(values)[None])))
    return of_every_device[:: jax.local_device_count()]


@cache
def _gatherer() -> Callable:
    return parallel(gather_from_devices)


def _place(tree: PyTree) -> PyTree:
    mesh = Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(DEVICE_AXIS)))
