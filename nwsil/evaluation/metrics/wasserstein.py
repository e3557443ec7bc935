"""The Wasserstein reward as a metric on text.

It is in NumPy: text comes in all lengths and is scored once, so compiling would cost more than it
saves. Its settings are fixed, and more exact than training's, so scores do not move with a run's.
"""

import itertools
from collections.abc import Callable, Collection

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.metrics.ngrams import References
from nwsil.rewards.matching import normalised_masses, word_cosines
from nwsil.transport.numpy_ipot import numpy_ipot, reduced_cost, size_groups

_BETA, _ITERATIONS = 0.5, 150
_SET_BETA, _SET_ITERATIONS = 0.25, 200  # This beta is a share of the costs' spread.


def wasserstein_scores(
    names: Collection[str],
    outputs: References,
    references: References,
    vectors_of: Callable[[list[str]], np.ndarray],
    table: IdfTable,
) -> dict[str, np.ndarray]:
    """Each item's score for the metrics in `names`. docs/scoring.md defines them.

    All items have equally many outputs.
    """
    words = sorted(set().union(*itertools.chain(*outputs, *references)))
    ids = {word: index for index, word in enumerate(words)}
    vectors, uniform, idf = vectors_of(words), np.ones(len(words)), table.weights(words)
    xs, ys = _Bags(outputs, ids), _Bags(references, ids)

    def mean(rewards: np.ndarray) -> np.ndarray:
        return rewards.mean(1).sum(1) / ys.groups.lengths

    scores = {}
    if {"Wasserstein", "Nested-Wasserstein"} & set(names):
        rewards = _rewards(vectors, uniform, xs, ys)
        scores["Wasserstein"] = scores["Nested-Wasserstein"] = mean(rewards)
        if "Nested-Wasserstein" in names:
            sizes = xs.groups.lengths, ys.groups.lengths
            scores["Nested-Wasserstein"] = nested_rewards(rewards, *sizes).mean(1)
    if "Wasserstein-IDF" in names:
        scores["Wasserstein-IDF"] = mean(_rewards(vectors, idf, xs, ys))
    if "Wasserstein-Pooled" in names:
        pooled = _Bags([[list(itertools.chain(*group))] for group in references], ids)
        scores["Wasserstein-Pooled"] = _rewards(vectors, idf, xs, pooled).mean(1)[:, 0]
    return {name: scores[name] for name in names}


def uniform_rewards(
    outputs: References, references: References, vectors_of: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    """`[items, outputs, references]` rewards with the paper's masses, and 0 past an item's own."""
    words = sorted(set().union(*itertools.chain(*outputs, *references)))
    ids = {word: index for index, word in enumerate(words)}
    sides = _Bags(outputs, ids), _Bags(references, ids)
    return _rewards(vectors_of(words), np.ones(len(words)), *sides)


class _Bags:
    """Each sentence's distinct words, and how often it has them."""

    def __init__(self, groups: References, ids: dict[str, int]) -> None:
        text = Ragged.of([[ids[word] for word in words] for group in groups for words in group])
        count = len(text.lengths)
        keys = np.repeat(np.arange(count), text.lengths) * len(ids) + text.values
        keys, times = np.unique(keys, return_counts=True)
        sentence, word = np.divmod(keys, len(ids))
        offsets = np.searchsorted(sentence, np.arange(count + 1))
        self.words, self.times = Ragged(word, offsets), Ragged(times, offsets)
        self.groups, self.sizes = Ragged.ranges(list(map(len, groups))), np.diff(offsets)

    def padded(self, rows: np.ndarray, relative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Words, and masses that sum to 1."""
        words, times = (x.padded(rows, self.sizes[rows].max())[0] for x in (self.words, self.times))
        return words, normalised_masses(times, relative[words])


def _rewards(vectors: np.ndarray, mass: np.ndarray, xs: _Bags, ys: _Bags) -> np.ndarray:
    """`[items, outputs, references]`. Pairs are solved together with others of their size."""
    items = np.arange(len(xs.groups.lengths))
    ours, is_output = xs.groups.padded(items, xs.groups.lengths.max())
    others, is_reference = ys.groups.padded(items, ys.groups.lengths.max())
    ours, others = np.broadcast_arrays(ours[:, :, None], others[:, None])
    n = (xs.sizes[ours] * is_output[:, :, None]).ravel()
    m = (ys.sizes[others] * is_reference[:, None]).ravel()
    rewards = np.zeros(ours.shape)
    for pairs in size_groups(n, m):
        x, a = xs.padded(ours.flat[pairs], mass)
        y, b = ys.padded(others.flat[pairs], mass)
        cosine = word_cosines(vectors[x], vectors[y], x[:, :, None] == y[:, None])
        plans = numpy_ipot(1 - cosine, a, b, beta=_BETA, iterations=_ITERATIONS)
        rewards.flat[pairs] = np.einsum("pnm,pnm->p", plans, cosine)
    return rewards


def nested_rewards(rewards: np.ndarray, outputs: np.ndarray, references: np.ndarray) -> np.ndarray:
    """`[items, outputs]` nested rewards, as `match_sets` gives them, for so many of each side.

    `rewards` are `[items, outputs, references]`. An empty output takes its share of the
    references, at no reward.
    """
    if rewards.shape[1] == 1:
        return rewards.sum(2) / references[:, None]
    a = (np.arange(rewards.shape[1]) < outputs[:, None]) / outputs[:, None]
    b = (np.arange(rewards.shape[2]) < references[:, None]) / references[:, None]
    cost = reduced_cost(1 - rewards, a, b)
    spread = np.maximum(cost.max((1, 2), keepdims=True), 1e-9)
    plan = numpy_ipot(cost / spread, a, b, beta=_SET_BETA, iterations=_SET_ITERATIONS)
    return (plan * rewards).sum(2) / np.maximum(plan.sum(2), 1e-30)
