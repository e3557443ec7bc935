"""The metrics of variety, which belong to all outputs together."""

import itertools
from collections.abc import Collection, Sequence

from nwsil.errors import InputError
from nwsil.evaluation.metrics.set_bleu import self_bleu

DISTINCTS = ("Distinct", "Distinct-1", "Distinct-2")
SELF_BLEUS = tuple(f"Self-BLEU-{order}" for order in range(2, 6))
SET_METRICS = (*DISTINCTS, *SELF_BLEUS)  # They belong to all outputs together, not to an item.


def set_scores(names: Collection[str], sentences: Sequence[Sequence[str]]) -> dict[str, float]:
    """The scores of the `names` that are `SET_METRICS`, out of 100.

    >>> set_scores(["Distinct", "Distinct-1"], [["a", "cat"], ["a", "dog"]])
    {'Distinct': 100.0, 'Distinct-1': 75.0}
    """
    scores = {}
    for order, name in enumerate(DISTINCTS):
        if name in names:
            parts = (zip(*(x[n:] for n in range(order)), strict=False) for x in sentences)
            units = list(itertools.chain(*parts) if order else map(tuple, sentences))
            scores[name] = 100 * len(set(units)) / max(len(units), 1)
    if set(SELF_BLEUS) & set(names):
        if len(sentences) < 2:
            raise InputError("Self-BLEU compares outputs with each other. Give at least two.")
        means = 100 * self_bleu(sentences).mean(0)[1:]
        scores |= {x: float(y) for x, y in zip(SELF_BLEUS, means, strict=True) if x in names}
    return scores
