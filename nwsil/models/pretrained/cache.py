"""A decoder's keys and values: written once, never reordered, and read only as far as they go."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import InPlace, PyTree
from nwsil.models.layers import activation_type
from nwsil.packing import is_dense

_FIRST_SEGMENT = 128  # Tokens.


class Cache(NamedTuple):
    """A decoder's state. The prompts are not in it, so no decoder copies or reorders them.

    A layer's keys are a list of segments, as are its values. On a CPU each is as long as all
    before it, and is skipped until a token reaches it. Each but the last ends in a spare place,
    which takes the writes of later tokens.

    A beam search would copy the whole cache for each token. So an input's beams share one row of
    it, with a column for each beam at each place, and only their `ancestry` is reordered.

    Attributes:
      source: `[rows]`, the input that each row writes for.
      time: `[rows]`, the number of tokens read. All rows have the same.
      memory: each layer's keys and values. A segment is `[rows / beams, heads, columns, dim]`.
      ancestry: `[rows, length]`, the column that has each of a beam's tokens; or None.
    """

    source: Array
    time: Array
    memory: PyTree
    ancestry: Array | None = None

    @classmethod
    def empty(
        cls, source: Array, layers: int, heads: int, dim: int, length: int, beams: int
    ) -> "Cache":
        """A search for so many `beams` will repeat each row of `source`."""
        doublings = (_FIRST_SEGMENT << n for n in itertools.count())
        edges = [] if is_dense() else itertools.takewhile(lambda edge: edge < length, doublings)
        segments = [
            jnp.zeros((len(source), heads, places * beams, dim), activation_type())
            for start, end in itertools.pairwise([0, *edges, length])
            for places in [end - start + (end < length)]
        ]
        memory, time = [(segments, segments)] * layers, jnp.zeros_like(source)
        if beams == 1:
            return cls(source, time, memory)
        return cls(source, time, InPlace(memory), jnp.zeros((len(source), length), jnp.int32))

    @property
    def layers(self) -> list[tuple[list[Array], list[Array]]]:
        return self.memory if self.ancestry is None else self.memory.content

    @property
    def beams(self) -> int:
        return len(self.source) // len(self.layers[0][0][0])

    @property
    def edges(self) -> list[int]:
        """Where each segment starts, and the last one ends."""
        *sizes, last = (segment.shape[2] // self.beams for segment in self.layers[0][0])
        return [0, *itertools.accumulate([*(size - 1 for size in sizes), last])]

    def claimed(self) -> "Cache":
        """With each beam's own column as that of the coming token."""
        if self.ancestry is None:
            return self
        columns = jnp.arange(len(self.source)) % self.beams
        return self._replace(ancestry=self.ancestry.at[:, self.time[0]].set(columns))

    def advanced(self, layers: PyTree) -> "Cache":
        memory = layers if self.ancestry is None else InPlace(layers)
        return self._replace(time=self.time + 1, memory=memory)

    def written(self, segments: list[Array], new: Array) -> list[Array]:
        """With this step's `[rows, heads, 1, dim]`."""
        new, time = by_group(new, self.beams), self.time[0]
        return [
            jax.lax.dynamic_update_slice_in_dim(
                segment, new, jnp.clip(time - start, 0, end - start) * self.beams, 2
            )
            for segment, start, end in zip(segments, self.edges, self.edges[1:], strict=False)
        ]

    def columns(self) -> tuple[np.ndarray, Array]:
        """The place of each column of all segments, and `[rows or 1, columns]` which a row sees."""
        ranges = [np.arange(start, end + 1) for start, end in itertools.pairwise(self.edges)]
        is_real = np.concatenate([own < own[-1] for own in ranges])[:-1].repeat(self.beams)
        places = np.concatenate(ranges)[:-1].repeat(self.beams)
        seen = (is_real & (places <= self.time[0]))[None]
        if self.ancestry is not None:
            seen &= self.ancestry[:, places] == np.arange(len(places)) % self.beams
        return places, seen


def by_group(x: Array, size: int) -> Array:
    """`[rows, heads, n, dim]` to `[rows / size, heads, size * n, dim]`."""
    return jax.lax.collapse(x.reshape(-1, size, *x.shape[1:]).swapaxes(1, 2), 2, 4)


def by_row(x: Array, size: int) -> Array:
    """The inverse of `by_group`."""
    return jax.lax.collapse(x.reshape(*x.shape[:2], size, -1, x.shape[3]).swapaxes(1, 2), 0, 2)
