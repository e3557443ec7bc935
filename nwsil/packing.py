"""Work on live tokens only, although XLA needs static shapes.

Arrays keep their worst-case size. Live entries are moved to the front, and loops whose trip
count is decided on the device visit only those.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, invert


class Packing(NamedTuple):
    """A layout of `[rows, length]` tokens: step after step, longest row first, no gaps.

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
        order = jnp.argsort(-mask.sum(1), stable=True)
        live = mask.sum(0, dtype=jnp.int32)
        offset = jnp.cumsum(live) - live
        places = jnp.arange(mask.size)
        time = (places[:, None] >= offset).sum(1) - 1
        return cls(order, live, offset, order[(places - offset[time]) % len(order)], time)

    @property
    def size(self) -> Array:
        """How many tokens there are."""
        return self.live.sum()

    @property
    def mask(self) -> Array:
        """`[rows * length]`, true on the packed places that hold a token."""
        return jnp.arange(self.row.size) < self.size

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


def shrinking_widths(rows: int) -> list[tuple[int, int]]:
    """Batch widths for a loop that drops finished rows, each with the next smaller one.

    Every width compiles the loop's body again, so there are at most four.
    """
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
        blended = self.keep(values, self.read(array))
        return jax.lax.dynamic_update_slice_in_dim(array, blended, self.start, 0)


def transposed_product(left: Array, right: Array) -> Array:
    """`left.T @ right`. A CPU's fast kernel takes it only if the transpose is made first."""
    return jax.lax.optimization_barrier(left.T) @ right


def fold_chunks(
    body: Callable[[Chunk, PyTree], PyTree],
    total: PyTree,
    count: Array,
    capacity: int,
    sizes: tuple[int, int],
) -> PyTree:
    """Folds `body` over the first `count` of `capacity` places.

    Large chunks, which multiply faster, go first; small ones finish with little waste.
    """
    large, small = sizes

    def visit(first: Array, size: int, index: Array, total: PyTree) -> PyTree:
        begin = first + index * size
        start = jnp.minimum(begin, capacity - size)
        places = start + jnp.arange(size)
        return body(Chunk(start, size, (places >= begin) & (places < count)), total)

    done = jnp.zeros_like(count)
    if large > small and capacity >= 2 * large:
        chunks = (count + small - 1) // large
        total = jax.lax.fori_loop(0, chunks, partial(visit, done, large), total)
        done = chunks * large
    small = min(small, capacity)
    return jax.lax.fori_loop(0, -((done - count) // small), partial(visit, done, small), total)
