"""A call from a compiled program to Python on the host."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from nwsil.arrays import PyTree
from nwsil.errors import InputError

# On a CPU, JAX copies an argument of 100 KB or more on the thread pool that the callback itself is
# running on. With no thread to spare, each would wait for the other for ever.
_PIECE_BYTES = 96_000


# An error inside a callback would reach the user as XLA's traceback, and could leave the other
# devices waiting for this one.
_failures: list[InputError] = []


def raise_failure() -> None:
    """The `InputError` of any call that failed. It gave zeros, so its results must be dropped."""
    if _failures:
        error, _failures[:] = _failures[0], []
        raise error


def on_host(function: Callable, shapes: PyTree, *arguments: PyTree) -> PyTree:
    """`jax.pure_callback`, with NumPy arrays of any size as the arguments."""
    leaves, tree = jax.tree.flatten(arguments)
    sizes = [leaf.shape for leaf in leaves]

    def in_pieces(leaf: jax.Array) -> list[jax.Array]:
        most = _PIECE_BYTES // leaf.dtype.itemsize
        return jnp.split(jnp.ravel(leaf), list(range(most, leaf.size, most)))

    def joined(pieces: list[list[jax.Array]]) -> PyTree:
        whole = (np.concatenate(x).reshape(size) for x, size in zip(pieces, sizes, strict=True))
        try:
            return function(*jax.tree.unflatten(tree, whole))
        except InputError as error:
            _failures.append(error)
            return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    return jax.pure_callback(joined, shapes, list(map(in_pieces, leaves)), vmap_method="sequential")
