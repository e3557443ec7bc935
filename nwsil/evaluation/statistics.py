"""Corpus scores as functions of sums over items, so that the items can be resampled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nwsil.evaluation.metrics.ngrams import bleu_of
from nwsil.evaluation.metrics.sacre import SACRE_METRICS, sacre_score

Statistics = Mapping[str, np.ndarray]
"""By name: `[items]` scores whose mean is the corpus's, or `[items, counts]` to add up."""


def scores_of_sums(sums: Statistics, items: int) -> dict[str, np.ndarray]:
    """The scores, out of 100, of each row of `sums`. A row adds up `items` items."""
    scores: dict[str, np.ndarray] = {}
    for name, rows in sums.items():
        if name == "BLEU":
            scores |= {f"BLEU-{n}": 100 * one for n, one in enumerate(bleu_of(rows).T, 1)}
        elif name.endswith("-BLEU"):
            scores[name] = 100 * bleu_of(rows)[:, -1]
        elif name == "Perplexity":
            scores[name] = np.exp(rows[:, 0] / rows[:, 1])
        elif name in ("CHAIR-i", "Slot-Errors"):
            scores[name] = 100 * rows[:, 0] / np.maximum(rows[:, 1], 1e-9)
        elif name in SACRE_METRICS:
            scores[name] = np.array([sacre_score(name, row) for row in rows])
        else:
            scores[name] = rows / items
    return scores


def corpus_scores(statistics: Statistics) -> dict[str, float]:
    """
    >>> corpus_scores({"CIDEr": np.array([80.0, 100.0])})
    {'CIDEr': 90.0}
    """
    return {
        metric: float(score[0])
        for name, rows in statistics.items()
        for metric, score in scores_of_sums({name: rows.sum(0, keepdims=True)}, len(rows)).items()
    }


def by_item(columns: Statistics) -> list[dict[str, Any]]:
    """Plain values, in a record for each item."""
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
