"""The classifier that scores style transfer. No training signal ever comes from it."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse, special

Sentences = Sequence[Sequence[str]]

_PENALTY = 0.25
_ITERATIONS = 150


class StyleClassifier:
    """Logistic regression on words and pairs of words, so that it shares no flaw with a CNN.

    >>> classifier = StyleClassifier([["bad", "food"], ["good", "food"]], np.array([0, 1]))
    >>> classifier.styles([["good"], ["so", "bad"]]).tolist()
    [1, 0]
    """

    def __init__(self, sentences: Sentences, styles: np.ndarray) -> None:
        features = dict.fromkeys(itertools.chain.from_iterable(map(_features, sentences)))
        self._columns = dict(zip(features, itertools.count()))
        counts, signs = self._counts(sentences), 2.0 * styles - 1
        # Both styles weigh the same, however many examples each has.
        shares = (len(styles) / 2 / np.bincount(styles))[styles]

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margins = signs * (counts @ weights)
            value = _PENALTY / 2 * weights @ weights - shares @ special.log_expit(margins)
            return value, _PENALTY * weights - counts.T @ (shares * signs * special.expit(-margins))

        start, options = np.zeros(len(self._columns)), {"maxiter": _ITERATIONS, "maxcor": 5}
        self._weights = optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", options=options
        ).x

    def styles(self, sentences: Sentences) -> np.ndarray:
        return (self._counts(sentences) @ self._weights > 0).astype(int)

    def _counts(self, sentences: Sentences) -> sparse.csr_array:
        known = self._columns
        rows = [[known[one] for one in _features(words) if one in known] for words in sentences]
        columns = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        parts = np.ones(len(columns)), columns, np.cumsum([0, *map(len, rows)])
        return sparse.csr_array(parts, (len(rows), len(known)))


def _features(words: Sequence[str]) -> list:
    return [None, *words, *itertools.pairwise(words)]  # None is the bias.
