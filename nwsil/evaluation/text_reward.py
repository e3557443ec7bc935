"""The scorer's metrics as a reward function for any trainer that works on text."""

import collections
import math
import numbers
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nwsil import limits
from nwsil.data.io.storage import PathLike
from nwsil.data.tokenizers.languages import WordRules, english_vectors_note
from nwsil.data.vectors import VectorCache
from nwsil.errors import InputError, logger
from nwsil.evaluation.metrics.captions import DEFAULT_METRICS, TRANSPORT_METRICS, caption_statistics
from nwsil.evaluation.metrics.names import metric_names
from nwsil.evaluation.metrics.ngrams import Ngrams
from nwsil.evaluation.metrics.wasserstein import nested_rewards
from nwsil.evaluation.statistics import scores_of_sums

_NESTED = "Nested-Wasserstein"


class TextReward:
    """A reward function for TRL, tunix or your own loop. It uses NumPy alone, and can be pickled.

    Rewards are unscaled: at most 1, and for CIDEr at most 10. A completion's reward depends on
    nothing else in its batch, except the nested one, which depends on its prompt's completions.

    Args:
      corpus: the training set's references, a list of strings for each prompt. IDF comes from it.
      metric: any default metric of `score`, or a mix such as `{"CIDEr": 1, "Wasserstein-IDF": 4}`.
        "Nested-Wasserstein" matches a prompt's completions with its references as two sets, so
        completions that all resemble one reference earn less than those that cover several.
      column: the keyword, and so the data set's column, that holds the references.
      vectors: as in `score`.
      language: as in `score`.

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
        metric: str | Mapping[str, float] = "Wasserstein-IDF",
        *,
        column: str = "references",
        vectors: PathLike | None = None,
        language: str = "",
    ) -> None:
        self._weights, self._column = _weights(metric), column
        self.__name__ = "+".join(self._weights)  # Trainers log a reward under it.
        groups = _groups(corpus, "corpus")
        if len(set(groups)) < 2:
            raise InputError(
                "IDF needs a corpus of many prompts. Give the training set's references."
            )
        self._how = WordRules.of((text for group in groups for text in group), language)
        words = [list(map(self._words, group)) for group in groups]
        orders = 4 if "CIDEr" in self._weights else 1
        self._table = Ngrams([[]] * len(words), words).idf_table(orders)
        self._vectors = VectorCache()
        if self._weights.keys() & set(TRANSPORT_METRICS):
            sentences = [sentence for group in words for sentence in group]
            self._vectors = VectorCache(str(vectors or ""), set().union(*sentences))
            if not vectors and (note := english_vectors_note(sentences, "Give vectors=", language)):
                logger.warning(note)

    def __call__(self, prompts: Any = None, completions: Any = None, **columns: Any) -> list[float]:
        """A reward for each of `completions`: strings, or lists of chat messages.

        `references` has a list of strings, or one, for each completion. Completions with equal
        references, and equal `prompts` if those are given, are one group. All else is ignored.
        """
        if completions is None or isinstance(completions, str) or self._column not in columns:
            raise InputError(
                f"Call it with the lists `completions` and `{self._column}`; it got "
                f"{', '.join(columns) or 'no column'}. Give your data set a column "
                f"{self._column!r}, or name another with TextReward(column=...)."
            )
        outputs = [self._words(_text(one, "completions")) for one in completions]
        groups = _groups(columns[self._column], self._column)
        prompts = [None] * len(outputs) if prompts is None else list(map(repr, prompts))
        if not len(outputs) == len(groups) == len(prompts):
            raise InputError(
                f"There are {len(outputs)} completions and {len(groups)} entries of "
                f"`{self._column}`. Repeat a prompt's references for each of its completions."
            )
        words = {group: list(map(self._words, group)) for group in set(groups)}
        references, scores = [words[group] for group in groups], {}
        if outputs and (names := [name for name in self._weights if name != _NESTED]):
            each = [[one] for one in outputs]
            statistics = caption_statistics(names, each, references, self._vectors, self._table)
            scores = {name: x / 100 for name, x in scores_of_sums(statistics, 1).items()}
        if outputs and _NESTED in self._weights:
            members = collections.defaultdict(list)
            for row, key in enumerate(zip(prompts, groups, strict=True)):
                members[key].append(row)
            scores[_NESTED] = nested_rewards(
                outputs, references, list(members.values()), self._vectors
            )
        terms = [weight * scores[name] for name, weight in self._weights.items() if outputs]
        return sum(terms, np.zeros(len(outputs))).tolist()

    def _words(self, text: str) -> list[str]:
        return self._how.words(limits.shortened(text))[: limits.WORDS]


def _weights(metric: str | Mapping[str, float]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for name, weight in (metric if isinstance(metric, Mapping) else {metric: 1.0}).items():
        found = metric_names(name)
        if len(found) > 1 or found[0] not in DEFAULT_METRICS:
            raise InputError(
                f"{name!r} is not one reward. Choose from: {', '.join(DEFAULT_METRICS)}."
            )
        if not (isinstance(weight, numbers.Real) and math.isfinite(weight)):
            raise InputError(f"The weight of {name} is {weight!r}. Give a finite number.")
        weights[found[0]] = float(weight)
    if not weights:
        raise InputError("The mix is empty. Give a metric a weight, as in {'CIDEr': 1}.")
    return weights


def _groups(values: Any, name: str) -> list[tuple[str, ...]]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a list, with a list of references for each entry.")
    groups = []
    for number, group in enumerate(values.values() if isinstance(values, Mapping) else values, 1):
        single = isinstance(group, str | Mapping) or not isinstance(group, Iterable)
        # NumPy and Arrow pad short lists with None or empty text.
        texts = (_text(one, name) for one in ([group] if single else group) if one is not None)
        groups.append(tuple(text for text in texts if text.strip()))
        if not groups[-1]:
            raise InputError(f"Entry {number} of `{name}` has no reference. Give it one.")
    return groups


def _text(value: Any, name: str) -> str:
    """Of a string, or what the assistant says in chat messages.

    >>> _text([{"role": "assistant", "content": [{"type": "text", "text": "Hi."}]}], "")
    'Hi.'
    """
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(_text(part, name) for part in value)
    if isinstance(value, Mapping) and value.keys() & {"role", "content", "type"}:
        said = value.get("role", "assistant") in ("assistant", "model")
        return _text(value.get("content") or value.get("text") or "", name) if said else ""
    raise InputError(f"`{name}` holds {reprlib.repr(value)}. Give strings, or chat messages.")
