"""BLEU, CIDEr-D and ROUGE-L on tokenised text: unscaled, and equal to the COCO tools' values."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.errors import InputError
from nwsil.evaluation.idf import IdfTable

Hypotheses = Sequence[Sequence[str]]
References = Sequence[Sequence[Sequence[str]]]

_MAX_ORDER = 4
_CIDER_SIGMA = 6.0
_ROUGE_BETA = 1.2
# The COCO tools add these to the two sides of BLEU's ratios, so that none is 0 or undefined.
_ABOVE, _BELOW = 1e-15, 1e-9


class _Counts(NamedTuple):
    """An entry for each distinct n-gram of each sentence."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray
    key: np.ndarray  # the same for the same n-gram in the same item


class _Order(NamedTuple):
    """The n-grams of one length. `our_entries` and `their_entries` pair up those that match."""

    ours: _Counts
    theirs: _Counts
    our_entries: np.ndarray
    their_entries: np.ndarray
    places: np.ndarray  # where each distinct n-gram occurs once in the text


class Ngrams:
    """The n-grams of each item's hypothesis and references, counted once for every metric."""

    def __init__(self, hypotheses: Hypotheses, references: References) -> None:
        _check(hypotheses, references)
        sentences = [*hypotheses, *itertools.chain(*references)]
        self._words = list(itertools.chain.from_iterable(sentences))
        self._items, self._group_sizes = len(hypotheses), _lengths(references)
        self._item_of = np.repeat(np.arange(self._items), self._group_sizes)
        lengths = _lengths(sentences)
        self._our_lengths, self._their_lengths = np.split(lengths, [self._items])
        self._orders = list(_count(self._words, lengths, self._items, self._item_of))

    def bleu_statistics(self) -> np.ndarray:
        """`[items, 10]`: matches and n-grams of each order, the length, and the closest one."""
        matches, totals = [], []
        for ours, theirs, our_entries, their_entries, _ in self._orders:
            allowed = np.zeros_like(ours.times)
            np.maximum.at(allowed, our_entries, theirs.times[their_entries])
            matches.append(np.bincount(ours.sentence, np.minimum(ours.times, allowed), self._items))
            totals.append(np.bincount(ours.sentence, ours.times, self._items))
        gaps = np.abs(self._their_lengths - self._our_lengths[self._item_of])
        ranked = self._their_lengths[np.lexsort((self._their_lengths, gaps, self._item_of))]
        closest = ranked[np.cumsum(self._group_sizes) - self._group_sizes]
        return np.column_stack([*matches, *totals, self._our_lengths, closest]).astype(np.int64)

    def cider_d(self, table: IdfTable | None = None) -> np.ndarray:
        """CIDEr-D of each item (Vedantam et al., 2015), from 0 to 10.

        Without `table`, document frequencies come from the references, so one item scores 0.
        """
        items, item_of = self._items, self._item_of
        similarity = np.zeros(len(item_of))
        for order, (ours, theirs, our_entries, their_entries, _) in enumerate(self._orders, 1):
            if table:
                idf = table.weights(self._spellings(order))
            else:
                idf = np.log(items / np.maximum(self._frequencies(order), 1))
            our_weights, their_weights = (side.times * idf[side.gram] for side in (ours, theirs))
            matched = their_weights[their_entries]
            clipped = np.minimum(our_weights[our_entries], matched) * matched
            overlap = np.bincount(theirs.sentence[their_entries], clipped, len(item_of))
            norms = np.sqrt(
                np.bincount(ours.sentence, our_weights**2, items)[item_of]
                * np.bincount(theirs.sentence, their_weights**2, len(item_of))
            )
            similarity += overlap / np.where(norms > 0, norms, 1)
        gap = self._our_lengths[item_of] - self._their_lengths
        similarity *= np.exp(-(gap**2) / (2 * _CIDER_SIGMA**2))
        return 10 / _MAX_ORDER * np.bincount(item_of, similarity, items) / self._group_sizes

    def idf_table(self, max_order: int = _MAX_ORDER) -> IdfTable:
        """Of the references. It leaves out what occurs once, which weighs the same as unseen."""
        counts = itertools.chain.from_iterable(
            zip(self._spellings(order), self._frequencies(order).tolist(), strict=True)
            for order in range(1, max_order + 1)
        )
        return IdfTable(self._items, {gram: count for gram, count in counts if count > 1})

    def _frequencies(self, order: int) -> np.ndarray:
        _, theirs, _, _, places = self._orders[order - 1]
        keys = np.sort(theirs.key)
        once_per_item = keys[np.diff(keys, prepend=-1) > 0]
        return np.bincount(once_per_item % (len(self._words) + 1), minlength=len(places))

    def _spellings(self, order: int) -> list[str]:
        places = self._orders[order - 1].places.tolist()
        return [" ".join(self._words[place : place + order]) for place in places]


