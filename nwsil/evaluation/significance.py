"""Intervals and paired tests that count two kinds of chance: the test items', and the seeds'."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.evaluation.statistics import Statistics, scores_of_sums

RESAMPLES = 2000
_AT_ONCE = 100


class Sample(NamedTuple):
    """One seed of one system. A metric without `statistics` has no items to resample."""

    scores: Mapping[str, float]
    statistics: Statistics


class Estimate(NamedTuple):
    """A mean, and draws of what it could have been: None if nothing shows its spread."""

    mean: float
    draws: np.ndarray | None

    def interval(self) -> list[float] | None:
        return None if self.draws is None else np.quantile(self.draws, [0.025, 0.975]).tolist()

    def minus(self, other: "Estimate") -> "Estimate":
        if self.draws is None or other.draws is None:
            return Estimate(self.mean - other.mean, None)
        return Estimate(self.mean - other.mean, self.draws - other.draws)

    def p_value(self) -> float | None:
        """Two-sided, against a true value of 0."""
        if self.draws is None:
            return None
        rarer = min((self.draws <= 0).sum(), (self.draws >= 0).sum())
        return min(2 * float(rarer + 1) / (len(self.draws) + 1), 1.0)


def estimates(
    systems: Sequence[Sequence[Sample]], metrics: Sequence[str], seed: int = 0
) -> list[dict[str, Estimate]]:
    """Each system's mean over its seeds. The samples' items must be in the same order.

    A draw resamples the items, the same ones for all systems (Koehn, 2004). With several seeds it
    adds their standard error times a draw from Student's t.
    """
    found = []
    for number, samples in enumerate(systems):
        resampled = [_resampled(sample.statistics, seed) for sample in samples]
        rng, by_metric = np.random.default_rng([seed, number + 1]), {}
        for metric in metrics:
            scores, draws = [sample.scores[metric] for sample in samples], None
            if all(metric in one for one in resampled):
                draws = np.mean([one[metric] for one in resampled], 0)
            if (count := len(scores)) > 1:
                noise = np.std(scores, ddof=1) / count**0.5 * rng.standard_t(count - 1, RESAMPLES)
                draws = noise + (np.mean(scores) if draws is None else draws)
            by_metric[metric] = Estimate(float(np.mean(scores)), draws)
        found.append(by_metric)
    return found


def _resampled(statistics: Statistics, seed: int) -> dict[str, np.ndarray]:
    if not statistics:
        return {}
    rng, items = np.random.default_rng([seed, 0]), len(next(iter(statistics.values())))
    sums: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    for _ in range(RESAMPLES // _AT_ONCE):
        drawn = rng.integers(items, size=(_AT_ONCE, items))
        times = np.array([np.bincount(row, minlength=items) for row in drawn], float)
        for name, rows in statistics.items():
            sums[name].append(times @ rows)
    return scores_of_sums({name: np.concatenate(parts) for name, parts in sums.items()}, items)
