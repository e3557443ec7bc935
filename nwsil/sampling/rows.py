"""The rows of a decoder's state, which may lie on any axis of each leaf, or on none."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree


class StateRows:
    """`row_axes` is like `vmap`'s `in_axes`. A scalar leaf has no rows, whatever it says."""

    def __init__(self, state: PyTree, row_axes: PyTree) -> None:
        axes: list[int | None] = []

        def spread(axis: int | None, part: PyTree) -> None:
            axes.extend(axis if jnp.ndim(leaf) else None for leaf in jax.tree.leaves(part))

        jax.tree.map(spread, row_axes, state, is_leaf=lambda axis: axis is None)
        pairs = zip(jax.tree.leaves(state), axes, strict=True)
        sizes = {
            jnp.shape(x)[axis] if -jnp.ndim(x) <= axis < jnp.ndim(x) else -1
            for x, axis in pairs
            if axis is not None
        }
        if len(sizes) != 1 or sizes == {-1}:
            raise ValueError(
                "Every leaf of `state` must have the rows as its leading axis, or as the axis that "
                "`row_axes` gives it. Give None for a leaf that all rows share."
            )
        self.count, self._axes = sizes.pop(), axes

    def take(self, state: PyTree, rows: Array) -> PyTree:
        leaves, tree = jax.tree.flatten(state)
        pairs = zip(leaves, self._axes, strict=True)
        return jax.tree.unflatten(
            tree, [x if axis is None else jnp.take(x, rows, axis, mode="clip") for x, axis in pairs]
        )
