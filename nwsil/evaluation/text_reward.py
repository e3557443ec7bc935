"""The scorer's metrics as a reward function for any trainer that works on text."""

import collections
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nwsil import limits
from nwsil.data.batches import Ragged
from nwsil.data.io.storage import PathLike
from nwsil.data.outputs.alignment import Aligned
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.vectors import VectorCache
from nwsil.errors import InputError
from nwsil.evaluation import trainer_calls as calls
from nwsil.evaluation.idf import word_idf
from nwsil.evaluation.judges.panel import INPUT_JUDGES
from nwsil.evaluation.measure import CutTexts, Measure, java_scores
from nwsil.evaluation.metrics import java
from nwsil.evaluation.metrics.captions import JAVA_METRICS, TRANSPORT_METRICS, VECTOR_METRICS
from nwsil.evaluation.metrics.names import metric_names
from nwsil.evaluation.metrics.ngrams import Ngrams
from nwsil.evaluation.metrics.sacre import bleu_tokenizer
from nwsil.evaluation.metrics.text import SET_METRICS
from nwsil.evaluation.metrics.wasserstein import nested_rewards, uniform_rewards
from nwsil.evaluation.metrics.wasserstein_f import f_rewards
from nwsil.evaluation.statistics import scores_of_sums

_NESTED = ("Nested-Wasserstein", "Nested-Wasserstein-F")


