"""Putting arrays on the devices of all hosts, and running programs there.

No other module knows that the steps are pmapped. An argument of one has a leading axis for this
host's devices, along which it holds replicas, rows of a batch, or a `Shard`'s parts.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nwsil.arrays import PyTree, take_rows
from nwsil.device_axis import DEVICE_AXIS, Shard, gather_from_devices, is_shard, shard_axis

Index = tuple[slice, ...]


def count() -> int:
    return jax.device_count()


def local_share(size: int) -> slice:
    """This host's rows of a global batch."""
    share = size // jax.process_count()
    return slice(share * jax.process_index(), share * (jax.process_index() + 1))


def parallel(function: Callable, *, donate_first: bool = False) -> Any:
    """Compiles `function` for arguments that went through `replicate` or `split`."""
    donated = (0,) if donate_first else ()
    return jax.pmap(function, DEVICE_AXIS, devices=_in_order(), donate_argnums=donated)


def on_this_host(function: Callable, shared: PyTree) -> Callable[[np.ndarray], jax.Array]:
    """`function(shared, rows)`, with the rows dealt out to this host's devices. No other waits."""
    mesh = Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,))
    whole, dealt = PartitionSpec(), PartitionSpec(DEVICE_AXIS)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=(whole, dealt), out_specs=dealt)
    return partial(jax.jit(mapped), jax.device_put(shared, NamedSharding(mesh, whole)))


