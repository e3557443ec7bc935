"""How far raters agree."""

import numpy as np


def ordinal_alpha(counts: np.ndarray) -> float | None:
    """Krippendorff's alpha for ordered ratings: 1 is full agreement, and 0 is chance.

    `counts[i, r]` raters gave the text `i` the rating `r`. The result is None where alpha is not
    defined: if no text was rated twice, or all ratings are the same.

    >>> ordinal_alpha(np.array([[2, 0], [0, 2]]))
    1.0
    """
    counts = counts[counts.sum(1) > 1]
    totals = counts.sum(0)
    ranks = np.cumsum(totals) - totals / 2
    distance = (ranks[:, None] - ranks) ** 2
    expected = totals @ distance @ totals
    if not expected:
        return None
    observed = (((counts @ distance) * counts).sum(1) / (counts.sum(1) - 1)).sum()
    return float(1 - (totals.sum() - 1) * observed / expected)


def exact_agreement(counts: np.ndarray) -> float | None:
    """The share of pairs of ratings of one text that are equal."""
    pairs = counts.sum(1) @ (counts.sum(1) - 1)
    return float((counts * (counts - 1)).sum() / pairs) if pairs else None
