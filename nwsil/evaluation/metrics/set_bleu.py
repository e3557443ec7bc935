"""BLEU of each sentence against a whole set, and Self-BLEU, as Texygen defines them.

The values are NLTK's `sentence_bleu` with smoothing method 1. A set of references acts only
through its lengths and the highest count of each n-gram, so one sort for each order serves all
sentences.
"""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.errors import InputError

Sentences = Sequence[Sequence[Hashable]]

_NO_MATCH = 0.1  # What smoothing method 1 counts for an order without a match.


class _Counts(NamedTuple):
    """An entry for each distinct n-gram of each sentence, sorted by n-gram and then sentence."""

    gram: np.ndarray
    sentence: np.ndarray
    times: np.ndarray


def set_bleu(hypotheses: Sentences, references: Sentences, *, max_order: int = 5) -> np.ndarray:
    """Each hypothesis's BLEU-1 to BLEU-`max_order`, from 0 to 1, against all the references.

    Args:
      hypotheses: sentences, each a list of words or ids.
      references: the same.
      max_order: the longest n-gram.

    Returns:
      `[hypotheses, max_order]`. Texygen's BLEU-n is the mean of column `n - 1`.

    >>> references = [["a", "red", "dog"], ["my", "old", "cat"]]
    >>> set_bleu([["a", "red", "cat"]], references, max_order=2).round(3).tolist()
    [[1.0, 0.707]]
    """
    if not len(references):
        raise InputError("BLEU needs at least one reference.")
    count = len(hypotheses)
    tokens, lengths = _numbered([*hypotheses, *references])
    matches = []
    for gram, sentence, times in _shared_ngrams(tokens, lengths, max_order):
        most = np.zeros(len(gram) and gram[-1] + 1, times.dtype)
        np.maximum.at(most, gram, times * (sentence >= count))
        matches.append(np.bincount(sentence, np.minimum(times, most[gram]), len(lengths))[:count])
    sizes = lengths[:count]
    return _scores(matches, sizes, _closest(sizes, np.bincount(lengths[count:]), itself=0))


def self_bleu(sentences: Sentences, *, max_order: int = 5) -> np.ndarray:
    """Each sentence's `set_bleu` against all the others. It rises with their number.

    A sentence is never its own reference, but a second copy of it is.

    >>> self_bleu([["a", "cat"], ["a", "dog"], ["a", "dog"]], max_order=1).ravel().tolist()
    [0.5, 1.0, 1.0]
    """
    if len(sentences) < 2:
        raise InputError(f"Self-BLEU needs at least two sentences, and got {len(sentences)}.")
    tokens, lengths = _numbered(sentences)
    matches = []
    for gram, sentence, times in _shared_ngrams(tokens, lengths, max_order):
        # The k-th occurrence in a sentence is matched if two sentences have k occurrences.
        matched, level = np.zeros(len(lengths)), 1
        while len(gram):
            kept = (times >= level) & (np.bincount(gram, times >= level)[gram] > 1)
            matched += np.bincount(sentence[kept], minlength=len(lengths))
            kept &= times > level
            gram, sentence, times, level = gram[kept], sentence[kept], times[kept], level + 1
        matches.append(matched)
    return _scores(matches, lengths, _closest(lengths, np.bincount(lengths), itself=1))


def _numbered(sentences: Sentences) -> tuple[np.ndarray, np.ndarray]:
    """All words as numbers, and the sentences' lengths."""
    if any(issubclass(kind, str | bytes) for kind in set(map(type, sentences))):
        raise InputError("A sentence is a string. Give each as a list of words.")
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    numbers: dict[Hashable, int] = collections.defaultdict(itertools.count().__next__)
    words = map(numbers.__getitem__, itertools.chain.from_iterable(sentences))
    return np.fromiter(words, np.int64, lengths.sum()), lengths


def _shared_ngrams(tokens: np.ndarray, lengths: np.ndarray, max_order: int) -> Iterator[_Counts]:
    """The counts for each order in turn, less n-grams that extend one of a single sentence."""
    if max_order < 1:
        raise InputError(f"`max_order` must be at least 1, not {max_order}.")
    sentence_of = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    following, base = np.append(tokens[1:], -1), int(tokens.max(initial=0)) + 1
    following[np.cumsum(lengths[lengths > 0]) - 1] = -1
    places, keys = np.arange(len(tokens)), tokens  # Where each n-gram ends, and what it is.
    for _ in range(max_order):
        keys, places = _sorted(keys, places, len(tokens).bit_length())
        sentence = sentence_of[places]
        new_gram = np.diff(keys, prepend=-1) != 0
        gram = np.cumsum(new_gram) - 1
        firsts = np.flatnonzero(new_gram | (np.diff(sentence, prepend=-1) != 0))
        counts = _Counts(gram[firsts], sentence[firsts], np.diff(firsts, append=len(keys)))
        yield counts
        word = following[places]
        kept = np.flatnonzero((np.bincount(counts.gram) > 1)[gram] & (word >= 0))
        keys, places = gram[kept] * base + word[kept], places[kept] + 1


def _sorted(keys: np.ndarray, places: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """By key and then place. Where both fit in one number, a plain sort is much the fastest."""
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.lexsort((places, keys))
        return keys[order], places[order]
    both = keys << bits | places
    both.sort()
    return both >> bits, both & (1 << bits) - 1


def _closest(lengths: np.ndarray, available: np.ndarray, itself: int) -> np.ndarray:
    """The nearest length of a reference, the shorter of two. `available` counts each length."""
    sizes, inverse = np.unique(lengths, return_inverse=True)
    others = np.flatnonzero(available)
    distance = np.abs(sizes[:, None] - others).astype(float)
    distance[(distance == 0) & (available[others] <= itself)] = np.inf
    return others[distance.argmin(1)][inverse]


def _scores(matches: list[np.ndarray], lengths: np.ndarray, closest: np.ndarray) -> np.ndarray:
    matched, orders = np.array(matches), np.arange(1, len(matches) + 1)[:, None]
    precision = np.where(matched > 0, matched, _NO_MATCH) / np.maximum(lengths - orders + 1, 1)
    brevity = np.minimum(1 - closest / np.maximum(lengths, 1), 0)
    return (np.exp(np.cumsum(np.log(precision), 0) / orders + brevity) * (matched[0] > 0)).T
