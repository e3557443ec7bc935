"""Wasserstein rewards for many pairs of sentences given as token ids.

The work follows the real words, not the padded shape: repeated words and repeated sentences are
merged, absent sentences are skipped, and the rest are solved in chunks of similar size.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.arrays import Sequences, check_shapes, first_copies, take_rows, true_first
from nwsil.rewards.wasserstein import WORD_SOLVER, matched_cosine, word_masses
from nwsil.transport.problem import Solver

_CHUNK = 64
_SMALL_SIZES = (12, 20)  # Distinct words. Each size is one more copy of the solver to compile.


class Lexicon(NamedTuple):
    """What transport knows of each token id.

    Attributes:
      vectors: `[vocabulary, dim]` unit rows. A word with a zero row matches only itself.
      mass: `[vocabulary]` relative masses: ones, or IDF.
    """

    vectors: Array
    mass: Array

    @classmethod
    def of(cls, vectors: ArrayLike, idf: Array | None = None) -> "Lexicon":
        """Uniform masses without `idf`. Ids past its end weigh as much as its rarest word."""
        table = jnp.asarray(vectors)
        if idf is None:
            return cls(table, jnp.ones(len(table)))
        return cls(table, jnp.pad(idf, (0, len(table) - len(idf)), "maximum"))


class _Bag(NamedTuple):
    """A sentence's distinct words, at the front, with their masses."""

    words: Array
    mass: Array
    size: Array


def pairwise_rewards(
    lexicon: Lexicon, xs: Sequences, ys: Sequences, *, solver: Solver = WORD_SOLVER
) -> tuple[Array, Array]:
    """The Wasserstein reward of every pair of sentences within each group.

    Args:
      lexicon: vectors and masses.
      xs: `[groups, count, n]`, masked to words: no end mark.
      ys: `[groups, other, m]`.
      solver: the transport solver.

    Returns:
      Rewards and marginal errors, each `[groups, count, other]`.
    """
    check_shapes(xs=(xs.tokens, "groups count n"), ys=(ys.tokens, "groups other m"))
    bag = jax.vmap(jax.vmap(partial(_bag, lexicon.mass)))
    x, y = bag(xs), bag(ys)
    original = jax.vmap(first_copies)(xs)
    wanted = (xs.present & (original == jnp.arange(original.shape[1])))[..., None]
    sizes = jnp.maximum(x.size[..., None], y.size[:, None]) * (wanted & ys.present[:, None])
    longest = max(xs.tokens.shape[-1], ys.tokens.shape[-1])
    limits = [size for size in _SMALL_SIZES if size < longest] + [longest]

    def solve_size(results: Array, above: int, limit: int) -> Array:
        chosen = ((sizes > above) & (sizes <= limit)).ravel()
        chunk = _CHUNK if above == 0 else _CHUNK // 4  # Long sentences are few.
        order = jnp.pad(true_first(chosen), (0, -chosen.size % chunk))

        def solve_chunk(index: Array, results: Array) -> Array:
            places = index * chunk + jnp.arange(chunk)
            group, i, j = jnp.unravel_index(order[places], sizes.shape)
            solved = jax.vmap(partial(_solve_pair, lexicon.vectors, limit, solver))(
                take_rows(x, (group, i)), take_rows(y, (group, j))
            )
            group = jnp.where(places < chosen.sum(), group, sizes.shape[0])
            return results.at[group, i, j].set(solved, mode="drop")

        return jax.lax.fori_loop(0, -(-chosen.sum() // chunk), solve_chunk, results)

    results = jnp.zeros((*sizes.shape, 2))
    for above, limit in zip([0, *limits], limits, strict=False):
        results = solve_size(results, above, limit)
    results = jax.vmap(take_rows)(results, original)
    return results[..., 0], results[..., 1]


def _bag(relative_mass: Array, sentence: Sequences) -> _Bag:
    tokens, mask = sentence
    same = (tokens[:, None] == tokens) & mask
    first = mask & ~jnp.tril(same, -1).any(1)
    mass = (same * word_masses(mask, relative_mass[tokens])).sum(1) * first
    order = true_first(first)
    return _Bag(tokens[order], mass[order], first.sum())


def _solve_pair(vectors: Array, limit: int, solver: Solver, x: _Bag, y: _Bag) -> Array:
    left, right = x.words[:limit], y.words[:limit]
    cosine = jnp.matmul(vectors[left], vectors[right].T, precision="highest")
    cosine = jnp.where(left[:, None] == right, 1, cosine)
    return jnp.stack(matched_cosine(cosine, x.mass[:limit], y.mass[:limit], solver))