def traced(function: Callable, *arguments: PyTree, donate_first: bool = False) -> Any:
    """The program that `parallel` would run, from its arguments' shapes alone.

    `pmap` itself takes no shapes where there are several hosts.
    """
    rows = NamedSharding(_mesh(), PartitionSpec(DEVICE_AXIS))

    def over_hosts(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((count(), *leaf.shape[1:]), leaf.dtype, sharding=rows)

    def on_device(*own: PyTree) -> PyTree:
        return take_rows(function(*take_rows(own, 0)), None)

    specs: Any = {"in_specs": rows.spec, "out_specs": rows.spec}
    mapped = jax.shard_map(on_device, mesh=rows.mesh, check_vma=False, **specs)
    program = jax.jit(mapped, donate_argnums=(0,) if donate_first else ())
    return program.trace(*jax.tree.map(over_hosts, arguments))


def replicate(tree: PyTree) -> PyTree:
    """A fresh copy of each whole array on each of this host's devices. Shards are there already."""

    def copies(leaf: Any) -> Any:
        if is_shard(leaf):
            return leaf
        whole = np.asarray(leaf)
        return _place(np.broadcast_to(whole, (jax.local_device_count(), *whole.shape)))

    return jax.tree.map(copies, tree, is_leaf=is_shard)


def placed_shapes(tree: PyTree) -> PyTree:
    """The shapes of what `replicate` would make of arrays, or of their shapes."""

    def of_leaf(leaf: Any) -> Any:
        if is_shard(leaf):
            return leaf
        return jax.ShapeDtypeStruct((jax.local_device_count(), *leaf.shape), leaf.dtype)

    return jax.tree.map(of_leaf, tree, is_leaf=is_shard)


def unreplicate(tree: PyTree) -> PyTree:
    """The first device's copy of each whole array, on the host. Shards stay on their devices."""

    def first(leaf: Any) -> Any:
        return leaf if is_shard(leaf) else np.array(leaf.addressable_shards[0].data)[0]

    return jax.tree.map(first, tree, is_leaf=is_shard)


def safe_from_donation(tree: PyTree) -> PyTree:
    """What `unreplicate` gave, with copies of its shards, which the next step would overwrite."""

    def copy(leaf: Any) -> Any:
        return replace(leaf, part=jnp.copy(leaf.part)) if is_shard(leaf) else leaf

    return jax.tree.map(copy, tree, is_leaf=is_shard)


def split(batch: PyTree) -> PyTree:
    """Deals the leading axis of this host's share of a batch out to its devices."""
    parts = jax.local_device_count()

    def dealt(leaf: np.ndarray) -> np.ndarray:
        return leaf.reshape(parts, len(leaf) // parts, *leaf.shape[1:])

    return _place(jax.tree.map(dealt, batch))


def unsplit(batch: PyTree) -> PyTree:
    """The inverse of `split`."""
    return jax.tree.map(np.concatenate, jax.device_get(batch))


def divided(shapes: PyTree) -> PyTree:
    """The shapes of whole arrays, with a `Shard` in place of each that the devices can divide."""

    def of_leaf(leaf: jax.ShapeDtypeStruct) -> Any:
        axis = shard_axis(leaf.shape, count())
        if axis is None:
            return leaf
        shape = [jax.local_device_count(), *leaf.shape]
        shape[axis] //= count()
        return Shard(jax.ShapeDtypeStruct(tuple(shape), leaf.dtype), axis)

    return jax.tree.map(of_leaf, shapes)


def filled(like: PyTree, readers: PyTree) -> PyTree:
    """Arrays in the shapes of `like`, one leaf at a time, so that this host never holds them all.

    Each leaf of `readers` takes a slice for every axis of the whole array, and gives those values.
    """

    def fill(leaf: Any, read: Callable[[Index], np.ndarray]) -> Any:
        index = [slice(None)] * len(whole_shape(leaf).shape)
        if not is_shard(leaf):
            return read(tuple(index))
        index[leaf.axis] = local_share(whole_shape(leaf).shape[leaf.axis])
        parts = np.split(read(tuple(index)), jax.local_device_count(), leaf.axis)
        return replace(leaf, part=jax.block_until_ready(_place(np.stack(parts))))

    return jax.tree.map(fill, like, readers, is_leaf=is_shard)


def arranged(like: PyTree, arrays: PyTree) -> PyTree:
    """Whole `arrays` on the host, or where `like` has a shard, divided among the devices."""
    return filled(like, jax.tree.map(lambda leaf: np.asarray(leaf).__getitem__, arrays))


def whole_shape(leaf: Any) -> jax.ShapeDtypeStruct:
    """The shape of a leaf over all hosts, and for a `Shard` its sharding too."""
    if not is_shard(leaf):
        return jax.ShapeDtypeStruct(np.shape(leaf), leaf.dtype)
    shape = list(leaf.part.shape[1:])
    shape[leaf.axis] *= count()
    names: list[str | None] = [None] * len(shape)
    names[leaf.axis] = DEVICE_AXIS
    sharding = NamedSharding(_mesh(), PartitionSpec(*names))
    return jax.ShapeDtypeStruct(tuple(shape), leaf.part.dtype, sharding=sharding)


def as_global(shard: Shard) -> jax.Array:
    """The one array that all hosts' parts make up, as Orbax saves it."""
    whole = whole_shape(shard)
    parts = [one.data[0] for one in shard.part.addressable_shards]
    return jax.make_array_from_single_device_arrays(whole.shape, whole.sharding, parts)


def joined(tree: PyTree) -> PyTree:
    """Whole arrays on the host in place of shards, all of which must be this host's."""
    return jax.tree.map(
        lambda leaf: np.asarray(as_global(leaf)) if is_shard(leaf) else leaf, tree, is_leaf=is_shard
    )


def from_global(array: jax.Array, like: Shard) -> Shard:
    """The inverse of `as_global`."""
    parts = [one.data[None] for one in array.addressable_shards]
    return replace(
        like, part=jax.make_array_from_single_device_arrays(like.part.shape, _local(), parts)
    )


def on_host(tree: PyTree) -> Iterator[np.ndarray]:
    """This host's values of each leaf, one leaf at a time."""
    for leaf in jax.tree.leaves(tree):
        # Of a copy, as a device's array keeps any values that the host has once read of it.
        yield np.asarray(jnp.copy(leaf) if isinstance(leaf, jax.Array) else leaf)


def bytes_on_first(tree: PyTree) -> int:
    """What some arrays that are on the devices take on this host's first."""
    return sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(tree))


def of_every_host(values: Any) -> np.ndarray:
    """Each host's array, stacked. It waits for them all."""
    if jax.process_count() == 1:
        return np.asarray(values)[None]
    of_every_device = unreplicate(_gatherer()(replicate(np.asarray(values)[None])))
    return of_every_device[:: jax.local_device_count()]


@cache
def _gatherer() -> Callable:
    return parallel(gather_from_devices)


def _in_order() -> list[Any]:
    """Host by host, as `local_share` assumes. A pod's own order follows its wiring."""
    return sorted(jax.devices(), key=lambda device: device.process_index)


def _mesh() -> Mesh:
    return Mesh(np.array(_in_order()), (DEVICE_AXIS,))


def _local() -> NamedSharding:
    mesh = Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,))
    return NamedSharding(mesh, PartitionSpec(DEVICE_AXIS))


def _place(tree: PyTree) -> PyTree:
    return jax.device_put(tree, _local(), may_alias=False)
