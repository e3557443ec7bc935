"""BLEU, CIDEr-D and ROUGE-L on tokenised text: unscaled, and equal to the COCO tools' values."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.errors import InputError

Hypotheses = Sequence[Sequence[str]]
References = Sequence[Sequence[Sequence[str]]]

_MAX_ORDER = 4
_CIDER_SIGMA = 6.0
_ROUGE_BETA = 1.2
# The COCO tools add these to the two sides of BLEU's ratios, so that none is 0 or undefined.
_ABOVE, _BELOW = 1e-15, 1e-9


class _Counts(NamedTuple):
    """An entry for each distinct n-gram of each sentence, for one order."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray
    key: np.ndarray  # the same for the same n-gram in the same item


def bleu(hypotheses: Hypotheses, references: References) -> list[float]:
    """Corpus BLEU-1 to BLEU-4 (Papineni et al., 2002), with the closest reference length.

    >>> [round(x, 3) for x in bleu([["a", "red", "cat"]], [[["a", "red", "dog"]]])[:2]]
    [0.667, 0.577]
    """
    _check(hypotheses, references)
    closest = sum(
        min((abs(len(reference) - len(words)), len(reference)) for reference in group)[1]
        for words, group in zip(hypotheses, references, strict=True)
    )
    ratio = (sum(map(len, hypotheses)) + _ABOVE) / (closest + _BELOW)
    brevity = math.exp(min(0.0, 1 - 1 / ratio))
    scores, product = [], 1.0
    for order, (ours, theirs) in enumerate(_count_ngrams(hypotheses, references), 1):
        our_entries, their_entries = _shared(ours, theirs)
        allowed = np.zeros_like(ours.times)
        np.maximum.at(allowed, our_entries, theirs.times[their_entries])
        correct = int(np.minimum(ours.times, allowed).sum())
        product *= (correct + _ABOVE) / (int(ours.times.sum()) + _BELOW)
        scores.append(brevity * product ** (1 / order))
    return scores


def cider_d(hypotheses: Hypotheses, references: References) -> np.ndarray:
    """CIDEr-D of each item (Vedantam et al., 2015), from 0 to 10.

    Document frequencies come from `references`, so a corpus of one item scores 0.
    """
    _check(hypotheses, references)
    items, item_of = len(hypotheses), _item_of_reference(references)
    similarity = np.zeros(len(item_of))
    for ours, theirs in _count_ngrams(hypotheses, references):
        _, once_per_item = np.unique(theirs.key, return_index=True)
        frequency = np.bincount(theirs.gram[once_per_item], minlength=ours.gram.max(initial=0) + 1)
        idf = np.log(items / np.maximum(frequency, 1))
        our_weights, their_weights = ours.times * idf[ours.gram], theirs.times * idf[theirs.gram]
        our_entries, their_entries = _shared(ours, theirs)
        matched = their_weights[their_entries]
        clipped = np.minimum(our_weights[our_entries], matched) * matched
        overlap = np.bincount(theirs.sentence[their_entries], clipped, len(item_of))
        norms = np.sqrt(
            np.bincount(ours.sentence, our_weights**2, items)[item_of]
            * np.bincount(theirs.sentence, their_weights**2, len(item_of))
        )
        similarity += overlap / np.where(norms > 0, norms, 1)
    gap = _lengths(hypotheses)[item_of] - _lengths(list(itertools.chain(*references)))
    similarity *= np.exp(-(gap**2) / (2 * _CIDER_SIGMA**2))
    return 10 / _MAX_ORDER * np.bincount(item_of, similarity, items) / _lengths(references)


def rouge_l(hypotheses: Hypotheses, references: References) -> np.ndarray:
    """ROUGE-L of each item (Lin, 2004), from the best precision and the best recall."""
    _check(hypotheses, references)
    scores = np.zeros(len(hypotheses))
    for item, (words, group) in enumerate(zip(hypotheses, references, strict=True)):
        # As in the COCO tools, an empty sentence is one empty word.
        words, group = words or [""], [reference or [""] for reference in group]
        common = _common_subsequence_lengths(words, group)
        precision = max(common) / len(words)
        recall = max(n / len(reference) for n, reference in zip(common, group, strict=True))
        if precision:
            weight = _ROUGE_BETA**2
            scores[item] = (1 + weight) * precision * recall / (recall + weight * precision)
    return scores


def _common_subsequence_lengths(words: Sequence[str], others: Hypotheses) -> list[int]:
    """Bit-parallel LCS (Hyyrö, 2004): a row of the usual table is one integer."""
    places: dict[str, int] = {}
    for position, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << position
    ones = (1 << len(words)) - 1
    lengths = []
    for other in others:
        row = ones  # a zero bit marks each position at which the row's value rises
        for word in other:
            if matches := row & places.get(word, 0):
                row = (row + matches) | (row - matches)
        lengths.append(len(words) - (row & ones).bit_count())
    return lengths


def _count_ngrams(
    hypotheses: Hypotheses, references: References
) -> Iterator[tuple[_Counts, _Counts]]:
    """The counts of the hypotheses and of the references, for each order in turn."""
    sentences = [*hypotheses, *itertools.chain(*references)]
    words = list(itertools.chain.from_iterable(sentences))
    ids = {word: index for index, word in enumerate(dict.fromkeys(words))}
    tokens = np.fromiter(map(ids.__getitem__, words), np.int64, len(words))
    items, base, lengths = len(hypotheses), len(words) + 1, _lengths(sentences)
    item_of = np.concatenate([np.arange(items), _item_of_reference(references)])
    sentence_of = np.repeat(np.arange(len(sentences)), lengths)
    ends = np.cumsum(lengths)[sentence_of]
    starts, grams = np.arange(len(words)), tokens
    for order in range(1, _MAX_ORDER + 1):
        if order > 1:
            fits = starts + order <= ends[starts]
            starts = starts[fits]
            # Numbering n-grams afresh at each order keeps ids exact and below `base`.
            _, grams = np.unique(
                grams[fits] * base + tokens[starts + order - 1], return_inverse=True
            )
        entries, times = np.unique(sentence_of[starts] * base + grams, return_counts=True)
        sentence, gram = np.divmod(entries, base)
        key, cut = item_of[sentence] * base + gram, np.searchsorted(sentence, items)
        yield (
            _Counts(sentence[:cut], gram[:cut], times[:cut], key[:cut]),
            _Counts(sentence[cut:] - items, gram[cut:], times[cut:], key[cut:]),
        )


def _shared(ours: _Counts, theirs: _Counts) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of entries with the same item and n-gram. Our keys are sorted and distinct."""
    positions = np.searchsorted(ours.key, theirs.key)
    their_entries = np.flatnonzero(np.append(ours.key, -1)[positions] == theirs.key)
    return positions[their_entries], their_entries


def _item_of_reference(references: References) -> np.ndarray:
    return np.repeat(np.arange(len(references)), _lengths(references))


def _lengths(sequences: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def _check(hypotheses: Hypotheses, references: References) -> None:
    if len(hypotheses) != len(references):
        raise InputError(
            f"There are {len(hypotheses)} hypotheses but references for {len(references)}. "
            "Give one list of references per hypothesis."
        )
    for item, (words, group) in enumerate(zip(hypotheses, references, strict=True)):
        if not group:
            raise InputError(f"Item {item} has no references. Give each at least one.")
        # A string is a sequence of strings too, and would be scored letter by letter.
        if isinstance(words, str) or any(isinstance(reference, str) for reference in group):
            raise InputError(f"Item {item} holds a string. Give each sentence as a list of words.")
