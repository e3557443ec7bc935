"""Wasserstein-F on text, in NumPy: `rewards.matching` on stacks of problems of about one size."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.tokenizers.sentence_splitting import Sentences
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.metrics.split_texts import SentencePairs, SplitTexts
from nwsil.evaluation.metrics.wasserstein import nested_rewards
from nwsil.rewards import matching
from nwsil.transport.numpy_ipot import numpy_ipot, size_groups

F_METRICS = ("Wasserstein-F", "Nested-Wasserstein-F")
_FIND_PLAN = partial(numpy_ipot, beta=0.2, iterations=40)

SplitGroups = Sequence[Sequence[Sentences]]


def wasserstein_f_scores(
    names: Collection[str],
    outputs: SplitGroups,
    references: SplitGroups,
    vectors_of: Callable[[list[str]], np.ndarray],
    table: IdfTable,
) -> dict[str, np.ndarray]:
    """Each item's score for the metrics in `names`. All items have equally many outputs."""
    rewards = f_rewards(outputs, references, vectors_of, table)
    counts = np.array(list(map(len, references)))
    scores = {"Wasserstein-F": rewards.mean(1).sum(1) / counts}
    if "Nested-Wasserstein-F" in names:
        nested = nested_rewards(rewards, np.full(len(rewards), rewards.shape[1]), counts)
        scores["Nested-Wasserstein-F"] = nested.mean(1)
    return {name: scores[name] for name in names}


def f_rewards(
    outputs: SplitGroups,
    references: SplitGroups,
    vectors_of: Callable[[list[str]], np.ndarray],
    table: IdfTable,
) -> np.ndarray:
    """`[items, outputs, references]`, with 0 past an item's own."""
    # Callers split each distinct text once, so equal texts are one object.
    distinct = {id(text): text for text in itertools.chain(*outputs, *references)}
    number = {key: row for row, key in enumerate(distinct)}
    texts = SplitTexts(list(distinct.values()), vectors_of, table)

    def rows_of(groups: SplitGroups) -> tuple[np.ndarray, np.ndarray]:
        rows = Ragged.of([[number[id(text)] for text in group] for group in groups])
        return rows.padded(np.arange(len(groups)), rows.lengths.max())

    xs, x_present = rows_of(outputs)
    ys, y_present = rows_of(references)
    present = x_present[:, :, None] & y_present[:, None]
    keys = xs[:, :, None].astype(np.int64) * len(distinct) + ys[:, None]
    problems, copies = np.unique(keys[present], return_inverse=True)
    rewards = np.zeros(present.shape)
    rewards[present] = Comparison(texts, *np.divmod(problems, len(distinct))).scores()[copies]
    return rewards


class Comparison:
    """Of each text in `xs` with the one at its place in `ys`. Both are rows of `texts`."""

    def __init__(self, texts: SplitTexts, xs: np.ndarray, ys: np.ndarray) -> None:
        self._texts = texts
        self._xs = xs
        self._ys = ys
        self._pairs: SentencePairs = texts.pairs(xs, ys)
        self._x = _Earnings(texts, xs, self._pairs.problem, self._pairs.i)
        self._y = _Earnings(texts, ys, self._pairs.problem, self._pairs.j)

    def scores(self) -> np.ndarray:
        earned = np.zeros(len(self._xs))
        by_pair = self.earned_by_pairs()
        earned[self._pairs.problem] = by_pair  # It stands where each text is one sentence.
        for problems, found in self.sentence_matchings(by_pair):
            earned[problems] = found.earned.sum((1, 2))
        texts = self._texts
        filler = matching.filler_mass(texts.filler[self._xs], texts.filler[self._ys])
        masses = texts.total_mass[self._xs] + filler, texts.total_mass[self._ys]
        return matching.f_score(earned, *masses, self.topics(), texts.texts.lengths[self._ys])

    def topics(self) -> np.ndarray:
        topics = self._texts.topics
        return np.einsum("pd,pd->p", topics[self._xs], topics[self._ys])

    def word_matchings(self) -> Iterator[tuple[np.ndarray, matching.Matching]]:
        """The inner problems: some of the pairs of sentences, and their matchings."""
        texts = self._texts
        lengths = texts.sentences.lengths
        for pairs in size_groups(lengths[self._x.rows], lengths[self._y.rows]):
            x_ids, x = texts.padded(self._x.rows[pairs])
            y_ids, y = texts.padded(self._y.rows[pairs])
            same = x_ids[:, :, None] == y_ids[:, None]
            cosine = matching.word_cosines(texts.vectors[x_ids], texts.vectors[y_ids], same)
            yield pairs, matching.match_words(cosine, x, y, _FIND_PLAN)

    def earned_by_pairs(self) -> np.ndarray:
        """Solves the inner problems, and notes each word's best earning."""
        by_pair = np.zeros(len(self._pairs.problem), np.float32)
        for pairs, found in self.word_matchings():
            earned = found.earned
            self._x.note(pairs, earned.sum(2))
            self._y.note(pairs, earned.sum(1))
            by_pair[pairs] = earned.sum((1, 2))
        return by_pair

    def sentence_matchings(
        self, by_pair: np.ndarray
    ) -> Iterator[tuple[np.ndarray, matching.Matching]]:
        """The outer problems: some of the pairs of texts, and their matchings."""
        problem, i, j = self._pairs
        n, m = self._x.sentences.lengths, self._y.sentences.lengths
        is_needed = (n * m > 1) & (np.bincount(problem, by_pair, len(n)) > 0)
        of_problem = Ragged.ranges(np.bincount(problem, minlength=len(n)).tolist())
        a, b = self._x.by_sentence(), self._y.by_sentence()
        for problems in size_groups(n * is_needed, m):
            pairs, real = of_problem.padded(problems, of_problem.lengths[problems].max())
            earned = np.zeros((len(problems), n[problems].max(), m[problems].max()), np.float32)
            pairs = pairs[real]
            earned[np.nonzero(real)[0], i[pairs], j[pairs]] = by_pair[pairs]
            rows, row_mask = self._x.sentences.padded(problems, earned.shape[1])
            columns, column_mask = self._y.sentences.padded(problems, earned.shape[2])
            masses = a[rows] * row_mask, b[columns] * column_mask
            yield problems, matching.match_sentences(earned, *masses, _FIND_PLAN)


class _Earnings:
    """What each word of one side's texts earns in its best pair of sentences.

    Attributes:
      sentences: for each problem, a number for each of its text's sentences.
      rows: for each pair of sentences, this side's row of `SplitTexts.sentences`.
    """

    def __init__(
        self, texts: SplitTexts, side: np.ndarray, problem: np.ndarray, place: np.ndarray
    ) -> None:
        self.sentences = Ragged.ranges(texts.texts.lengths[side].tolist())
        self.rows = texts.texts.offsets[side][problem] + place
        self._sentence = self.sentences.offsets[problem] + place
        self._width = texts.sentences.lengths.max(initial=0)
        self._best = np.zeros(len(self.sentences.values) * self._width, np.float32)

    def note(self, pairs: np.ndarray, earned: np.ndarray) -> None:
        places = self._sentence[pairs, None] * self._width + np.arange(earned.shape[1])
        np.maximum.at(self._best, places.ravel(), earned.ravel())

    def by_sentence(self) -> np.ndarray:
        return self._best.reshape(len(self.sentences.values), self._width).sum(1)
