"""Wasserstein rewards between sentences, and between sets of them (Zhang et al., 2020).

The public functions take the word vectors of one example. `pairwise_rewards` is their batched
twin on token ids, which the trainer uses.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.arrays import (
    Sequences,
    as_mask,
    check_shapes,
    divide,
    first_copies,
    map_sentences,
    take_rows,
    true_first,
)
from nwsil.meshes import on_any_mesh
from nwsil.packing import fold_by_size, is_dense
from nwsil.rewards.matching import normalised_masses, word_cosines
from nwsil.transport.solvers import Solver, stacked_ipot

# With a smaller beta the mean error falls a little, but rare pairs are off by more than 0.03.
WORD_SOLVER: Solver = partial(stacked_ipot, beta=0.6, iterations=50)
# Inner distances differ by hundredths, so the step must follow their spread: no fixed beta.
SET_SOLVER: Solver = partial(stacked_ipot, iterations=200)
_CHUNK = 64  # Pairs. XLA vectorises badly below 32.
_LONG_CHUNK = 8  # Pairs of long text, which are few and fill the cache.
_CACHED_COMPARISONS = 1 << 18
# Distinct words, in captions and in longer text. Each size is one more solver to compile.
_CAPTION_SIZES, _LONGER_SIZES = (12, 20), (20, 32, 48)
_LONGEST_CAPTION = 56
_LARGEST_TABLE = 1 << 25  # Cosines.


@on_any_mesh
def wasserstein_reward(
    x: Array,
    y: Array,
    x_mask: Array,
    y_mask: Array,
    *,
    x_mass: Array | None = None,
    y_mass: Array | None = None,
    solver: Solver = WORD_SOLVER,
) -> Array:
    """`1 - W(x, y)`: the mean cosine of the words, under their best soft matching.

    An empty sentence gets 0. A zero vector has cosine 0 with everything.

    Args:
      x: `[n, dim]` word vectors, with no BOS or EOS.
      y: `[m, dim]`.
      x_mask: `[n]`, true on real words.
      y_mask: `[m]`.
      x_mass: `[n]` relative masses, such as IDF. Uniform by default, as in the paper.
      y_mass: `[m]`.
      solver: `ipot` or `sinkhorn`, with any settings bound by `functools.partial`.

    >>> words, mask = jnp.eye(3), jnp.array([True, True])
    >>> round(float(wasserstein_reward(words[:2], words[1:], mask, mask)), 3)
    0.5
    """
    check_shapes(x=(x, "n dim"), y=(y, "m dim"), x_mask=(x_mask, "n"), y_mask=(y_mask, "m"))
    cosine = word_cosines(unit_vectors(x, x_mask), unit_vectors(y, y_mask), False)
    a, b = word_masses(x_mask, x_mass), word_masses(y_mask, y_mass)
    return matched_cosine(cosine, a, b, solver)[0]


@on_any_mesh
def nested_wasserstein_reward(
    xs: Array,
    ys: Array,
    xs_mask: Array,
    ys_mask: Array,
    *,
    xs_mass: Array | None = None,
    ys_mass: Array | None = None,
    solver: Solver = WORD_SOLVER,
    set_solver: Solver = SET_SOLVER,
) -> Array:
    """The reward `K sum_j T_ij r(x_i, y_j)` of each of `K` sentences against a set.

    `T` is the optimal plan between the two sets at the cost `1 - r`, with `r` the Wasserstein
    reward. The mean reward is 1 minus the nested distance. A reward depends on the other
    sentences in `xs`, so compare only rewards from one call. A sentence with no words is
    padding: it takes no mass and gets 0.

    Args:
      xs: `[count, n, dim]` word vectors.
      ys: `[other, m, dim]`.
      xs_mask: `[count, n]`, true on real words.
      ys_mask: `[other, m]`.
      xs_mass: `[count, n]` relative masses. Uniform by default.
      ys_mass: `[other, m]`.
      solver: matches words.
      set_solver: matches sentences.

    Returns:
      `[count]` rewards.

    >>> xs, mask = jnp.eye(2)[:, None], jnp.ones((2, 1), bool)
    >>> nested_wasserstein_reward(xs, xs[::-1], mask, mask).round(3).tolist()
    [1.0, 1.0]
    """
    check_shapes(
        xs=(xs, "count n dim"),
        ys=(ys, "other m dim"),
        xs_mask=(xs_mask, "count n"),
        ys_mask=(ys_mask, "other m"),
    )
    cosine = word_cosines(unit_vectors(xs, xs_mask)[:, None], unit_vectors(ys, ys_mask), False)
    pair = partial(matched_cosine, solver=solver)
    rewards, _ = jax.vmap(jax.vmap(pair, (0, None, 0)), (0, 0, None))(
        cosine, word_masses(xs_mask, xs_mass), word_masses(ys_mask, ys_mass)
    )
    shares, _ = match_sets(rewards, jnp.any(xs_mask, -1), jnp.any(ys_mask, -1), solver=set_solver)
    return (shares * rewards).sum(1)


def matched_cosine(cosine: Array, a: Array, b: Array, solver: Solver) -> tuple[Array, Array]:
    """The reward `<plan, cosine>` and the plan's marginal error; both 0 for an empty side."""
    solved = solver(1 - cosine, a, b)
    mass = solved.plan.sum()
    return mass - solved.cost, jnp.where(mass > 0, solved.marginal_error, 0)


