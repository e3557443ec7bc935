"""How words are matched by meaning: their cost, their masses, and Wasserstein-F's formulas.

Every function takes NumPy's arrays or JAX's, with any leading axes. So the scorer, `explain` and
the compiled rewards share each formula, and bring only their own solver. This module must not
import JAX. docs/methods.md explains the formulas, and `benchmarks.choose_f` varies the constants.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # NumPy's or JAX's.
FindPlan = Callable[[Array, Array, Array], Array]
"""From a cost `[..., n, m]`, and masses `[..., n]` and `[..., m]` of equal sums, to a plan."""

LEAST_IDF = 0.04  # As a share of the largest. Without it, dropping "a" and "the" would be free.
NEIGHBOURS = 0.75  # The share of a match that depends on the two words beside it.
CROSSING = 0.6  # The most that a match loses when the words around it have changed sides.
DENIAL = 0.5  # What a match loses when one of its words is negated and the other is not.
LEAST_TOPIC = 0.02  # Keeps texts on other topics in their order.
SPREAD = 6  # A sentence loses little until its matches lie in about so many others.
# Recall weighs as much as the reference has sentences, within these bounds.
LEAST_RECALL = 1.5
MOST_RECALL = 4
SAME = 0.999  # Words with a larger cosine are one word.
_FADING = 0.8  # A word counts so much less as context, for each place further away.
_LITTLE_CONTEXT = 0.2  # Less crossing than this is mostly chance.
_NEGATED_WORDS = 8  # After a negation.


class Sentence(NamedTuple):
    """A sentence's words in their order, at the front of `[..., length]` arrays.

    Attributes:
      mass: above 0 on words, and 0 on padding.
      negates: true on words such as "not".
      copies: how often the sentence has each word, from `count_copies`.
    """

    mass: Array
    negates: Array
    copies: Array

    @classmethod
    def of(cls, ids: Array, mask: Array, mass: Array, negates: Array) -> "Sentence":
        """From word ids, and the tables that they index."""
        same = ids[..., :, None] == ids[..., None, :]
        return cls(mass[ids] * mask, negates[ids] & mask, count_copies(same, mask))


class Matching(NamedTuple):
    """`[..., n, m]`: the mass that goes from each member to each, and how alike the two are."""

    plan: Array
    similarity: Array

    @property
    def earned(self) -> Array:
        return self.plan * self.similarity


def word_cosines(x: Array, y: Array, same: Array) -> Array:
    """`[..., n, m]`, of unit vectors. Where `same` is true it is 1, even without a vector."""
    xp = _library(x, y)
    return xp.where(same, 1, _product(x, y.swapaxes(-1, -2)))


def count_copies(same: Array, mask: Array) -> Array:
    """`[..., n]`, at least 1: the real words that `[..., n, n]` says are the same as each."""
    xp = _library(same, mask)
    return xp.maximum((same & mask[..., None, :]).sum(-1), 1).astype(xp.float32)


def normalised_masses(copies: Array, relative: Array) -> Array:
    """Masses that sum to 1 over the last axis. Words that all weigh 0 share it equally.

    `copies` is a mask, or counts each word.
    """
    xp = _library(copies, relative)
    copies = copies.astype(xp.float32)
    mass = xp.where(copies > 0, copies * relative, 0).astype(xp.float32)
    mass = xp.where(mass.sum(-1, keepdims=True) > 0, mass, copies)
    return _ratio(mass, mass.sum(-1, keepdims=True))


def unnormalised_masses(idf: Array, largest: float) -> Array:
    """Wasserstein-F's mass of each word, from its IDF and that of a word that is never seen."""
    xp = _library(idf)
    return xp.sqrt(LEAST_IDF + _ratio(idf, xp.asarray(largest))).astype(xp.float32)


def match_words(cosine: Array, x: Sentence, y: Sentence, find_plan: FindPlan) -> Matching:
    """The best matching of two sentences' words in context, in which no word is used twice."""
    similarity = similarity_in_context(cosine, x, y)
    return Matching(partial_plan(similarity, x.mass, y.mass, find_plan), similarity)


