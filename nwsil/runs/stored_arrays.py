"""A tree of arrays on disk, through Orbax. Sharded arrays are written and read in their parts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.device_axis import has_shards, is_shard

# Fields of the state whose stored names differ from those in the code.
_STORED_NAMES = {
    "algorithm": "memory",
    "discriminator_optimizer": "critic_optimizer",
    "reference_policy": "memory-anchor",
    "rollout_policy": "trailing",
}


def named(tree: PyTree) -> dict[str, Any]:
    """Arrays and shards by their path, so that the stored form holds no Python class."""

    def spelt(key: Any) -> str:
        field = getattr(key, "name", None)  # Of a named tuple, never of a model's parameters.
        return _STORED_NAMES.get(field or "") or jax.tree_util.keystr((key,), simple=True)

    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_shard)
    return {"-".join(map(spelt, path)): leaf for path, leaf in leaves}


def spans_hosts(tree: PyTree) -> bool:
    """Whether no host has all of `tree`, so that all must take part in saving or restoring it."""
    return jax.process_count() > 1 and has_shards(tree)


def write(place: Path, tree: PyTree, *, together: bool) -> None:
    """`together` says that all hosts call this, with a place that they share."""
    arrays = {
        name: devices.as_global(leaf) if is_shard(leaf) else np.asarray(leaf)
        for name, leaf in named(tree).items()
    }
    options = ocp.options.MultiprocessingOptions() if together else _this_host_alone()
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
    try:
        ocp.Checkpointer(handler, multiprocessing_options=options).save(
            str(place), args=ocp.args.StandardSave(arrays)
        )
    except ValueError as error:  # How TensorStore reports a full disk.
        if code := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise


def stored_shapes(place: Path) -> dict[str, tuple[int, ...]]:
    found: Any = _reader().metadata(str(place)).item_metadata
    return {name: tuple(leaf.shape) for name, leaf in found.items()}


def read(place: Path, like: Mapping[str, Any]) -> dict[str, Any]:
    """Only the arrays of these names: on the host, or where `like` has a shard, on the devices."""
    shapes = {name: devices.whole_shape(leaf) for name, leaf in like.items()}
    how = {
        name: ocp.ArrayRestoreArgs(sharding=shapes[name].sharding, global_shape=shapes[name].shape)
        if is_shard(leaf)
        else ocp.RestoreArgs(restore_type=np.ndarray)
        for name, leaf in like.items()
    }
    arguments = ocp.args.PyTreeRestore(shapes, restore_args=how, partial_restore=True)
    found = _reader().restore(str(place), args=arguments)
    # One at a time, as each conversion copies its array.
    return {
        name: devices.from_global(found.pop(name), leaf)
        if is_shard(leaf)
        else np.asarray(found.pop(name))
        for name, leaf in like.items()
    }


def _reader() -> ocp.Checkpointer:
    alone = _this_host_alone()
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _this_host_alone() -> ocp.options.MultiprocessingOptions:
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
