"""The Wasserstein reward as a metric on text.

It is in NumPy: text comes in all lengths and is scored once, so compiling would cost more than it
saves. Its settings are fixed, and more exact than training's, so scores do not move with a run's.
"""

import itertools
from collections.abc import Callable, Collection

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.ngram_metrics import References
from nwsil.transport.numpy_ipot import numpy_ipot

_BETA, _ITERATIONS = 0.5, 150
_CELLS_AT_ONCE = 1 << 16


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
            scores["Nested-Wasserstein"] = _nested(rewards, ys.groups.lengths)
    if "Wasserstein-IDF" in names:
        scores["Wasserstein-IDF"] = mean(_rewards(vectors, idf, xs, ys))
    if "Wasserstein-Pooled" in names:
        pooled = _Bags([[list(itertools.chain(*group))] for group in references], ids)
        scores["Wasserstein-Pooled"] = _rewards(vectors, idf, xs, pooled).mean(1)[:, 0]
    return {name: scores[name] for name in names}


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
    rewards, shapes = np.zeros(ours.shape), (n + n % 2) * (m.max() + 2) + m + m % 2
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


def _nested(rewards: np.ndarray, references: np.ndarray) -> np.ndarray:
    """An empty output takes its share of the references, at no reward."""
    import jax

    from nwsil.rewards.wasserstein import match_sets

    present = np.arange(rewards.shape[2]) < references[:, None]
    sets = rewards, np.ones(rewards.shape[:2], bool), present
    shares, _ = jax.vmap(match_sets)(*map(jax.numpy.asarray, sets))
    return (np.asarray(shares) * rewards).sum(2).mean(1)
