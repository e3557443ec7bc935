"""Captions that stop in mid-phrase ("a man with a"), the usual way to game an n-gram reward."""

from collections.abc import Sequence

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
