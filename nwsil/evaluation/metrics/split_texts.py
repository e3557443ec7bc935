"""Texts as sentences of word ids, and the pairs of sentences that are worth matching."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.tokenizers.sentence_splitting import NEGATIONS, Sentences
from nwsil.evaluation.idf import IdfTable
from nwsil.rewards import matching

KEPT = 2  # Of the other text's sentences, for each sentence.
_PLACE_WEIGHT = 1e-4  # Among equal sentences, each keeps those at its own place.


class SentencePairs(NamedTuple):
    """Parallel arrays: a pair of texts, in rising order, and a sentence's place in each text."""

    problem: np.ndarray
    i: np.ndarray
    j: np.ndarray


class SplitTexts:
    """Some texts, with all that Wasserstein-F knows of their words.

    Attributes:
      sentences: the word ids of every sentence, text after text.
      texts: each text's rows of `sentences`.
      vectors: `[words, dim]`.
      mass: `[words]`.
      negates: `[words]`.
      total_mass: `[texts]`.
      filler: `[texts]`, as in `Sentences`.
      topics: `[texts, dim + 1]` unit vectors.
    """

    def __init__(
        self,
        texts: Sequence[Sentences],
        vectors_of: Callable[[list[str]], np.ndarray],
        table: IdfTable,
    ) -> None:
        from scipy.sparse import csr_array  # Slow to import, so only on first use.

        sentences = list(itertools.chain(*texts))
        words = sorted(set().union(*sentences))
        ids = {word: index for index, word in enumerate(words)}
        self.sentences = Ragged.of([[ids[word] for word in one] for one in sentences])
        self.texts = Ragged.ranges(list(map(len, texts)))
        self.vectors = vectors_of(words)
        self.mass = matching.unnormalised_masses(table.weights(words), np.log(table.items))
        self.negates = np.array([word in NEGATIONS for word in words], bool)

        def word_counts(offsets: np.ndarray) -> csr_array:
            values = self.sentences.values
            entries = np.ones(len(values), np.float32), values, offsets
            counts = csr_array(entries, shape=(len(offsets) - 1, len(words)), copy=True)
            counts.sum_duplicates()
            return counts

        terms = matching.topic_terms(self.vectors, self.mass)
        by_text = word_counts(self.sentences.offsets[self.texts.offsets])
        self.total_mass = by_text @ self.mass
        self.filler = np.array([text.filler for text in texts], np.float32)
        self.topics = matching.unit_topics(by_text.sign() @ terms)
        self._by_sentence = word_counts(self.sentences.offsets).sign()
        self._terms = terms

    def pairs(self, xs: np.ndarray, ys: np.ndarray) -> SentencePairs:
        """For each pair of the texts `xs` and `ys`, every sentence with its nearest in the other.

        Nearness is the cosine of the sentences' topics, which costs far less than transport.
        """
        lengths = self.texts.lengths
        n, m = lengths[xs], lengths[ys]
        is_pruned = np.minimum(n, m) > KEPT
        counts = np.where(is_pruned, 0, n * m)
        problem = np.repeat(np.arange(len(xs)), counts)
        cell = np.arange(len(problem)) - (np.cumsum(counts) - counts)[problem]
        found = [np.stack([problem, *np.divmod(cell, m[problem])])]
        if is_pruned.any():
            topics = matching.unit_topics(self._by_sentence @ self._terms)
            for row in np.flatnonzero(is_pruned):
                i, j = _nearest(topics[self.texts.row(xs[row])], topics[self.texts.row(ys[row])])
                found.append(np.stack([np.full_like(i, row), i, j]))
        pairs = np.concatenate(found, 1)
        return SentencePairs(*pairs[:, np.argsort(pairs[0], kind="stable")])

    def padded(self, rows: np.ndarray) -> tuple[np.ndarray, matching.Sentence]:
        """The word ids of some sentences, and their masses."""
        offsets = self.sentences.offsets
        ids, mask = self.sentences.padded(rows, (offsets[rows + 1] - offsets[rows]).max())
        return ids, matching.Sentence.of(ids, mask, self.mass, self.negates)


def _nearest(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    apart = abs(np.linspace(0, 1, len(x))[:, None] - np.linspace(0, 1, len(y)))
    distance = _PLACE_WEIGHT * apart - x @ y.T
    kept = np.zeros(distance.shape, bool)
    for axis in (0, 1):
        nearest = np.argpartition(distance, KEPT - 1, axis).take(range(KEPT), axis)
        np.put_along_axis(kept, nearest, True, axis)
    return np.nonzero(kept)