def word_masses(mask: Array, relative: Array | None) -> Array:
    """Masses that sum to 1 over the last axis. Words that all weigh 0 share it equally."""
    mask = as_mask(mask)
    if relative is not None and jnp.shape(relative) != mask.shape:
        raise ValueError(f"Masses must have the shape of their mask, {list(mask.shape)}.")
    return normalised_masses(mask, jnp.ones(mask.shape) if relative is None else relative)


def unit_vectors(vectors: Array, mask: Array) -> Array:
    """Zeros where `mask` is false, or a vector has no length."""
    vectors = jnp.where(jnp.expand_dims(mask, -1), vectors, 0)
    vectors = vectors.astype(jnp.promote_types(vectors.dtype, jnp.float32))
    squared = (vectors**2).sum(-1, keepdims=True)
    return jnp.where(squared > 0, vectors * jax.lax.rsqrt(jnp.where(squared > 0, squared, 1)), 0)


def match_sets(
    similarity: Array, x_present: Array, y_present: Array, *, solver: Solver = SET_SOLVER
) -> tuple[Array, Array]:
    """Matches two sets, each of uniform mass, at the cost `1 - similarity`.

    Args:
      similarity: `[count, other]`.
      x_present: `[count]`, false on empty slots.
      y_present: `[other]`.
      solver: the transport solver.

    Returns:
      The plan times `count`, so that row `i` weights the matches of member `i` and sums to 1
      (to 0 for an empty slot), and the plan's marginal error.
    """
    check_shapes(
        similarity=(similarity, "n m"), x_present=(x_present, "n"), y_present=(y_present, "m")
    )
    solved = solver(
        1 - similarity, divide(x_present, x_present.sum()), divide(y_present, y_present.sum())
    )
    # Dividing by the row sums, not multiplying by the count, removes the solver's residual.
    shares = divide(solved.plan, solved.plan.sum(1, keepdims=True))
    return shares, jnp.where(x_present.any() & y_present.any(), solved.marginal_error, 0)


