"""A replay buffer that keeps the best few sentences of each input."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import Sequences, as_floats, check_rows, check_shapes, padding_last, take_rows
from nwsil.meshes import on_any_mesh
from nwsil.packing import repeat


class ReplayBuffer(NamedTuple):
    """The best distinct sentences seen for each input, best first. Its methods are pure.

    Attributes:
      tokens: `[inputs, size, length]`.
      lengths: `[inputs, size]`, 0 in an empty slot.
      scores: `[inputs, size]`, `-inf` in an empty slot.

    >>> buffer = ReplayBuffer.empty(inputs=3, size=1, length=2)
    >>> tokens = jnp.array([[[5, 2], [6, 2]]])
    >>> buffer = buffer.add(jnp.array([1]), tokens, tokens > 0, jnp.array([[0.1, 0.9]]))
    >>> buffer.read(jnp.array(1))[0].tolist()
    [[6, 2]]
    """

    tokens: Array
    lengths: Array
    scores: Array

    @classmethod
    def empty(cls, *, inputs: int, size: int, length: int) -> "ReplayBuffer":
        return cls(
            jnp.zeros((inputs, size, length), jnp.int32),
            jnp.zeros((inputs, size), jnp.int32),
            jnp.full((inputs, size), -jnp.inf, jnp.float32),
        )

    @on_any_mesh
    def read(self, ids: Array) -> Sequences:
        """The `(tokens, mask)` stored for `ids`. An empty slot has an all-false mask.

        A negative id is padding, and has nothing. One past the last input is refused or, under
        `jit`, has nothing too.
        """
        exists = check_rows(ids, len(self.scores), "inputs of this buffer")[..., None, None]
        mask = exists & (jnp.arange(self.tokens.shape[-1]) < self.lengths[ids][..., None])
        return Sequences(jnp.where(exists, self.tokens[ids], 0), mask)

    @on_any_mesh
    def add(self, ids: Array, tokens: Array, mask: Array, scores: Array) -> "ReplayBuffer":
        """Offers sentences, as if one input after the other, and keeps each input's best.

        A sentence that is stored already takes its new score. So when scores go stale, as nested
        rewards do, offer the stored sentences again with the new ones. Ties go to the earlier.

        Args:
          ids: `[batch]` inputs, which may repeat. Negative ones are padding.
          tokens: `[batch, count, length]`.
          mask: like `tokens`. An all-false row is not offered.
          scores: `[batch, count]`. A sentence whose score is not finite is not offered.
        """
        check_shapes(
            buffer=(self.tokens, "inputs size length"),
            ids=(ids, "batch"),
            tokens=(tokens, "batch count length"),
            mask=(mask, "batch count length"),
            scores=(scores, "batch count"),
        )
        check_rows(ids, len(self.scores), "inputs of this buffer")
        return _compiled_add(self, ids, padding_last(tokens, mask), as_floats(scores))


def add_in_rounds(
    buffer: ReplayBuffer, ids: Array, sentences: Sequences, scores: Array, *, repeats: int | None
) -> ReplayBuffer:
    """`ReplayBuffer.add`, for a caller who may know that no id comes more than `repeats` times."""
    mask = sentences.mask & jnp.isfinite(scores)[..., None]
    offered = ReplayBuffer(
        jnp.where(mask, sentences.tokens, 0).astype(jnp.int32),
        mask.sum(-1, dtype=jnp.int32),
        scores.astype(jnp.float32),
    )
    # Within one round no input repeats, so a round is a single scatter.
    rounds = jnp.where(ids >= 0, jnp.tril(ids[:, None] == ids, -1).sum(1), -1)

    def add_round(number: Array, buffer: ReplayBuffer) -> ReplayBuffer:
        merged = jax.vmap(_merge)(take_rows(buffer, ids), offered)
        rows = jnp.where(rounds == number, ids, len(buffer.scores))
        return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), buffer, merged)

    return repeat(add_round, buffer, rounds.max() + 1, repeats)


_compiled_add = jax.jit(partial(add_in_rounds, repeats=None))


def _merge(stored: ReplayBuffer, offered: ReplayBuffer) -> ReplayBuffer:
    """The best of one input's stored and offered sentences."""
    tokens, lengths, scores = jax.tree.map(lambda *both: jnp.concatenate(both), stored, offered)
    same = (tokens[:, None] == tokens).all(-1) & (lengths[:, None] == lengths)
    latest = jnp.where(same, jnp.arange(len(scores)), 0).max(1)
    counts = (lengths > 0) & ~jnp.tril(same, -1).any(1)
    scores = jnp.where(counts, scores[latest], -jnp.inf)
    best = jnp.argsort(-scores, stable=True)[: len(stored.scores)]
    return take_rows(ReplayBuffer(tokens * counts[:, None], lengths * counts, scores), best)