class TextReward:
    """A reward function for TRL, tunix or your own loop. It uses NumPy alone, and can be pickled.

    A reward is its metric's score over 100: at most 1, and for CIDEr at most 10. It depends on
    nothing else in its batch, except that a nested one depends on its prompt's other completions.

    Args:
      corpus: the training set's references, a list of strings for each prompt. IDF comes from it.
      metric: any metric that `score` gives for each item, or a mix such as
        `{"Wasserstein-F": 1, "chrF": 0.5}`. The nested ones match a prompt's completions with its
        references as two sets, so completions that all resemble one reference earn less than those
        that cover several.
      column: the keyword, and so the data set's column, that holds the references.
      vectors: as in `score`.
      language: as in `score`.
      stem: as in `score`.

    >>> corpus = [["A dog on a couch."], ["A kite in the sky."], ["A man on a horse."]]
    >>> reward = TextReward(corpus)
    >>> completions = ["A puppy on a sofa.", "A zebra on a road."]
    >>> close, far = reward(completions=completions, references=[corpus[0]] * 2)
    >>> close > far
    True
    """

    def __init__(
        self,
        corpus: Iterable[Sequence[str]],
        metric: str | Mapping[str, float] = "Wasserstein-F",
        *,
        column: str = "references",
        vectors: PathLike | None = None,
        language: str = "",
        stem: bool = False,
    ) -> None:
        self._weights = _weights(metric)
        self._column = column
        self.__name__ = "+".join(self._weights)  # Trainers log a reward under it.
        groups = list(filter(None, calls.reference_groups(corpus, "corpus")))
        self._known = frozenset(map(calls.group_hash, groups))
        if len(self._known) < 2:
            raise InputError(
                "IDF needs a corpus of many prompts. Give the training set's references."
            )
        texts = [text for group in groups for text in group]
        self._how = WordRules.of(texts, language)
        words = [list(map(self._how.words, group)) for group in groups]
        table = word_idf(words)
        if "CIDEr" in self._weights:
            table = Ngrams([[]] * len(words), words).idf_table()
        path = str(vectors or "") if self._weights.keys() & set(VECTOR_METRICS) else ""
        expected = {word for group in words for sentence in group for word in sentence}
        tokenizer = bleu_tokenizer([] if language else texts, language)
        self._measure = Measure(VectorCache(path, expected), table, tokenizer, stem=stem)

    def __call__(
        self, prompts: Any = None, completions: Any = None, **columns: Any
    ) -> list[float | None]:
        """A reward for each of `completions`: strings, or lists of chat messages.

        Only the answer after a thinking block is scored, and a block that is left open earns 0.
        `references` has a list of strings or numbers, or one, for each completion; one without any
        gets None. Completions with equal references, and equal `prompts` if those are given, are
        one group. All else is ignored.
        """
        if completions is None or isinstance(completions, str) or self._column not in columns:
            raise InputError(
                f"Call it with the lists `completions` and `{self._column}`; it got "
                f"{', '.join(columns) or 'no column'}. Give your data set a column "
                f"{self._column!r}, or name another with TextReward(column=...)."
            )
        texts = [calls.text_of(one, "completions") for one in completions]
        given = [None] * len(texts) if prompts is None else list(prompts)
        if len(given) != len(texts):
            raise InputError(
                f"There are {len(texts)} completions and {len(given)} prompts. "
                "Repeat a prompt for each of its completions."
            )
        keys = ["" if prompt is None else repr(prompt) for prompt in given]
        groups = calls.groups_by_completion(columns[self._column], self._column, keys, self._known)
        rows = [row for row, group in enumerate(groups) if group]
        rewards: list[float | None] = [None] * len(texts)
        if not rows:
            return rewards
        answers = [[calls.answer_of(texts[row], given[row])] for row in rows]
        aligned = Aligned([keys[row] for row in rows], answers, [list(groups[x]) for x in rows])
        if prompts is not None and self._weights.keys() & set(INPUT_JUDGES):
            inputs = [calls.text_of(given[row], "prompts", ["user"]) for row in rows]
            aligned = aligned._replace(inputs=inputs)
        for row, [answer], reward in zip(rows, answers, self._rewards(aligned), strict=True):
            rewards[row] = float(reward) if answer else 0.0
        return rewards

    def _rewards(self, aligned: Aligned) -> np.ndarray:
        """The `ids` of `aligned` are the prompts."""
        if self._weights.keys() & set(TRANSPORT_METRICS):  # Their time grows as the square.
            for [answer], references in zip(aligned.outputs, aligned.references, strict=True):
                limits.check_scored(answer, "A completion")
                limits.check_scored(max(references, key=len), "A reference")
        texts = CutTexts(aligned, self._how)
        names = [name for name in self._weights if name not in _NESTED]
        scores = scores_of_sums(self._measure.statistics(names, texts), 1)
        scores |= {name: items for name, (_, items) in java_scores(names, texts).items()}
        scores |= {x: 100 * self._nested(x, texts) for x in _NESTED if x in self._weights}
        return np.sum([weight * scores[name] / 100 for name, weight in self._weights.items()], 0)

    def _nested(self, name: str, texts: CutTexts) -> np.ndarray:
        vectors_of, table = self._measure.vectors_of, self._measure.table
        assert table is not None
        if name == "Nested-Wasserstein":
            rewards = uniform_rewards(texts.outputs, texts.references, vectors_of)
        else:
            rewards = f_rewards(texts.split_outputs, texts.split_references, vectors_of, table)
        members = collections.defaultdict(list)
        for row, (prompt, group) in enumerate(
            zip(texts.raw.ids, texts.raw.references, strict=True)
        ):
            members[prompt, *group].append(row)
        groups = Ragged.of(list(members.values()))
        rows, present = groups.padded(np.arange(len(members)), groups.lengths.max())
        references = np.array([len(key) - 1 for key in members])
        found = np.zeros(len(rewards))
        found[rows[present]] = nested_rewards(rewards[rows, 0], groups.lengths, references)[present]
        return found


def _weights(metric: str | Mapping[str, float]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for name, weight in (metric if isinstance(metric, Mapping) else {metric: 1.0}).items():
        found = metric_names(name)
        if len(found) > 1:
            raise InputError(f"{name!r} is not one reward. Choose from: {', '.join(found)}.")
        if found[0] in SET_METRICS:
            raise InputError(
                f"{name!r} is not one reward, as it belongs to all outputs together. "
                "Choose a metric of each item, such as Wasserstein-F or chrF."
            )
        if not (isinstance(weight, numbers.Real) and math.isfinite(weight)):
            raise InputError(f"The weight of {name} is {weight!r}. Give a finite number.")
        if found[0] in JAVA_METRICS:
            java.check_installed(found[0])
        weights[found[0]] = float(weight)
    if not weights:
        raise InputError("The mix is empty. Give a metric a weight, as in {'CIDEr': 1}.")
    return weights
