"""The layers that models share. They work on the tokens of a `Packing`, in either layout."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, fold_seeds, take_rows
from nwsil.models.live_rows import on_live_rows, product
from nwsil.packing import Chunk, Packing, fold_chunks, is_dense, multiply_rows, transposed

_LINEAR_CHUNKS = (128, 128)  # One size, because a deep model compiles this loop many times.
_GRADIENT_CHUNKS = (512, 128)
BFLOAT16_PRODUCTS = "BF16_BF16_F32"  # JAX's name for bfloat16 operands that add up in float32.

Project = Callable[[str, Array], Array]
Cell = Callable[[Project, PyTree, PyTree, Array], tuple[PyTree, Array]]
"""`cell(project, context, carry, x) -> (carry, y)`, on rows of floats.

`project(name, x)` is `x @ kernels[name]`; call it once for each name. `context` is constant over
time. The cell closes over no array.
"""


def activation_type() -> jnp.dtype:
    """Of the operands and results of a model's products, which are most of what it keeps.

    Parameters, recurrent states, normalisation and every softmax are float32 regardless.
    """
    asked = jax.config.jax_default_matmul_precision == BFLOAT16_PRODUCTS  # type: ignore[attr-defined]
    return jnp.dtype(jnp.bfloat16 if asked and is_dense() else jnp.float32)


def multiply(x: Array, kernel: Array) -> Array:
    """A cell's product outside `recur`, rounded as it is inside."""
    operands = (one.astype(activation_type()) for one in (x, kernel))
    return multiply_rows(*operands).astype(x.dtype)


def lstm(gates: Array, memory: Array) -> tuple[Array, Array]:
    """The new `(output, memory)` of an LSTM from its `[rows, 4 * size]` gate inputs."""
    write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
    memory = jax.nn.sigmoid(forget + 1) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jax.nn.sigmoid(read) * jnp.tanh(memory), memory


def embed(table: Array, tokens: Array) -> Array:
    """The vectors of ids, or of soft-argmax's `[..., vocabulary]` mixtures of words."""
    soft = jnp.issubdtype(tokens.dtype, jnp.floating)
    return tokens @ table if soft else jnp.asarray(table)[tokens]


def dropout(x: Array, rate: float, seeds: Array | None, site: int) -> Array:
    """Dropout whose mask follows from each row's seed; off if `seeds` is None.

    A row's mask is thus the same wherever packing or sharding puts the row, and costs a few
    integer operations. `site` tells the uses within one model apart.
    """
    if seeds is None or rate == 0:
        return x
    units = jnp.arange(x.size // len(x)).reshape(x.shape[1:])
    bits = fold_seeds(fold_seeds(seeds, site).reshape(-1, *[1] * units.ndim), units)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x / (1 - rate), 0)


class Linear(nn.Module):
    """`x @ kernel + bias`. Given `count`, only that many leading rows of `x` are multiplied."""

    features: int

    @nn.compact
    def __call__(self, x: Array, count: Array | None = None) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, self.features)
        x, kernel = x.astype(activation_type()), kernel.astype(activation_type())
        if count is None or is_dense():
            y = x @ kernel
        else:
            y = on_live_rows(_times_kernel, _LINEAR_CHUNKS, kernel, None, (x,), count)
        return (y + bias).astype(y.dtype)


def _times_kernel(kernel: Array, frozen: None, x: Array) -> Array:
    return product(x, kernel)


class _Record(NamedTuple):
    """What one step leaves for the backward pass."""

    carry: PyTree
    operands: dict[str, Array]
    products: dict[str, Array]
    y: Array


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

    Differentiating a plain loop would add a full-size weight gradient at every step. This one
    records the cell's matrix products, so that the backward pass repeats none of them and finds
    each weight gradient with one large product at the end. In the packed layout it also narrows
    as rows finish, and stops with the last.

    The rows of `context` and `carry` must be in `packing.order`.
    """
    return _recur_forward(cell, kernels, context, carry, xs, packing)[0]


def _recur_forward(
    cell: Cell,
    kernels: dict[str, Array],
    context: PyTree,
    carry: PyTree,
    xs: Array,
    packing: Packing,
) -> tuple[Array, tuple]:
    kernels = jax.tree.map(lambda kernel: kernel.astype(activation_type()), kernels)

    def recorded(context: PyTree, carry: PyTree, x: Array) -> tuple[PyTree, _Record]:
        operands, products = {}, {}

        def project(name: str, operand: Array) -> Array:
            operands[name] = operand.astype(kernels[name].dtype)
            products[name] = multiply_rows(operands[name], kernels[name])
            return products[name].astype(operand.dtype)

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
    for width, first, last in packing.stages():
        body = partial(advance, width, take_rows(context, slice(width)))
        carry, tape = jax.lax.fori_loop(first, last, body, (take_rows(carry, slice(width)), tape))
    return tape.y, (kernels, context, xs, packing, tape)


def _recur_backward(cell: Cell, saved: tuple, d_ys: Array) -> tuple:
    kernels, context, xs, packing, tape = saved

    def replayed(context: PyTree, carry: PyTree, x: Array, products: dict[str, Array]) -> tuple:
        def project(name: str, operand: Array) -> Array:
            kernel = kernels[name]
            known = _known_product(operand.astype(kernel.dtype), kernel, products[name])
            return known.astype(operand.dtype)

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

    # The context's gradient adds up over all steps, which takes float32.
    d_rows = jax.tree.map(lambda x: jnp.zeros((0, *x.shape[1:])), (context, tape.carry))
    d_xs, d_products = jnp.zeros_like(xs), tape.products
    for width, first, last in reversed(packing.stages()):
        body = partial(retreat, width, take_rows(context, slice(width)), last)
        loop = jax.tree.map(partial(widen, width), d_rows), d_xs, d_products
        d_rows, d_xs, d_products = jax.lax.fori_loop(0, last - first, body, loop)

    def accumulate(chunk: Chunk, totals: dict[str, Array]) -> dict[str, Array]:
        def add(total: Array, operands: Array, d_product: Array) -> Array:
            both = transposed(chunk.keep(chunk.read(operands))), chunk.read(d_product)
            return total + jnp.matmul(*both, preferred_element_type=total.dtype)

        return jax.tree.map(add, totals, tape.operands, d_products)

    zeros = jax.tree.map(lambda kernel: jnp.zeros(kernel.shape), kernels)
    d_kernels = fold_chunks(accumulate, zeros, packing.size, len(xs), _GRADIENT_CHUNKS)
    d_context = jax.tree.map(lambda d, leaf: d.astype(leaf.dtype), d_rows[0], context)
    return d_kernels, d_context, d_rows[1], d_xs, None


recur.defvjp(_recur_forward, _recur_backward)


def _step_chunk(packing: Packing, time: Array, width: int) -> Chunk:
    return Chunk(packing.offset[time], width, jnp.arange(width) < packing.live[time])


@jax.custom_vjp
def _known_product(operand: Array, kernel: Array, known: Array) -> Array:
    return known


_known_product.defvjp(
    lambda operand, kernel, known: (known, kernel),
    lambda kernel, d_product: (multiply_rows(d_product, kernel, transpose=True), None, d_product),
)
