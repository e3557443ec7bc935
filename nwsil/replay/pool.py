"""A replay buffer that keeps the best sentences of all inputs in one pool."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import Sequences, as_floats, check_rows, check_shapes, fold_seeds, padding_last
from nwsil.meshes import on_any_mesh

_BLOCK = 32  # Slots.
# Where blocks are chosen at all, the filter errs on fewer than one slot for every 64 offers.
_FALSE_ALARMS = 16


class ReplayPool(NamedTuple):
    """The best distinct entries seen, in slots that fill from the front. Its methods are pure.

    An entry is a sentence, with the input that it answers if there is one.

    Attributes:
      tokens: `[size, length]`.
      lengths: `[size]`, 0 in an empty slot.
      inputs: `[size, input_size]` integers, such as a source sentence and a style.
      scores: `[size]`, `-inf` in an empty slot.
      digests: `[2, size]` hashes, so that a copy is found without reading every entry.

    >>> pool, tokens = ReplayPool.empty(size=2, length=2), jnp.array([[5, 2], [6, 2], [7, 2]])
    >>> pool = pool.add(tokens, tokens > 0, jnp.array([0.5, 0.1, 0.9]))
    >>> pool.read(pool.weakest(1))[0].tolist()
    [[5, 2]]
    """

    tokens: Array
    lengths: Array
    inputs: Array
    scores: Array
    digests: Array

    @classmethod
    def empty(cls, *, size: int, length: int, input_size: int = 1) -> "ReplayPool":
        return cls(
            jnp.zeros((size, length), jnp.int32),
            jnp.zeros(size, jnp.int32),
            jnp.zeros((size, input_size), jnp.int32),
            jnp.full(size, -jnp.inf, jnp.float32),
            jnp.zeros((2, size), jnp.uint32),
        )

    @property
    def filled(self) -> Array:
        """How many entries there are."""
        return (self.lengths > 0).sum()

    @on_any_mesh
    def read(self, slots: Array) -> Sequences:
        """The `(tokens, mask)` in `slots`. An empty slot has an all-false mask."""
        exists = check_rows(slots, len(self.scores), "slots of this pool")[..., None]
        mask = exists & (jnp.arange(self.tokens.shape[1]) < self.lengths[slots][..., None])
        return Sequences(jnp.where(exists, self.tokens[slots], 0), mask)

    @on_any_mesh
    def draw(self, key: Array, count: int) -> Array:
        """The slots of `count` entries, uniformly and with replacement; empty only if all are."""
        return jax.random.randint(key, (count,), 0, jnp.maximum(self.filled, 1))

    @on_any_mesh
    def weakest(self, count: int) -> Array:
        """The slots that `count` new entries would contest: empty ones first, then the worst."""
        slots = _slots_of_best_blocks(-self.scores, count)
        worst = -self.scores.at[slots].get(mode="fill", fill_value=jnp.inf)
        return slots[jax.lax.top_k(worst, min(count, len(self.scores)))[1]]

    @on_any_mesh
    def rescore(self, slots: Array, scores: Array) -> "ReplayPool":
        """Renews stale scores. A slot named twice takes the higher; an empty one stays empty."""
        check_shapes(slots=(slots, "count"), scores=(scores, "count"))
        slots = jnp.where((self.lengths[slots] > 0) & jnp.isfinite(scores), slots, len(self.scores))
        cleared = self.scores.at[slots].set(-jnp.inf, mode="drop")
        return self._replace(scores=cleared.at[slots].max(scores, mode="drop"))

    @on_any_mesh
    def add(
        self,
        tokens: Array,
        mask: Array,
        scores: Array,
        *,
        inputs: Array | None = None,
        rivals: Array | None = None,
    ) -> "ReplayPool":
        """Offers entries, and keeps the best. Ties go to the stored entry, then to the earlier.

        An entry that is stored already, or offered twice, takes its highest new score.

        Args:
          tokens: `[count, length]`.
          mask: like `tokens`. An all-false row is not offered.
          scores: `[count]`. An entry whose score is not finite is not offered.
          inputs: `[count, input_size]`.
          rivals: the only slots that may be replaced, by default `weakest(count)`. Where scores go
            stale, take those slots first, `rescore` them, and pass them here.
        """
        size, count = len(self.scores), len(scores)
        if rivals is not None:
            check_shapes(rivals=(rivals, "slots"))
            check_rows(rivals, size, "slots of this pool")
        inputs = jnp.zeros((count, self.inputs.shape[1]), jnp.int32) if inputs is None else inputs
        check_shapes(
            pool=(self.tokens, "size length"),
            pool_inputs=(self.inputs, "size input_size"),
            tokens=(tokens, "count length"),
            mask=(mask, "count length"),
            scores=(scores, "count"),
            inputs=(inputs, "count input_size"),
        )
        (tokens, mask), scores = padding_last(tokens, mask), as_floats(scores)
        tokens, lengths = jnp.where(mask, tokens, 0).astype(jnp.int32), mask.sum(1, dtype=jnp.int32)
        scores = jnp.where((lengths > 0) & jnp.isfinite(scores), scores, -jnp.inf)
        rows = jnp.column_stack([tokens, lengths, inputs])
        digests = _digests(rows)

        home = self._homes(digests)
        at_home = jnp.column_stack([self.tokens[home], self.lengths[home], self.inputs[home]])
        stored = (at_home == rows).all(1)
        pool = self.rescore(home, jnp.where(stored, scores, -jnp.inf))

        same = (rows[:, None] == rows).all(-1)
        fresh = ~stored & ~jnp.tril(same, -1).any(1)
        scores = jnp.where(fresh, jnp.where(same, scores, -jnp.inf).max(1), -jnp.inf)
        # The best offer meets the worst rival, the second the second, and so on.
        rivals = pool.weakest(count) if rivals is None else jnp.sort(rivals)
        rivals = rivals[jnp.argsort(pool.scores[rivals], stable=True)[:count]]
        best = jnp.argsort(-scores, stable=True)[: len(rivals)]
        slots = jnp.where(scores[best] > pool.scores[rivals], rivals, size)

        def written(old: Array, new: Array) -> Array:
            return old.at[slots].set(jnp.asarray(new)[best], mode="drop")

        return ReplayPool(
            written(pool.tokens, tokens),
            written(pool.lengths, lengths),
            written(pool.inputs, inputs),
            written(pool.scores, scores),
            pool.digests.at[:, slots].set(digests[:, best], mode="drop"),
        )

    def _homes(self, digests: Array) -> Array:
        """The slot that has each of these digests, or else any.

        A Bloom filter of them names a few blocks, so that only those are compared with each.
        """
        cells = 1 << len(self.scores).bit_length()
        offered = jnp.zeros((2, cells), bool).at[jnp.arange(2)[:, None], digests % cells].set(True)
        suspect = offered[0, self.digests[0] % cells] & offered[1, self.digests[1] % cells]
        slots = _slots_of_best_blocks(
            suspect.astype(jnp.float32), 2 * digests.shape[1] + _FALSE_ALARMS
        )
        slots = jnp.minimum(slots, len(self.scores) - 1)
        first, second = (digests[n, :, None] == self.digests[n, slots] for n in range(2))
        return jnp.where(first & second, slots, 0).max(1)


def _slots_of_best_blocks(values: Array, count: int) -> Array:
    """In order, the slots of the `count` blocks with the largest values; some may lie past all."""
    if len(values) <= count * _BLOCK:
        return jnp.arange(len(values))
    padded = jnp.pad(values, (0, -len(values) % _BLOCK), constant_values=-jnp.inf)
    blocks = jnp.sort(jax.lax.top_k(padded.reshape(-1, _BLOCK).max(1), count)[1])
    return (blocks[:, None] * _BLOCK + jnp.arange(_BLOCK)).ravel()


def _digests(rows: Array) -> Array:
    """Two independent 32-bit hashes of each row."""
    salts = np.random.RandomState(0).randint(2**32, size=(2, 1, rows.shape[1]), dtype=np.uint32)
    return fold_seeds(jnp.asarray(salts), rows.astype(jnp.uint32)).sum(-1, dtype=jnp.uint32)
