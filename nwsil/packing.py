"""The two layouts of a step, and the choice between them.

XLA needs static shapes, so arrays keep their worst-case size in both.

- `packed` moves live entries to the front, and visits only those, in loops whose trip count is
  decided on the device. That spares a CPU the padding, which is more than half of the work.
- `dense` leaves entries where they are, and works on all at once. A GPU waits for the host at
  every turn of a loop whose trip count it does not know, and has arithmetic to spare.

Models and losses are written once, with the tools here, and give the same results in both.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import meshes
from nwsil.arrays import PyTree, invert, true_first

_FEW_ROWS, _CACHED_CELLS = 32, 1_500_000

Layout = Literal["auto", "packed", "dense"]

use_layout = jax.make_user_context("auto")
"""`with use_layout("dense"):` holds for all that is traced inside. `jit` caches by it."""


def is_dense() -> bool:
    layout = use_layout.value
    return jax.default_backend() != "cpu" if layout == "auto" else layout == "dense"


class Packing(NamedTuple):
    """An order of `[rows, length]` tokens: step after step, longest row first, no gaps.

    In the dense layout `of` returns a `Grid`, which has the same members.

    Attributes:
      order: `[rows]` row numbers, longest first.
      live: `[length]` rows that reach each step.
      offset: `[length]` where each step starts.
      row: `[rows * length]` the row of each packed place.
      time: `[rows * length]` its step.
    """

    order: Array
    live: Array
    offset: Array
    row: Array
    time: Array

    @classmethod
    def of(cls, mask: Array) -> "Packing":
        mask = jnp.asarray(mask)
        if is_dense():
            return cast(Packing, Grid(mask))
        order = jnp.argsort(-mask.sum(1), stable=True)
        live = mask.sum(0, dtype=jnp.int32)
        offset = jnp.cumsum(live) - live
        places = jnp.arange(mask.size)
        time = (places[:, None] >= offset).sum(1) - 1
        return cls(order, live, offset, order[(places - offset[time]) % len(order)], time)

    @property
    def size(self) -> Array:
        """How many leading places there are to work on."""
        return self.live.sum()

    @property
    def mask(self) -> Array:
        """`[rows * length]`, true on the packed places that hold a token."""
        return jnp.arange(self.row.size) < self.size

    @property
    def lengths(self) -> Array:
        """`[rows]`, in their original order."""
        return (invert(self.order)[:, None] < self.live).sum(1)

    def pack(self, padded: Array) -> Array:
        """`[rows, length, ...]` to `[rows * length, ...]`. Places past `size` mean nothing."""
        return jnp.asarray(padded)[self.row, self.time]

    def unpack(self, packed: Array) -> Array:
        """The inverse of `pack`, with zeros on padding."""
        rank = invert(self.order)[:, None]
        places = jnp.where(rank < self.live, self.offset + rank, self.row.size)
        return packed.at[places].get(mode="fill", fill_value=0)

    def mirror(self) -> Array:
        """The permutation of packed places that reverses each row."""
        places = jnp.arange(self.row.size)
        rank = places - self.offset[self.time]
        length = (rank[:, None] < self.live).sum(1)
        return jnp.where(self.mask, self.offset[length - 1 - self.time] + rank, places)

    def stages(self) -> list[tuple[int, Array, Array]]:
        """Each batch width of a recurrent loop, with the range of steps that run at it."""
        return [
            (width, (self.live > width).sum(), (self.live > narrower).sum())
            for width, narrower in shrinking_widths(self.order.size)
        ]


class Grid(NamedTuple):
    """The dense layout's `Packing`: step after step, with every row in its place, padding too."""

    real: Array

    @property
    def order(self) -> Array:
        return jnp.arange(len(self.real))

    @property
    def live(self) -> Array:
        return jnp.full(self.real.shape[1], len(self.real))

    @property
    def offset(self) -> Array:
        return jnp.arange(self.real.shape[1]) * len(self.real)

    @property
    def row(self) -> Array:
        return jnp.arange(self.size) % len(self.real)

    @property
    def time(self) -> Array:
        return jnp.arange(self.size) // len(self.real)

    @property
    def size(self) -> int:
        return self.real.size

    @property
    def mask(self) -> Array:
        return self.pack(self.real)

    @property
    def lengths(self) -> Array:
        return self.real.sum(1)

    def pack(self, padded: Array) -> Array:
        return jax.lax.collapse(jnp.swapaxes(padded, 0, 1), 0, 2)

    def unpack(self, packed: Array) -> Array:
        padded = packed.reshape(-1, len(self.real), *packed.shape[1:]).swapaxes(0, 1)
        real = jnp.expand_dims(self.real, range(2, padded.ndim))
        return jnp.where(real, padded, jnp.zeros((), padded.dtype))

    def mirror(self) -> Array:
        time = jnp.where(self.mask, self.lengths[self.row] - 1 - self.time, self.time)
        return time * len(self.real) + self.row

    def stages(self) -> list[tuple[int, int, int]]:
        return [(len(self.real), 0, self.real.shape[1])]