def similarity_in_context(cosine: Array, x: Sentence, y: Sentence) -> Array:
    """`[..., n, m]`, from 0 to 1: each cosine, less what the two words' contexts disagree on."""
    xp = _library(cosine, x.mass, y.mass)
    alike = xp.where(_outer(x.mass, y.mass) > 0, xp.maximum(cosine, 0), 0)
    one_is_negated = _negated(x)[..., :, None] != _negated(y)[..., None, :]
    return (
        alike
        * _unless_repeated(alike, x, y)
        * (1 - NEIGHBOURS * (1 - _neighbours_alike(alike, x, y)))
        * (1 - CROSSING * _crossed(alike, x, y))
        * (1 - DENIAL * one_is_negated.astype(alike.dtype))
    )


def _unless_repeated(alike: Array, x: Sentence, y: Sentence) -> Array:
    """A word that `x` has more often than `y` has the other matches only itself, and for less.

    Otherwise a policy says its surest word twice, as in "a pizza on a pizza", and the second copy
    earns from whatever else the reference says.
    """
    xp = _library(alike, x.copies)
    share = y.copies[..., None, :] / x.copies[..., :, None]
    return xp.where(share < 1, xp.sqrt(share) * (alike > SAME), 1)


def _neighbours_alike(alike: Array, x: Sentence, y: Sentence) -> Array:
    """The mean over the words before and the words after. Two starts match, as do two ends."""
    xp = _library(alike)
    framed = xp.pad(alike, [(0, 0)] * (alike.ndim - 2) + [(1, 1), (1, 1)])
    n, m = alike.shape[-2:]
    starts = _outer(xp.arange(n) == 0, xp.arange(m) == 0)
    ends = _outer(_is_last(x), _is_last(y))
    return (framed[..., :-2, :-2] + starts + framed[..., 2:, 2:] + ends) / 2


def _crossed(alike: Array, x: Sentence, y: Sentence) -> Array:
    """From 0 to 1: how far what stands before one word stands after the other, and the reverse.

    Heavy words count most, so this sees swapped roles across the small words between them.
    """
    x_weight, y_weight = (
        _power(_ratio(side.mass, side.mass.max(-1, keepdims=True)), 0.5) for side in (x, y)
    )
    weighted = alike * _outer(x_weight, y_weight)
    x_sides, y_sides = (_sides(length) for length in alike.shape[-2:])
    kept_less_crossed = _product(_product(x_sides, weighted), y_sides.T)
    kept_and_crossed = _product(_product(abs(x_sides), weighted), abs(y_sides).T)
    crossed = (kept_and_crossed - kept_less_crossed) / 2
    return _library(alike).maximum(-kept_less_crossed, 0) / (crossed + _LITTLE_CONTEXT)


def _sides(length: int) -> np.ndarray:
    """`[word, other]`: positive for another word before it, negative after it, and fading."""
    distance = np.arange(length)[:, None] - np.arange(length)
    weight = _FADING ** abs(distance)
    return np.where(weight > 1e-6, np.sign(distance) * weight, 0).astype(np.float32)


def _negated(sentence: Sentence) -> Array:
    places = np.arange(sentence.negates.shape[-1])
    distance = places[:, None] - places
    reaches = (distance >= 0) & (distance <= _NEGATED_WORDS)
    return (sentence.negates[..., None, :] & reaches).any(-1)


def _is_last(sentence: Sentence) -> Array:
    real = sentence.mass > 0
    return np.arange(real.shape[-1]) == real.sum(-1, keepdims=True) - 1


def match_sentences(earned: Array, a: Array, b: Array, find_plan: FindPlan) -> Matching:
    """The outer problem, between the sentences of two texts.

    Args:
      earned: `[..., n, m]`, the sum of `match_words` for each pair, and 0 for a pruned one.
      a: `[..., n]`, what each sentence's words earn, each in its own best pair. So a word counts
        once however often the other text repeats it, and one sentence can answer two.
      b: `[..., m]`, likewise.
      find_plan: the solver.
    """
    xp = _library(earned)
    share = _ratio(earned, xp.minimum(a[..., :, None], b[..., None, :]))
    similarity = 1 - _power(1 - share, SPREAD)
    return Matching(partial_plan(similarity, a, b, find_plan), similarity)


