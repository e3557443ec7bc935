"""A recurrent loop over packed tokens, for any cell.

`lax.scan` would run every row to the maximum length, and add a full-size weight gradient at every
step. This loop narrows as rows finish and stops with the last. It records the cell's matrix
products, so that the backward pass repeats none of them and finds each weight gradient with one
large product at the end.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, take_rows
from nwsil.packing import Chunk, Packing, fold_chunks, shrinking_widths, transposed_product

Project = Callable[[str, Array], Array]
Cell = Callable[[Project, PyTree, PyTree, Array], tuple[PyTree, Array]]
"""`cell(project, context, carry, x) -> (carry, y)`, on rows of floats.

`project(name, x)` is `x @ kernels[name]`; call it once for each name. `context` is constant over
time. The cell closes over no array.
"""

_CHUNK_SIZES = (512, 128)


class _Record(NamedTuple):
    """What one step leaves for the backward pass."""

    carry: PyTree
    operands: dict[str, Array]
    products: dict[str, Array]
    y: Array


def apply_cell(
    cell: Cell, kernels: dict[str, Array], context: PyTree, carry: PyTree, x: Array
) -> tuple[PyTree, Array]:
    """One step, for decoding."""
    return cell(lambda name, operand: operand @ kernels[name], context, carry, x)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(
    cell: Cell,
    kernels: dict[str, Array],
    context: PyTree,
    carry: PyTree,
    xs: Array,
    packing: Packing,
) -> Array:
    """The packed outputs of `cell` over the packed `xs`.

    The rows of `context` and `carry` must be in `packing.order`.
    """
    return _forward(cell, kernels, context, carry, xs, packing)[0]


def _forward(
    cell: Cell,
    kernels: dict[str, Array],
    context: PyTree,
    carry: PyTree,
    xs: Array,
    packing: Packing,
) -> tuple[Array, tuple]:
    def recorded(context: PyTree, carry: PyTree, x: Array) -> tuple[PyTree, _Record]:
        operands, products = {}, {}

        def project(name: str, operand: Array) -> Array:
            operands[name], products[name] = operand, operand @ kernels[name]
            return products[name]

        following, y = cell(project, context, carry, x)
        return following, _Record(carry, operands, products, y)

    def advance(width: int, context: PyTree, time: Array, loop: tuple) -> tuple:
        carry, tape = loop
        chunk = _step_chunk(packing, time, width)
        carry, record = recorded(context, carry, chunk.read(xs))
        # Finished rows spill into the places of the next step, which overwrites them.
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=chunk.start, axis=0)
        return carry, jax.tree.map(write, tape, record)

    shapes = jax.eval_shape(recorded, context, carry, xs[: packing.order.size])[1]
    tape = jax.tree.map(lambda leaf: jnp.zeros((len(xs), *leaf.shape[1:]), leaf.dtype), shapes)
    for width, first, last in _stages(packing):
        body = partial(advance, width, take_rows(context, slice(width)))
        carry, tape = jax.lax.fori_loop(first, last, body, (take_rows(carry, slice(width)), tape))
    return tape.y, (kernels, context, xs, packing, tape)


def _backward(cell: Cell, saved: tuple, d_ys: Array) -> tuple:
    kernels, context, xs, packing, tape = saved

    def replayed(context: PyTree, carry: PyTree, x: Array, products: dict[str, Array]) -> tuple:
        def project(name: str, operand: Array) -> Array:
            return _known_product(operand, kernels[name], products[name])

        return cell(project, context, carry, x)

    def retreat(width: int, context: PyTree, last: Array, back: Array, loop: tuple) -> tuple:
        # Each product is read once, so its gradient takes its place on the tape.
        (d_context, d_carry), d_xs, products = loop
        chunk = _step_chunk(packing, last - 1 - back, width)
        carry, x, known = jax.tree.map(chunk.read, (tape.carry, xs, products))
        _, pull_back = jax.vjp(replayed, context, carry, x, known)
        d_step, d_carry, *d_packed = pull_back((d_carry, chunk.keep(chunk.read(d_ys))))
        d_xs, products = jax.tree.map(chunk.write, [d_xs, products], d_packed)
        return (jax.tree.map(jnp.add, d_context, d_step), d_carry), d_xs, products

    def widen(width: int, leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, width - len(leaf))] + [(0, 0)] * (leaf.ndim - 1))

    d_rows, d_xs, d_products = (
        take_rows((context, tape.carry), slice(0)),
        jnp.zeros_like(xs),
        tape.products,
    )
    for width, first, last in reversed(_stages(packing)):
        body = partial(retreat, width, take_rows(context, slice(width)), last)
        d_rows = jax.tree.map(partial(widen, width), d_rows)
        d_rows, d_xs, d_products = jax.lax.fori_loop(
            0, last - first, body, (d_rows, d_xs, d_products)
        )

    def accumulate(chunk: Chunk, totals: dict[str, Array]) -> dict[str, Array]:
        return {
            name: total
            + transposed_product(
                chunk.keep(chunk.read(tape.operands[name])), chunk.read(d_products[name])
            )
            for name, total in totals.items()
        }

    zeros = jax.tree.map(jnp.zeros_like, kernels)
    return fold_chunks(accumulate, zeros, packing.size, len(xs), _CHUNK_SIZES), *d_rows, d_xs, None


recur.defvjp(_forward, _backward)


def _stages(packing: Packing) -> list[tuple[int, Array, Array]]:
    """Each batch width, with the range of steps that run at it."""
    return [
        (width, (packing.live > width).sum(), (packing.live > narrower).sum())
        for width, narrower in shrinking_widths(packing.order.size)
    ]


def _step_chunk(packing: Packing, time: Array, width: int) -> Chunk:
    return Chunk(packing.offset[time], width, jnp.arange(width) < packing.live[time])


@jax.custom_vjp
def _known_product(operand: Array, kernel: Array, product: Array) -> Array:
    return product


_known_product.defvjp(
    lambda operand, kernel, product: (product, kernel),
    lambda kernel, d_product: (jnp.einsum("no,io->ni", d_product, kernel), None, d_product),
)