def shrinking_widths(rows: int) -> list[tuple[int, int]]:
    """Batch widths for a loop that drops finished rows, each with the next smaller one.

    Every width compiles the loop's body again, so there are at most four.
    """
    if is_dense():
        return [(rows, 0)]
    smaller = {4 * -(-rows * tenths // 40) for tenths in (6, 3, 1)}
    widths = [rows, *sorted((width for width in smaller if 8 <= width < rows), reverse=True)]
    return list(zip(widths, [*widths[1:], 0], strict=True))


class Chunk(NamedTuple):
    """`size` consecutive places from `start`. Only those in `fresh` are to be used."""

    start: Array
    size: int
    fresh: Array

    def read(self, array: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(array, self.start, self.size)

    def keep(self, values: Array, otherwise: Array | float = 0) -> Array:
        return jnp.where(self.fresh.reshape(-1, *[1] * (values.ndim - 1)), values, otherwise)

    def write(self, array: Array, values: Array) -> Array:
        blended = self.keep(values.astype(array.dtype), self.read(array))
        return jax.lax.dynamic_update_slice_in_dim(array, blended, self.start, 0)


def multiply_rows(rows: Array, matrix: Array, *, transpose: bool = False) -> Array:
    """`rows @ matrix`, or with `transpose` `rows @ matrix.T`, for one step of a loop.

    A CPU's kernel repacks its right operand at every call. For few rows, or a matrix that outgrows
    the cache, it is up to three times as fast with the matrix on the left. The barrier keeps XLA
    from swapping the two back, and XLA moves any transposing of the matrix out of the loop.
    """
    if is_dense() or (len(rows) > _FEW_ROWS and matrix.size < _CACHED_CELLS):
        return jnp.einsum("ni,oi->no" if transpose else "ni,io->no", rows, matrix)
    left = matrix if transpose else transposed(matrix)
    return jax.lax.optimization_barrier(jnp.einsum("oi,ni->on", left, rows)).T


def transposed(matrix: Array) -> Array:
    """`matrix.T`, which on a CPU is really made: its fast kernel takes no transposed left side."""
    return matrix.T if is_dense() else jax.lax.optimization_barrier(matrix.T)


def repeat(
    body: Callable[[Array, PyTree], PyTree], total: PyTree, count: Array, most: int | None
) -> PyTree:
    """`count` turns of `body(turn, total)`, or if dense `most`. The spare ones must do nothing."""
    return meshes.fori_loop(0, most if most and is_dense() else count, body, total)


def fold_chunks(
    body: Callable[[Chunk, PyTree], PyTree],
    total: PyTree,
    count: Array,
    capacity: int,
    sizes: tuple[int, int],
    dense_blocks: int = 1,
) -> PyTree:
    """Folds `body` over the first `count` of `capacity` places.

    Large chunks, which multiply faster, go first; small ones finish with little waste. The
    dense layout takes all places instead, in `dense_blocks` equal chunks.
    """
    large, small = sizes

    def visit(first: Array, size: int, index: Array, total: PyTree) -> PyTree:
        begin = first + index * size
        start = jnp.minimum(begin, capacity - size)
        places = start + jnp.arange(size)
        return body(Chunk(start, size, (places >= begin) & (places < count)), total)

    done = jnp.zeros_like(count)
    if is_dense():
        block = partial(visit, done, size := -(-capacity // dense_blocks))
        turns = -(-capacity // size)
        return block(done, total) if turns == 1 else jax.lax.fori_loop(0, turns, block, total)
    if large > small and capacity >= large + small:
        chunks = (count + small - 1) // large
        total = jax.lax.fori_loop(0, chunks, partial(visit, done, large), total)
        done = chunks * large
    small = min(small, capacity)
    return jax.lax.fori_loop(0, -((done - count) // small), partial(visit, done, small), total)


def fold_by_size(
    sizes: Array,
    limits: Sequence[int],
    chunks: Sequence[int],
    solve: Callable[[int, PyTree, Array, Array], PyTree],
    results: PyTree,
) -> PyTree:
    """Passes `results` through `solve`, for every problem whose size is above 0.

    Args:
      sizes: `[problems]`.
      limits: rising. A problem is solved at the first that holds it, and each is compiled apart.
      chunks: for each limit, how many problems are solved together.
      solve: `(limit, results, problems, is_real) -> results`. A last chunk is not all real.
      results: a pytree.
    """

    def of_size(results: PyTree, above: int, limit: int, chunk: int) -> PyTree:
        chosen = (sizes > above) & (sizes <= limit)
        order = jnp.pad(true_first(chosen), (0, -chosen.size % chunk))
        solve_chunk = partial(solve, limit)

        def step(index: Array, results: PyTree) -> PyTree:
            places = index * chunk + jnp.arange(chunk)
            return solve_chunk(results, order[places], places < chosen.sum())

        return meshes.fori_loop(0, -(-chosen.sum() // chunk), step, results)

    for above, limit, chunk in zip([0, *limits], limits, chunks, strict=False):
        results = of_size(results, above, limit, chunk)
    return results
