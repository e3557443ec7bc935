"""Any metrics' statistics from raw text, under fixed settings: for the scorer and `TextReward`."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from nwsil.data.outputs.alignment import Aligned
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.sentence_splitting import Sentences, split_sentences
from nwsil.evaluation.idf import IdfTable, word_idf
from nwsil.evaluation.judges.panel import JudgeModels, judge_statistics
from nwsil.evaluation.metrics import java
from nwsil.evaluation.metrics.captions import (
    JAVA_METRICS,
    NGRAM_METRICS,
    TRANSPORT_METRICS,
    caption_statistics,
    unmatchable,
)
from nwsil.evaluation.metrics.grammar import FAULTS, fault_statistics
from nwsil.evaluation.metrics.ngrams import References
from nwsil.evaluation.metrics.rouge import ROUGES, rouge
from nwsil.evaluation.metrics.sacre import SACRE_METRICS, sacre_statistics
from nwsil.evaluation.metrics.wasserstein_f import F_METRICS, SplitGroups, wasserstein_f_scores


class CutTexts:
    """Aligned texts as words and as sentences. Each is cut once, and only if a metric asks."""

    def __init__(self, raw: Aligned, how: WordRules) -> None:
        self.raw = raw
        self.how = how
        self._words = cache(how.words)
        self._sentences = cache(lambda text: split_sentences(text, how))

    def is_empty(self, text: str) -> bool:
        """Whether it has no word. Most texts begin with one, and need not be cut to tell."""
        return not (text[:1].isalnum() or self._words(text))

    @cached_property
    def outputs(self) -> References:
        return [list(map(self._words, group)) for group in self.raw.outputs]

    @cached_property
    def references(self) -> References:
        return [list(map(self._words, group)) for group in self.raw.references]

    @cached_property
    def split_outputs(self) -> SplitGroups:
        @cache
        def of_output(text: str) -> Sentences:
            return self._sentences(text).changed(unmatchable)

        return [list(map(of_output, group)) for group in self.raw.outputs]

    @cached_property
    def split_references(self) -> SplitGroups:
        return [list(map(self._sentences, group)) for group in self.raw.references]


class Measure(NamedTuple):
    """The settings are those of `nwsil.score`. Without a `table`, IDF comes from the references."""

    vectors_of: Callable[[list[str]], np.ndarray]
    table: IdfTable | None
    bleu_tokenizer: str = "13a"
    lowercase: bool = False
    stem: bool = False
    judges: JudgeModels = JudgeModels()

    def statistics(self, names: Collection[str], texts: CutTexts) -> dict[str, np.ndarray]:
        """`Statistics` for all of `names` but the Java metrics and those of the whole set."""

        def among(family: Sequence[str]) -> list[str]:
            return [name for name in family if name in names]

        found: dict[str, np.ndarray] = {}
        raw = texts.raw
        columns = list(map(list, zip(*raw.outputs, strict=True)))
        if among((*NGRAM_METRICS, *TRANSPORT_METRICS)):
            words = texts.outputs, texts.references
            found |= caption_statistics(list(names), *words, self.vectors_of, self.table)
        if among(F_METRICS):
            table = self.table or word_idf(texts.references)
            split = texts.split_outputs, texts.split_references
            scores = wasserstein_f_scores(among(F_METRICS), *split, self.vectors_of, table)
            found |= {name: 100 * values for name, values in scores.items()}
        for name in among(ROUGES):
            each = [rouge(name, x, raw.references, texts.how, stem=self.stem) for x in columns]
            found[name] = 100 * np.mean(each, 0)
        if among(SACRE_METRICS):
            options: Any = {"tokenizer": self.bleu_tokenizer, "lowercase": self.lowercase}
            options["names"] = names
            counts = [sacre_statistics(one, raw.references, **options)[0] for one in columns]
            found |= {x: np.sum([one[x] for one in counts], 0) for x in among(SACRE_METRICS)}
        if among(FAULTS):
            faults = [fault_statistics(names, x) for x in zip(*texts.outputs, strict=True)]
            found |= {name: np.mean([one[name] for one in faults], 0) for name in faults[0]}
        return found | judge_statistics(names, raw, self.judges)


def java_scores(names: Collection[str], texts: CutTexts) -> dict[str, tuple[float, np.ndarray]]:
    """The corpus's score and each item's, out of 100, for those of `names` that need Java."""
    scores = {}
    for name in set(names) & set(JAVA_METRICS):
        columns = zip(*texts.outputs, strict=True)
        wholes, items = zip(
            *(java.java_score(name, column, texts.references) for column in columns), strict=True
        )
        scores[name] = 100 * float(np.mean(wholes)), 100 * np.mean(items, 0)
    return scores
