"""Linear layers on the leading rows of a packed batch, which spares a CPU its padding."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.packing import Chunk, fold_chunks, multiply_rows, transposed

# How devices hold a frozen bfloat16 weight. XLA moves integers as they are, whereas on some
# backends it would convert a whole stack to float32 in order to slice or gather one layer.
BFLOAT16_BITS = jnp.uint16


def as_float32(weight: Array) -> Array:
    return _as_floats(weight).astype(jnp.float32)


def _as_floats(weight: Array) -> Array:
    is_bits = weight.dtype == BFLOAT16_BITS
    return jax.lax.bitcast_convert_type(weight, jnp.bfloat16) if is_bits else weight


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(x: Array, matrix: Array, transpose: bool = False) -> Array:
    """`x @ matrix`, or `x @ matrix.T`, in forms that a CPU's fast kernel takes, backwards too.

    The matrix gets the type of `x` only here, so that the gradient keeps no converted copy of it.
    """
    return multiply_rows(x, _as_floats(matrix).astype(x.dtype), transpose=transpose)


def _product_backward(transpose: bool, saved: tuple[Array, Array], d_y: Array) -> tuple:
    x, matrix = saved
    converted = _as_floats(matrix).astype(x.dtype)
    d_x = jnp.einsum("no,oi->ni" if transpose else "no,io->ni", d_y, converted)
    if matrix.dtype == BFLOAT16_BITS:
        return d_x, None
    d_matrix = transposed(d_y) @ x if transpose else transposed(x) @ d_y
    return d_x, d_matrix.astype(matrix.dtype)


product.defvjp(
    lambda x, matrix, transpose: (product(x, matrix, transpose), (x, matrix)), _product_backward
)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def on_live_rows(
    function: Callable,
    sizes: tuple[int, int],
    trained: PyTree,
    frozen: PyTree,
    rows: tuple[Array, ...],
    count: Array,
) -> PyTree:
    """`function(trained, frozen, *rows)` on the first `count` rows, and zeros on the others.

    The rows go in chunks of the two `sizes`. The gradient runs `function` again, which repeats no
    large product if the function ends with its products. `frozen` gets no gradient.
    """

    def visit(chunk: Chunk, ys: PyTree) -> PyTree:
        return jax.tree.map(chunk.write, ys, function(trained, frozen, *map(chunk.read, rows)))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, trained, frozen, *rows))
    return fold_chunks(visit, zeros, count, len(rows[0]), sizes)


def _live_rows_forward(function: Callable, sizes: tuple[int, int], *arguments: PyTree) -> tuple:
    return on_live_rows(function, sizes, *arguments), arguments


def _live_rows_backward(
    function: Callable, sizes: tuple[int, int], saved: tuple, d_ys: PyTree
) -> tuple:
    trained, frozen, rows, count = saved

    def visit(chunk: Chunk, totals: tuple) -> tuple:
        _, pull_back = jax.vjp(
            lambda trained, rows: function(trained, frozen, *rows),
            trained,
            tuple(map(chunk.read, rows)),
        )
        d_trained, d_rows = pull_back(jax.tree.map(lambda d: chunk.keep(chunk.read(d)), d_ys))
        d_rows = jax.tree.map(chunk.write, totals[1], d_rows)
        return jax.tree.map(jnp.add, totals[0], d_trained), d_rows

    zeros = jax.tree.map(jnp.zeros_like, (trained, rows))
    d_trained, d_rows = fold_chunks(visit, zeros, count, len(rows[0]), sizes)
    return d_trained, None, d_rows, None


on_live_rows.defvjp(_live_rows_forward, _live_rows_backward)
