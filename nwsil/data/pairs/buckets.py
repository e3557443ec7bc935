"""Batches of pairs of similar length, in a few fixed shapes."""

import functools

import numpy as np


class LengthBuckets:
    """Chooses the pairs of each step, and the length to which they are padded.

    A bucket holds at least one batch of pairs, unless the whole corpus has fewer: a handful of
    outliers would otherwise be repeated to fill one.

    >>> LengthBuckets(np.array([3, 4, 4, 9, 10, 10]), batch_size=2, seed=0).limits
    (4, 10)
    """

    def __init__(
        self, lengths: np.ndarray, batch_size: int, seed: int, max_buckets: int = 3
    ) -> None:
        if min(len(lengths), batch_size, max_buckets) < 1:
            raise ValueError("Buckets need a pair, and sizes of at least 1.")
        self._batch_size = batch_size
        least = min(batch_size, len(lengths))
        self.limits = _best_limits(np.bincount(lengths), max_buckets, least)
        self._buckets = [
            _Passes(np.flatnonzero((lengths > low) & (lengths <= high)), (seed, number))
            for number, (low, high) in enumerate(zip((-1, *self.limits), self.limits, strict=False))
        ]
        self._count = len(lengths)
        self._phase = int(np.random.default_rng(seed).integers(self._count))

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        """The rows of this step and their limit, whichever steps were asked for before."""
        bucket, visits = self._visit(int(step))
        start = visits * self._batch_size
        return self._buckets[bucket].take(start, self._batch_size), self.limits[bucket]

    def _visit(self, step: int) -> tuple[int, int]:
        """The bucket of a step, and how many earlier steps had it.

        The first bucket takes its share of the steps, evenly spaced, the second its share of
        those left, and so on. No history is needed, and no bucket falls behind.
        """
        remaining = self._count
        for number, bucket in enumerate(self._buckets[:-1]):
            size = len(bucket.rows)
            visits, credit = divmod(step * size + self._phase % remaining, remaining)
            if credit + size >= remaining:
                return number, visits
            step, remaining = step - visits, remaining - size
        return len(self._buckets) - 1, step


class _Passes:
    """An endless series of shuffled passes over some rows."""

    def __init__(self, rows: np.ndarray, seed: tuple[int, int]) -> None:
        self.rows = rows.astype(np.int32)
        # A cache for each bucket: in a shared one they would evict each other at every step.
        self._shuffled = functools.lru_cache(maxsize=2)(
            lambda number: np.random.default_rng([*seed, number, 1]).permutation(self.rows)
        )

    def take(self, start: int, count: int) -> np.ndarray:
        passes, places = np.divmod(start + np.arange(count), len(self.rows))
        parts = [self._shuffled(int(one))[places[passes == one]] for one in np.unique(passes)]
        return np.concatenate(parts)


def _best_limits(histogram: np.ndarray, max_buckets: int, least: int) -> tuple[int, ...]:
    """The limits with the fewest padded tokens, given `least` pairs or more in each bucket."""
    lengths = np.flatnonzero(histogram)
    below = np.concatenate([[0], np.cumsum(histogram[lengths])])
    # best[i]: the tokens and the limits of the best buckets for the i shortest lengths.
    best: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}
    for _ in range(min(max_buckets, len(lengths))):
        previous = dict(best)
        for end, limit in enumerate(lengths.tolist(), 1):
            options = [
                (tokens + size * limit, (*limits, limit))
                for start, (tokens, limits) in previous.items()
                if (size := int(below[end] - below[start])) >= least
            ]
            if options:
                best[end] = min(options)
    return best[len(lengths)][1]
