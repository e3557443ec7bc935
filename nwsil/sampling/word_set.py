"""A set of token ids that can be counted and drawn from without touching the whole vocabulary."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import population_count

_BIT = np.uint32(1) << np.arange(32, dtype=np.uint32)


class WordSet(NamedTuple):
    """A bit for each id, in blocks of 32, and the number of members up to each block's end."""

    bits: Array
    ends: Array

    @classmethod
    def of(cls, support: Array) -> "WordSet":
        blocks = jnp.pad(jnp.asarray(support, bool), (0, -len(support) % 32)).reshape(-1, 32)
        bits = jnp.where(blocks, _BIT, 0).sum(1, dtype=jnp.uint32)
        return cls(bits, jnp.cumsum(_count(bits)))

    @property
    def size(self) -> Array:
        return self.ends[-1]

    def holds(self, tokens: Array) -> Array:
        bits = self.bits.at[tokens // 32].get(mode="fill", fill_value=0)
        return (bits >> (tokens % 32).astype(jnp.uint32)) & 1 == 1

    def draw(self, random_bits: Array, without: Array | None = None) -> Array:
        """A uniform member for each 32 random bits, other than the matching token of `without`."""
        skips = False if without is None else self.holds(without)
        choices = jnp.maximum(self.size - skips, 1).astype(jnp.uint32)
        rank = (random_bits % choices).astype(jnp.int32)
        if without is not None:
            rank += skips & (rank >= self._rank(without))
        block = jnp.searchsorted(self.ends, rank, side="right", method="scan_unrolled")
        return 32 * block + _nth_last_bit(self.bits[block], self.ends[block] - rank)

    def _rank(self, tokens: Array) -> Array:
        block, place = jnp.divmod(tokens, 32)
        return self.ends[block] - _count(self.bits[block] >> place.astype(jnp.uint32))


def random_bits(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Uniform numbers in [0, 1) and 32-bit integers, from one call of the generator."""
    first, second = jax.random.bits(key, (2, *shape), jnp.uint32)
    return (first >> 8).astype(jnp.float32) / 2**24, second


def _count(bits: Array) -> Array:
    return population_count(bits).astype(jnp.int32)


def _nth_last_bit(bits: Array, n: Array) -> Array:
    """The highest place with `n` set bits at or above it."""
    place = jnp.zeros_like(bits)
    for stride in (16, 8, 4, 2, 1):
        place = jnp.where(_count(bits >> (place + stride)) >= n, place + stride, place)
    return place.astype(jnp.int32)
