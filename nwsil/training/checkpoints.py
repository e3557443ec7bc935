"""A phase's checkpoints, through Orbax."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from nwsil.arrays import PyTree
from nwsil.errors import InputError


class Checkpoint(NamedTuple):
    """The best parameters travel with the state, so that the two can never disagree.

    Attributes:
      state: the `TrainState`, on the host.
      best: the parameters with the best validation score so far.
      progress: JSON values: `step`, `best_step`, `best_score`, and the log's running sums.
    """

    state: PyTree
    best: PyTree
    progress: dict[str, Any]


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Saves atomically, and keeps the two newest."""
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(_named(checkpoint.state)),
        best=ocp.args.StandardSave(_named(checkpoint.best)),
        progress=ocp.args.JsonSave(checkpoint.progress),
    )
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        manager.save(checkpoint.progress["step"], args=items, force=True)


def exists(folder: Path) -> bool:
    return folder.is_dir() and bool(ocp.utils.checkpoint_steps(folder.resolve()))


def restore(folder: Path, like: PyTree) -> Checkpoint:
    """The newest checkpoint. `like` is a state with the shapes to expect."""
    items = _read(folder, state=like, best=like.parameters)
    return Checkpoint(items["state"], items["best"], items["progress"])


def restore_best(folder: Path, like: PyTree) -> PyTree:
    """Only the best parameters, which must have the shapes of `like`."""
    return _read(folder, best=like)["best"]


def _named(tree: PyTree) -> dict[str, Any]:
    """Arrays by their path, so that the stored form holds no Python class."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _read(folder: Path, **likes: PyTree) -> dict[str, Any]:
    step = max(ocp.utils.checkpoint_steps(folder.resolve()))
    items: dict[str, Any] = {name: ocp.args.StandardRestore() for name in likes}
    options = ocp.CheckpointManagerOptions(read_only=True)
    try:
        with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
            found = manager.restore(
                step, args=ocp.args.Composite(progress=ocp.args.JsonRestore(), **items)
            )
    except Exception as error:  # Orbax and TensorStore raise many kinds, even plain Exception.
        raise InputError(
            f"The checkpoint {folder / str(step)} is damaged ({type(error).__name__}). "
            "Delete that folder to go back to the one before."
        ) from error

    restored = {"progress": found["progress"]}
    for name, like in likes.items():
        wanted, stored = _named(like), found[name]
        for key in sorted({*wanted, *stored}):
            shapes = [getattr(side.get(key), "shape", "missing") for side in (stored, wanted)]
            if shapes[0] != shapes[1]:
                raise InputError(
                    f"The checkpoint {folder / str(step)} does not fit this run: {key} is "
                    f"{shapes[0]} there and {shapes[1]} here. Use the same model and features."
                )
        restored[name] = jax.tree.unflatten(
            jax.tree.structure(like), [np.asarray(stored[key]) for key in wanted]
        )
    return restored
