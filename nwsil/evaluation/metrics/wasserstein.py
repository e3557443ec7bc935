"""The Wasserstein reward as a metric on text.

It is in NumPy: text comes in all lengths and is scored once, so compiling would cost more than it
saves. Its settings are fixed, and more exact than training's, so scores do not move with a run's.
"""

import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.metrics.ngrams import References
from nwsil.transport.numpy_ipot import numpy_ipot, reduced_cost

_BETA, _ITERATIONS = 0.5, 150
_SET_BETA, _SET_ITERATIONS = 0.25, 200  # This beta is a share of the costs' spread.
_CELLS_AT_ONCE = 1 << 16
_FEW_PAIRS = 2000  # With fewer, NumPy's overhead for each size outweighs some padding.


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
        if "Nested-Wasserstein" in names and rewards.shape[1] > 1:
            sizes = xs.groups.lengths, ys.groups.lengths
            scores["Nested-Wasserstein"] = _nested(rewards, *sizes).mean(1)
    if "Wasserstein-IDF" in names:
        scores["Wasserstein-IDF"] = mean(_rewards(vectors, idf, xs, ys))
    if "Wasserstein-Pooled" in names:
        pooled = _Bags([[list(itertools.chain(*group))] for group in references], ids)
        scores["Wasserstein-Pooled"] = _rewards(vectors, idf, xs, pooled).mean(1)[:, 0]
    return {name: scores[name] for name in names}


def nested_rewards(
    outputs: Sequence[Sequence[str]],
    references: References,
    groups: Sequence[Sequence[int]],
    vectors_of: Callable[[list[str]], np.ndarray],
) -> np.ndarray:
    """Each output's nested reward among those of its group, whose references are the same."""
    words = sorted(set().union(*outputs, *itertools.chain(*references)))
    ids = {word: index for index, word in enumerate(words)}
    xs, ys = _Bags([[one] for one in outputs], ids), _Bags(references, ids)
    rewards = _rewards(vectors_of(words), np.ones(len(words)), xs, ys)[:, 0]
    members = Ragged.of(groups)
    rows, present = members.padded(np.arange(len(groups)), members.lengths.max())
    found = np.zeros(len(outputs))
    found[rows[present]] = _nested(rewards[rows], members.lengths, ys.groups.lengths[rows[:, 0]])[
        present
    ]
    return found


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
        """Words, and masses that sum to 1. Words that all weigh 0 share equally."""
        words, times = (x.padded(rows, self.sizes[rows].max())[0] for x in (self.words, self.times))
        mass = times * relative[words]
        mass = np.where(mass.any(1, keepdims=True), mass, times)
        return words, (mass / mass.sum(1, keepdims=True)).astype(np.float32)


def _rewards(vectors: np.ndarray, mass: np.ndarray, xs: _Bags, ys: _Bags) -> np.ndarray:
    """`[items, outputs, references]`. Pairs are solved together with others of their size."""
    items = np.arange(len(xs.groups.lengths))
    ours, _ = xs.groups.padded(items, xs.groups.lengths.max())
    others, present = ys.groups.padded(items, ys.groups.lengths.max())
    ours, others = np.broadcast_arrays(ours[:, :, None], others[:, None])
    n, m = xs.sizes[ours].ravel(), (ys.sizes[others] * present[:, None]).ravel()
    step = 2 if n.size > _FEW_PAIRS else 6
    rewards, shapes = np.zeros(ours.shape), -(-n // step) * (m.max() + 1) - (-m // step)
    real = n * m > 0
    for shape in np.unique(shapes[real]):
        pairs = np.flatnonzero((shapes == shape) & real)
        parts = min(n[pairs] @ m[pairs] // _CELLS_AT_ONCE + 1, len(pairs))
        for part in np.array_split(pairs, parts):
            (x, a), (y, b) = xs.padded(ours.flat[part], mass), ys.padded(others.flat[part], mass)
            cosine = vectors[x] @ vectors[y].swapaxes(1, 2)
            cosine[x[:, :, None] == y[:, None]] = 1  # A word without a vector matches itself.
            cosine, a, b = (np.moveaxis(z, 0, -1).copy() for z in (cosine, a, b))
            plans = numpy_ipot(1 - cosine, a, b, beta=_BETA, iterations=_ITERATIONS)
            rewards.flat[part] = np.einsum("nmp,nmp->p", plans, cosine)
    return rewards


def _nested(rewards: np.ndarray, outputs: np.ndarray, references: np.ndarray) -> np.ndarray:
    """`[items, outputs]` nested rewards, as `match_sets` gives them, for so many of each side.

    An empty output takes its share of the references, at no reward.
    """
    cost = np.moveaxis(1 - rewards, 0, -1)
    a, b = (
        (np.arange(size)[:, None] < n) / n
        for size, n in zip(cost.shape, (outputs, references), strict=False)
    )
    cost = reduced_cost(cost, a, b)
    spread = np.maximum(cost.max((0, 1)), 1e-9)
    plan = numpy_ipot(cost / spread, a, b, beta=_SET_BETA, iterations=_SET_ITERATIONS)
    return (np.einsum("nmp,pnm->np", plan, rewards) / np.maximum(plan.sum(1), 1e-30)).T
