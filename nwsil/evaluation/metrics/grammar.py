"""Two faults of English captions that rewards breed: a missing end, and a missing noun.

Both are found from lists of words, so they miss others, and say nothing of another language.
"""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

_ARTICLES = frozenset({"a", "an", "the"})
_PREPOSITIONS: frozenset[str] = frozenset().union(
    ("of", "with", "in", "on", "at", "to", "for", "from", "into", "onto", "upon", "near"),
    ("under", "beside", "between", "among", "against", "atop", "during", "toward", "towards"),
)
# Not words that end sound captions too, such as "outside", "by" (passing by) or "can".
DANGLING_WORDS = _ARTICLES.union(
    _PREPOSITIONS,
    ("its", "their", "and", "or", "but", "while", "as", "that", "which", "who"),
    ("is", "are", "am", "was", "were", "be", "been", "being", "has", "have", "had"),
)
# Not those that are nouns too, such as "building", "painting" or "crossing".
_PARTICIPLES: frozenset[str] = frozenset().union(
    ("sitting", "standing", "laying", "lying", "sleeping", "walking", "running", "riding"),
    ("flying", "driving", "parked", "holding", "carrying", "wearing", "using", "playing"),
    ("eating", "grazing", "talking", "looking", "hitting", "swinging", "throwing", "jumping"),
    ("traveling", "posing", "hanging", "filled", "topped", "covered", "doing", "taking"),
)


def is_cut_off(words: Sequence[str]) -> bool:
    """Whether a caption is empty, or stops in mid-phrase.

    >>> is_cut_off("a man with a".split()), is_cut_off("a man".split())
    (True, False)
    """
    return not words or words[-1] in DANGLING_WORDS


def is_broken(words: Sequence[str]) -> bool:
    """Whether an article has lost its noun, and the caption goes on.

    >>> is_broken("a man on a talking on a phone".split()), is_broken("a talking bird".split())
    (True, False)
    """
    return any(
        word in _ARTICLES
        and (second in DANGLING_WORDS or (second in _PARTICIPLES and third in DANGLING_WORDS))
        for word, second, third in itertools.zip_longest(words, words[1:], words[2:])
    )


_CHECKS = {"Cut-off": is_cut_off, "Broken": is_broken}
FAULTS = tuple(_CHECKS)


def fault_statistics(
    names: Collection[str], captions: Sequence[Sequence[str]]
) -> dict[str, np.ndarray]:
    """For those of `names` that are `FAULTS`: 100 for each caption that has it, else 0."""
    return {x: 100.0 * np.array(list(map(_CHECKS[x], captions))) for x in FAULTS if x in names}