def partial_plan(similarity: Array, a: Array, b: Array, find_plan: FindPlan) -> Array:
    """The plan of most `<plan, similarity>` whose rows sum to at most `a`, and columns to `b`.

    A dummy on each side, with the other side's mass and no similarity, makes the problem balanced.
    """
    xp = _library(similarity, a, b)
    a_sum = a.sum(-1, keepdims=True)
    b_sum = b.sum(-1, keepdims=True)
    total = a_sum + b_sum
    rows = _ratio(xp.concatenate([a, b_sum], -1), total)
    columns = _ratio(xp.concatenate([b, a_sum], -1), total)
    cost = 1 - xp.pad(similarity, [(0, 0)] * (similarity.ndim - 2) + [(0, 1), (0, 1)])
    plan = find_plan(cost, rows, columns)[..., :-1, :-1] * total[..., None]
    # A solver's last step fits the columns. Its error in the rows must not use a word twice.
    return plan * _ratio(a, xp.maximum(plan.sum(-1), a))[..., None]


def topic_terms(vectors: Array, mass: Array) -> Array:
    """`[..., dim + 1]` for each word. A text's topic is the sum over its distinct words.

    Words without a vector share the last coordinate, as squares: each stands for a direction of
    its own.
    """
    xp = _library(vectors, mass)
    weight = mass[..., None] ** 2
    has_none = ~(vectors != 0).any(-1, keepdims=True)
    return xp.concatenate([weight * vectors, xp.where(has_none, weight**2, 0)], -1)


def unit_topics(sums: Array) -> Array:
    """From sums of `topic_terms` to vectors whose products are cosines."""
    xp = _library(sums)
    topics = xp.concatenate([sums[..., :-1], _power(sums[..., -1:], 0.5)], -1)
    return _ratio(topics, _power((topics**2).sum(-1, keepdims=True), 0.5))


def filler_mass(output: Array, reference: Array) -> Array:
    """An output's filler beyond its reference's weighs as rare words that match nothing."""
    return _library(output, reference).maximum(output - reference, 0)


def f_score(
    earned: Array, output_mass: Array, reference_mass: Array, topic: Array, sentences: Array
) -> Array:
    """Wasserstein-F, from 0 to 1.

    Args:
      earned: by the matching of the two texts.
      output_mass: of all its words. Precision is `earned` over this.
      reference_mass: likewise, for recall.
      topic: the cosine of the two texts' topics.
      sentences: how many the reference has.
    """
    xp = _library(earned, topic)
    recall_weight = xp.clip(sentences, LEAST_RECALL, MOST_RECALL)
    score = _ratio((1 + recall_weight) * earned, output_mass + recall_weight * reference_mass)
    # A topic is spoilt by what is added, as precision is, so it too weighs less in long texts.
    topic_weight = 1 / xp.clip(sentences, 1, MOST_RECALL)
    return xp.minimum(score * xp.maximum(topic, LEAST_TOPIC) ** topic_weight, 1)


def _outer(x: Array, y: Array) -> Array:
    return x[..., :, None] * y[..., None, :]


def _product(x: Array, y: Array) -> Array:
    xp = _library(x, y)
    # An accelerator's default precision is too coarse for costs that differ by hundredths.
    return x @ y if xp is np else xp.matmul(x, y, precision="highest")


def _ratio(above: Array, below: Array) -> Array:
    xp = _library(above, below)
    return xp.where(below > 0, above / xp.where(below > 0, below, 1), 0)


def _power(x: Array, exponent: float) -> Array:
    """0 for all that is not positive, with a finite gradient there."""
    xp = _library(x)
    return xp.where(x > 0, xp.where(x > 0, x, 1) ** exponent, 0)


def _library(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise `numpy`."""
    others = (x for x in arrays if not isinstance(x, np.ndarray | np.generic))
    return next((x.__array_namespace__() for x in others), np)
