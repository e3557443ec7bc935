"""Captions that stop in mid-phrase ("a man with a"), the usual way to game an n-gram reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Not words that end sound captions too, such as "outside", "by" (passing by) or "can".
DANGLING_WORDS: frozenset[str] = frozenset().union(
    ("a", "an", "the", "its", "their"),
    ("of", "with", "in", "on", "at", "to", "for", "from", "into", "onto", "upon", "near"),
    ("under", "beside", "between", "among", "against", "atop", "during", "toward", "towards"),
    ("and", "or", "but", "while", "as", "that", "which", "who"),
    ("is", "are", "am", "was", "were", "be", "been", "being", "has", "have", "had"),
)


def cut_off_share(hypotheses: Sequence[Sequence[str]]) -> float:
    """The share of captions that are empty or end on a dangling word.

    >>> cut_off_share([["a", "man", "with", "a"], ["a", "man"]])
    0.5
    """
    cut_off = sum(not words or words[-1] in DANGLING_WORDS for words in hypotheses)
    return cut_off / max(len(hypotheses), 1)


def cut_off_samples(dangling: Sequence[int], tokens: Any, words: Any) -> dict[str, Any]:
    """The same inside the step, on ids. A sample that never ended is cut off too.

    `tokens` are `[..., length]`, and `words` counts those of each sample before its EOS.

    >>> cut_off_samples([7], np.array([[5, 7, 2], [7, 5, 2], [5, 5, 5]]), np.array([2, 2, 3]))
    {'cut_off': array([ True, False,  True])}
    """
    is_last = words[..., None] - 1 == np.arange(length := tokens.shape[-1])
    dangles = is_last & (tokens[..., None] == np.array(dangling, np.int32)).any(-1)
    return {"cut_off": dangles.any(-1) | (words == 0) | (words == length)}