class Meanings(NamedTuple):
    """What transport knows of each token id.

    Attributes:
      vectors: `[vocabulary, dim]` unit rows. A word with a zero row matches only itself.
      mass: `[vocabulary]` relative masses: ones, or IDF.
      further: the vectors of ids past the vocabulary, if a step has any. Those ids weigh as much as
        the last word. Past `further` too, they match only themselves.
      table: None, or for `pairwise_rewards` the cosines of the ids that a model writes with all.
    """

    vectors: Array
    mass: Array
    further: Array | None = None
    table: Array | None = None

    def with_table(self, written: int) -> "Meanings":
        """For a model of `written` words. A CPU looks cosines up faster than it finds so few."""
        if is_dense() or written * len(self.vectors) > _LARGEST_TABLE:
            return self
        ids = jnp.arange(len(self.vectors))
        return self._replace(table=jax.jit(Meanings.cosines)(self, ids[:written], ids))

    def cosines(self, left: Array, right: Array) -> Array:
        """`[n, m]`, between the words of two vectors of ids."""
        return word_cosines(self.rows(left), self.rows(right), left[:, None] == right)

    def rows(self, ids: Array) -> Array:
        if self.further is None:
            return self.vectors[ids]
        further = self.further.at[ids - len(self.vectors)].get(mode="fill", fill_value=0)
        return jnp.where((ids < len(self.vectors))[..., None], self.vectors[ids], further)

    @classmethod
    def of(cls, vectors: ArrayLike, idf: Array | None = None) -> "Meanings":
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
    lexicon: Meanings, xs: Sequences, ys: Sequences, *, solver: Solver = WORD_SOLVER
) -> tuple[Array, Array]:
    """The Wasserstein reward of every pair of sentences within each group.

    In the dense layout all pairs are one batched problem, of about the largest pair's size. In the
    packed one the work follows the real words: repeated sentences are merged, absent ones are
    skipped, and the rest are solved in chunks of similar size.

    Args:
      lexicon: vectors and masses.
      xs: `[groups, count, n]`, masked to words: no EOS.
      ys: `[groups, other, m]`.
      solver: the transport solver.

    Returns:
      Rewards and marginal errors, each `[groups, count, other]`.
    """
    check_shapes(xs=(xs.tokens, "groups count n"), ys=(ys.tokens, "groups other m"))
    x = _bags(lexicon.mass, xs)
    y = _bags(lexicon.mass, ys)
    longest = max(xs.tokens.shape[-1], ys.tokens.shape[-1])
    if is_dense():

        def solve_all(limit: int) -> Array:
            pair = partial(_solve_pair, lexicon, limit, solver)
            return jax.vmap(jax.vmap(jax.vmap(pair, (None, 0)), (0, None)))(x, y)

        limits = _size_limits(_LONGER_SIZES[-1:], longest)
        needed = (jnp.maximum(x.size.max(), y.size.max()) > jnp.array(limits)).sum()
        results = jax.lax.switch(needed, [partial(solve_all, limit) for limit in limits])
        return results[..., 0], results[..., 1]

    original = jax.vmap(first_copies)(xs)
    wanted = (xs.present & (original == jnp.arange(original.shape[1])))[..., None]
    sizes = jnp.maximum(x.size[..., None], y.size[:, None]) * (wanted & ys.present[:, None])
    usual = _LONGER_SIZES if longest > _LONGEST_CAPTION else _CAPTION_SIZES
    limits = _size_limits(usual, longest)

    def solve(limit: int, results: Array, pairs: Array, is_real: Array) -> Array:
        group, i, j = jnp.unravel_index(pairs, sizes.shape)
        solved = jax.vmap(partial(_solve_pair, lexicon, limit, solver))(
            take_rows(x, (group, i)), take_rows(y, (group, j))
        )
        return results.at[jnp.where(is_real, group, len(results)), i, j].set(solved, mode="drop")

    # Long sentences are few.
    chunks = [_CHUNK, *(_CHUNK // 2 if x < _LONGER_SIZES[-1] else _LONG_CHUNK for x in limits)]
    results = fold_by_size(sizes.ravel(), limits, chunks, solve, jnp.zeros((*sizes.shape, 2)))
    results = jax.vmap(take_rows)(results, original)
    return results[..., 0], results[..., 1]


def coverage_rewards(lexicon: Meanings, sources: Sequences, xs: Sequences) -> Array:
    """How much of its source each sentence says: the mean of each source word's best cosine.

    It is transport from the source, with the other side's masses left free (the relaxed distance
    of Kusner et al., 2015). So leaving out costs, and saying more does not.

    Args:
      lexicon: vectors, and the masses of words in a source.
      sources: `[groups, m]`, masked to words.
      xs: `[groups, count, n]`.

    Returns:
      `[groups, count]` rewards.
    """

    def of_group(source: Sequences, xs: Sequences) -> Array:
        cosine = lexicon.cosines(xs.tokens.ravel(), source.tokens).reshape(*xs.tokens.shape, -1)
        best = jnp.where(xs.mask[..., None], cosine, 0).max(1)
        return (best * word_masses(source.mask, lexicon.mass[source.tokens])).sum(1)

    return jax.vmap(of_group)(sources, xs)


def _size_limits(usual: tuple[int, ...], longest: int) -> list[int]:
    """The sizes at which pairs are solved: the `usual` ones, and doublings of the last.

    >>> _size_limits((20, 48), 400), _size_limits((20, 48), 30)
    ([20, 48, 96, 192, 400], [20, 30])
    """
    limits = [size for size in usual if size < longest]
    while limits and limits[-1] >= _LONGER_SIZES[-1] and 3 * limits[-1] <= longest:
        limits.append(2 * limits[-1])
    return [*limits, longest]


def _bags(relative_mass: Array, groups: Sequences) -> _Bag:
    """A CPU takes large groups one by one, so that their comparisons of words stay in its cache."""
    of_group = partial(map_sentences, partial(_bag, relative_mass))
    comparisons = groups.mask.size * groups.mask.shape[-1]
    if is_dense() or comparisons <= _CACHED_COMPARISONS:
        return jax.vmap(of_group)(groups)
    return jax.lax.map(of_group, groups)


def _bag(relative_mass: Array, sentence: Sequences) -> _Bag:
    tokens, mask = sentence
    same = (tokens[:, None] == tokens) & mask
    first = mask & ~jnp.tril(same, -1).any(1)
    mass = (same * word_masses(mask, relative_mass[tokens])).sum(1) * first
    order = true_first(first)
    return _Bag(tokens[order], mass[order], first.sum())


def _solve_pair(lexicon: Meanings, limit: int, solver: Solver, x: _Bag, y: _Bag) -> Array:
    left, right, table = x.words[:limit], y.words[:limit], lexicon.table
    cosine = lexicon.cosines(left, right) if table is None else table[left[:, None], right]
    return jnp.stack(matched_cosine(cosine, x.mass[:limit], y.mass[:limit], solver))
