"""Wasserstein-F, compiled: `matching`'s formulas on one pair's vectors, and on batches of ids."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import Sequences, as_mask, check_shapes, first_copies, take_rows, true_first
from nwsil.meshes import on_any_mesh
from nwsil.packing import fold_by_size, is_dense
from nwsil.rewards import matching
from nwsil.rewards.wasserstein import Meanings, unit_vectors
from nwsil.transport.solvers import Solver, stacked_ipot

F_SOLVER: Solver = partial(stacked_ipot, beta=0.2, iterations=40)
_SENTENCE_WORDS = (12, 20, 32)  # The usual sizes. Each is one more solver to compile.
_TEXT_SENTENCES = (4, 16, 64)
_DENSE_CELLS_AT_ONCE = 1 << 21


@on_any_mesh
def wasserstein_f_reward(
    x: Array,
    y: Array,
    x_mask: Array,
    y_mask: Array,
    *,
    x_mass: Array | None = None,
    y_mass: Array | None = None,
    x_negates: Array | None = None,
    y_negates: Array | None = None,
    solver: Solver = F_SOLVER,
) -> Array:
    """The Wasserstein-F of a sentence `x` against its reference `y`, from 0 to 1.

    Unlike `wasserstein_reward` it sees order and repetition: a word earns in full only where its
    context matches too, and no word of the reference is matched twice. An empty sentence gets 0.

    Args:
      x: `[n, dim]` word vectors in their order, with no BOS or EOS.
      y: `[m, dim]`.
      x_mask: `[n]`, true on real words.
      y_mask: `[m]`.
      x_mass: `[n]` masses above 0, on one scale with `y_mass`. Equal by default. The metric's are
        `sqrt(0.04 + idf / log(items))`.
      y_mass: `[m]`.
      x_negates: `[n]`, true on words such as "not". None by default.
      y_negates: `[m]`.
      solver: `ipot` or `sinkhorn`, with any settings bound by `functools.partial`.

    >>> words, mask = jnp.eye(3), jnp.ones(3, bool)
    >>> [round(float(wasserstein_f_reward(x, words, mask, mask)), 2) for x in (words, words[::-1])]
    [1.0, 0.12]
    """
    check_shapes(x=(x, "n dim"), y=(y, "m dim"), x_mask=(x_mask, "n"), y_mask=(y_mask, "m"))
    x, ours = _at_the_front("x", x, x_mask, x_mass, x_negates)
    y, theirs = _at_the_front("y", y, y_mask, y_mass, y_negates)
    cosine = matching.word_cosines(x, y, False)
    earned = matching.match_words(cosine, ours, theirs, _plans(solver)).earned.sum()
    topic = (_topic(x, ours) * _topic(y, theirs)).sum()
    return matching.f_score(earned, ours.mass.sum(), theirs.mass.sum(), topic, 1)


def _at_the_front(
    name: str, vectors: Array, mask: Array, mass: Array | None, negates: Array | None
) -> tuple[Array, matching.Sentence]:
    mask = as_mask(mask)
    mass = jnp.ones(mask.shape) if mass is None else mass
    negates = jnp.zeros(mask.shape, bool) if negates is None else negates
    arrays = {"mask": mask, "mass": mass, "negates": negates}
    check_shapes(**{f"{name}_{part}": (array, "length") for part, array in arrays.items()})
    mass = jnp.where(mask, mass, 0).astype(jnp.float32)
    vectors = unit_vectors(vectors, mask)
    same = matching.word_cosines(vectors, vectors, False) > matching.SAME
    sentence = matching.Sentence(mass, as_mask(negates) & mask, matching.count_copies(same, mask))
    return take_rows((vectors, sentence), true_first(mass > 0))


def _topic(vectors: Array, text: matching.Sentence) -> Array:
    terms = matching.topic_terms(vectors, text.mass) / text.copies[..., None]
    return matching.unit_topics(terms.sum(-2))


def _plans(solver: Solver) -> matching.FindPlan:
    return lambda *problem: solver(*problem).plan


class WordRoles(NamedTuple):
    """`[vocabulary]` each. An id past the end is like the last."""

    mass: Array
    negates: Array


class SentenceCuts(NamedTuple):
    """Where the sentences of some groups of texts begin, and which are to be matched.

    Attributes:
      x_bounds: `[groups, count, n + 1]` positions. Sentence `i` runs from entry `i` to `i + 1`, and
        is empty past a text's own.
      y_bounds: `[groups, other, m + 1]`.
      pairs: `[groups, room]` flat indices into `[count, other, n, m]`, or -1.
      x_filler: `[groups, count]`: each text's characters that no word accounts for, as words.
      y_filler: `[groups, other]`.
    """

    x_bounds: Array
    y_bounds: Array
    pairs: Array
    x_filler: Array
    y_filler: Array


class _Earned(NamedTuple):
    """For each pair of texts: by each word of either in its best pair, and by each pair."""

    x_words: Array
    y_words: Array
    sentence_pairs: Array


def pairwise_f_rewards(
    lexicon: Meanings,
    roles: WordRoles,
    xs: Sequences,
    ys: Sequences,
    cuts: SentenceCuts | None = None,
    *,
    longest: int | None = None,
    solver: Solver = F_SOLVER,
) -> Array:
    """`[groups, count, other]`: the Wasserstein-F of every pair of texts within each group.

    Args:
      lexicon: the words' vectors.
      roles: their masses, and which negate.
      xs: `[groups, count, length]`, masked to words: no EOS.
      ys: `[groups, other, length]`.
      cuts: from the host. Without them each text is one sentence.
      longest: the most words that a sentence can have, if that is fewer than a text.
      solver: the transport solver.
    """
    check_shapes(xs=(xs.tokens, "groups count n"), ys=(ys.tokens, "groups other m"))
    original = None
    if cuts is None:
        original = jax.vmap(first_copies)(xs)
        cuts = _whole_texts(xs, ys, original == jnp.arange(original.shape[1]))
    lexicon, roles, xs, ys, cuts = jax.tree.map(jnp.asarray, (lexicon, roles, xs, ys, cuts))
    assert cuts is not None
    widest = max(xs.tokens.shape[-1], ys.tokens.shape[-1])
    inner = _match_words(lexicon, roles, xs, ys, cuts, min(longest or widest, widest), solver)
    earned = _match_sentences(inner, cuts, solver)
    if original is not None:
        earned = jax.vmap(take_rows)(earned, original)

    x, y = (matching.Sentence.of(*side, *roles) for side in (xs, ys))
    x_topic = _topic(lexicon.rows(xs.tokens), x)
    y_topic = _topic(lexicon.rows(ys.tokens), y)
    topic = jnp.einsum("gcd,god->gco", x_topic, y_topic, precision="highest")
    filler = matching.filler_mass(cuts.x_filler[:, :, None], cuts.y_filler[:, None])
    masses = x.mass.sum(-1)[:, :, None] + filler, y.mass.sum(-1)[:, None]
    return matching.f_score(earned, *masses, topic, _sentence_counts(cuts.y_bounds)[:, None])


def _whole_texts(xs: Sequences, ys: Sequences, is_wanted: Array) -> SentenceCuts:
    x_bounds, y_bounds = (jnp.stack([0 * side.lengths, side.lengths], -1) for side in (xs, ys))
    wanted = ((xs.present & is_wanted)[:, :, None] & ys.present[:, None]).reshape(len(x_bounds), -1)
    pairs = jnp.where(wanted, jnp.arange(wanted.shape[1]), -1)
    return SentenceCuts(x_bounds, y_bounds, pairs, 0.0 * xs.lengths, 0.0 * ys.lengths)


def _match_words(
    lexicon: Meanings,
    roles: WordRoles,
    xs: Sequences,
    ys: Sequences,
    cuts: SentenceCuts,
    longest: int,
    solver: Solver,
) -> _Earned:
    """The inner problems, of the pairs of sentences that `cuts` keep."""
    groups, count, n = cuts.x_bounds[..., 1:].shape
    other, m = cuts.y_bounds[..., 1:].shape[1:]
    x_lengths, y_lengths = jnp.diff(cuts.x_bounds), jnp.diff(cuts.y_bounds)

    def located(pairs: Array) -> tuple[Array, ...]:
        """The group, the two texts and the two sentences of flat indices into `cuts.pairs`."""
        places = jnp.unravel_index(jnp.maximum(cuts.pairs.ravel()[pairs], 0), (count, other, n, m))
        return pairs // cuts.pairs.shape[1], *places

    def sentence(
        texts: Sequences, bounds: Array, limit: int, group: Array, text: Array, number: Array
    ) -> tuple[Array, Array, matching.Sentence]:
        places = bounds[group, text, number] + jnp.arange(limit)
        mask = places < bounds[group, text, number + 1]
        ids = texts.tokens[group, text, places]
        return places, ids, matching.Sentence.of(ids, mask, *roles)

    def solve_pair(limit: int, pair: Array) -> tuple[Array, Array, Array]:
        group, x, y, i, j = located(pair)
        x_places, x_ids, ours = sentence(xs, cuts.x_bounds, limit, group, x, i)
        y_places, y_ids, theirs = sentence(ys, cuts.y_bounds, limit, group, y, j)
        found = matching.match_words(lexicon.cosines(x_ids, y_ids), ours, theirs, _plans(solver))
        return x_places, y_places, found.earned

    def solve(limit: int, so_far: _Earned, pairs: Array, is_real: Array) -> _Earned:
        x_places, y_places, earned = jax.vmap(partial(solve_pair, limit))(pairs)
        earned = jnp.where(is_real[:, None, None], earned, 0)
        group, x, y, i, j = located(pairs)
        texts = group[:, None], x[:, None], y[:, None]
        return _Earned(
            so_far.x_words.at[*texts, x_places].max(earned.sum(2), mode="drop"),
            so_far.y_words.at[*texts, y_places].max(earned.sum(1), mode="drop"),
            so_far.sentence_pairs.at[group, x, y, i, j].max(earned.sum((1, 2))),
        )

    group, x, y, i, j = located(jnp.arange(cuts.pairs.size))
    sizes = jnp.maximum(x_lengths[group, x, i], y_lengths[group, y, j]) * (cuts.pairs.ravel() >= 0)
    shapes = xs.tokens.shape[-1:], ys.tokens.shape[-1:], (n, m)
    nothing = _Earned(*(jnp.zeros((groups, count, other, *shape)) for shape in shapes))
    return fold_by_size(sizes, *_sizes(_SENTENCE_WORDS, longest, sizes.size), solve, nothing)


def _match_sentences(inner: _Earned, cuts: SentenceCuts, solver: Solver) -> Array:
    """`[groups, count, other]`: the outer problems, where either text has several sentences."""
    shape, (n, m) = inner.sentence_pairs.shape[:3], inner.sentence_pairs.shape[3:]
    earned = inner.sentence_pairs[..., 0, 0]
    if n == m == 1:
        return earned

    def by_sentence(words: Array, bounds: Array) -> Array:
        places = jnp.arange(len(words))
        return (words * ((places >= bounds[:-1, None]) & (places < bounds[1:, None]))).sum(1)

    def solve_texts(limit: int, problem: Array) -> Array:
        group, x, y = jnp.unravel_index(problem, shape)
        a = by_sentence(inner.x_words[group, x, y], cuts.x_bounds[group, x, : limit + 1])
        b = by_sentence(inner.y_words[group, x, y], cuts.y_bounds[group, y, : limit + 1])
        pairs = inner.sentence_pairs[group, x, y, :limit, :limit]
        return matching.match_sentences(pairs, a, b, _plans(solver)).earned.sum()

    def solve(limit: int, earned: Array, problems: Array, is_real: Array) -> Array:
        found = jax.vmap(partial(solve_texts, limit))(problems)
        return earned.at[jnp.where(is_real, problems, earned.size)].set(found, mode="drop")

    x_counts, y_counts = _sentence_counts(cuts.x_bounds), _sentence_counts(cuts.y_bounds)
    sizes = jnp.maximum(x_counts[:, :, None], y_counts[:, None])
    sizes = (sizes * ((sizes > 1) & inner.x_words.any(-1))).ravel()
    limits = _sizes(_TEXT_SENTENCES, max(n, m), sizes.size)
    return fold_by_size(sizes, *limits, solve, earned.ravel()).reshape(shape)


def _sentence_counts(bounds: Array) -> Array:
    return (jnp.diff(bounds) > 0).sum(-1)


def _sizes(usual: Sequence[int], largest: int, problems: int) -> tuple[list[int], list[int]]:
    """The limits and the chunks for `fold_by_size`. An accelerator takes few and large ones."""
    usual = usual[-1:] if is_dense() else usual
    limits = [*(size for size in usual if 3 * size <= 2 * largest), largest]
    if is_dense():
        return limits, [min(max(_DENSE_CELLS_AT_ONCE // x**2, 1), problems) for x in limits]
    return limits, [64 if size <= 16 else 32 if size <= 32 else 8 for size in limits]