def bleu_of(statistics: np.ndarray) -> np.ndarray:
    """`[..., 4]` BLEU-1 to BLEU-4 (Papineni et al., 2002), of one item's statistics or their sum.

    >>> ngrams = Ngrams([["a", "red", "cat"]], [[["a", "red", "dog"]]])
    >>> bleu_of(ngrams.bleu_statistics().sum(0))[:2].round(3).tolist()
    [0.667, 0.577]
    """
    matches, totals, length, closest = np.split(statistics, [4, 8, 9], axis=-1)
    brevity = np.exp(np.minimum(0, 1 - (closest + _BELOW) / (length + _ABOVE)))
    products = np.cumprod((matches + _ABOVE) / (totals + _BELOW), axis=-1)
    return brevity * products ** (1 / np.arange(1, _MAX_ORDER + 1))


def rouge_l(hypotheses: Hypotheses, references: References) -> np.ndarray:
    """ROUGE-L of each item (Lin, 2004), from the best precision and the best recall."""
    _check(hypotheses, references)
    scores = np.zeros(len(hypotheses))
    for item, (words, group) in enumerate(zip(hypotheses, references, strict=True)):
        # As in the COCO tools, an empty sentence is one empty word.
        words, group = words or [""], [reference or [""] for reference in group]
        common = common_subsequence_lengths(words, group)
        precision = max(common) / len(words)
        recall = max(n / len(reference) for n, reference in zip(common, group, strict=True))
        if precision:
            weight = _ROUGE_BETA**2
            scores[item] = (1 + weight) * precision * recall / (recall + weight * precision)
    return scores


def common_subsequence_lengths(words: Sequence[str], others: Hypotheses) -> list[int]:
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


def _count(
    words: list[str], lengths: np.ndarray, items: int, item_of_reference: np.ndarray
) -> Iterator[_Order]:
    """`words` are those of the hypotheses and then of the references, in sentences of `lengths`."""
    ids = {word: index for index, word in enumerate(dict.fromkeys(words))}
    tokens = np.fromiter(map(ids.__getitem__, words), np.int64, len(words))
    item_of, base = np.concatenate([np.arange(items), item_of_reference]), len(words) + 1
    sentence_of = np.repeat(np.arange(len(lengths)), lengths)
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
        places = np.zeros(grams.max(initial=-1) + 1, np.int64)
        places[grams] = starts
        entries, times = np.unique(sentence_of[starts] * base + grams, return_counts=True)
        sentence, gram = np.divmod(entries, base)
        key, cut = item_of[sentence] * base + gram, np.searchsorted(sentence, items)
        ours = _Counts(sentence[:cut], gram[:cut], times[:cut], key[:cut])
        theirs = _Counts(sentence[cut:] - items, gram[cut:], times[cut:], key[cut:])
        positions = np.searchsorted(ours.key, theirs.key)  # Our keys are sorted and distinct.
        their_entries = np.flatnonzero(np.append(ours.key, -1)[positions] == theirs.key)
        yield _Order(ours, theirs, positions[their_entries], their_entries, places)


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
