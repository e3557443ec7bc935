"""Scoring raw text: `nwsil score`, `nwsil.score` and `nwsil.Scorer`."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nwsil import __version__
from nwsil.data.io.storage import PathLike
from nwsil.data.outputs.alignment import Aligned, align
from nwsil.data.outputs.texts import given_texts
from nwsil.data.tokenizers import treebank
from nwsil.data.vectors import word_vectors
from nwsil.errors import InputError, logger
from nwsil.evaluation import java_metrics
from nwsil.evaluation.caption_metrics import (
    DEFAULT_METRICS,
    IDF_METRICS,
    JAVA_METRICS,
    TRANSPORT_METRICS,
    caption_statistics,
    metric_names,
)
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.ngram_metrics import Ngrams, References
from nwsil.evaluation.statistics import by_item, corpus_scores, scores_of_sums

_FEW_ITEMS = 50


class Scores(NamedTuple):
    """What `score` returns. Scores are scaled by 100, as in papers.

    Attributes:
      metrics: the corpus's scores, by name.
      items: for each item its `id` and its scores, in the references' order.
      signature: the settings. Scores are comparable when their signatures are equal.
      notes: cautions about these scores.
    """

    metrics: dict[str, float]
    items: list[dict[str, Any]]
    signature: str
    notes: list[str]


def score(
    hypotheses: str | Sequence | Mapping,
    references: str | Sequence | Mapping,
    *,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    idf: PathLike | None = None,
    vectors: PathLike | None = None,
    tokenize: bool = True,
) -> Scores:
    """Scores raw captions against their references.

    Args:
      hypotheses: a string, or a list or a dict by id with one for each item. An item may have a
        list of them, if all have equally many.
      references: in the same way, a string or a list of strings for each item.
      metrics: names such as "BLEU", "CIDEr" and "Wasserstein-IDF".
      idf: a table from `nwsil score --save-idf`. By default IDF comes from `references`.
      vectors: a fastText or GloVe text file, in place of the default word vectors.
      tokenize: false splits at spaces, for text that is tokenised already.

    >>> round(score(["A dog runs."], [["a dog sleeps"]], metrics="BLEU-1").metrics["BLEU-1"], 1)
    66.7
    """
    if isinstance(hypotheses, str):
        hypotheses, references = [hypotheses], [references]
    texts = align([given_texts(hypotheses, "hypotheses")], [given_texts(references, "references")])
    return Scoring(metric_names(metrics), idf, vectors, tokenize).scores(texts)


class Scorer:
    """A metric with pycocoevalcap's interface: unscaled, and on tokenised text by default.

    "BLEU" gives lists for its four orders. The keywords are those of `score`.

    >>> round(Scorer("ROUGE-L").compute_score({7: ["a red kite"]}, {7: ["a red owl"]})[0], 3)
    0.667
    """

    def __init__(
        self,
        metric: str = "Wasserstein",
        *,
        idf: PathLike | None = None,
        vectors: PathLike | None = None,
        tokenize: bool = False,
    ) -> None:
        self._metric, self._scoring = metric, Scoring(metric_names(metric), idf, vectors, tokenize)

    def compute_score(self, gts: Mapping, res: Mapping) -> tuple[Any, Any]:
        """The corpus's score and an array of the items', in the order of `gts`."""
        found = self._scoring.scores(align([given_texts(res, "res")], [given_texts(gts, "gts")]))
        corpus = [value / 100 for value in found.metrics.values()]
        items = [np.array([item[name] for item in found.items]) / 100 for name in found.metrics]
        return (corpus[0], items[0]) if len(corpus) == 1 else (corpus, items)

    def method(self) -> str:
        return self._metric


class Scoring:
    """Checked settings, for any number of corpora."""

    def __init__(
        self, names: Sequence[str], idf: PathLike | None, vectors: PathLike | None, tokenize: bool
    ) -> None:
        self.names, self._vectors, self._tokenize = names, str(vectors or ""), tokenize
        self._table = IdfTable.load(idf) if idf else None
        digest = self._table and hashlib.sha256(self._table.dumps().encode()).hexdigest()[:8]
        self._idf_name = f"table-{digest}" if digest else "references"
        for name in set(names) & set(JAVA_METRICS):
            java_metrics.check_installed(name)

    def scores(self, texts: Aligned) -> Scores:
        outputs, references = self._words(texts.outputs), self._words(texts.references)
        statistics = self._statistics(outputs, references)
        corpus, items = corpus_scores(statistics), scores_of_sums(statistics, 1)
        for name in set(self.names) & set(JAVA_METRICS):
            columns = zip(*outputs, strict=True)
            found = [java_metrics.java_score(name, column, references) for column in columns]
            corpus[name] = 100 * float(np.mean([whole for whole, _ in found]))
            items[name] = 100 * np.mean([each for _, each in found], 0)
        notes = self._notes(outputs)
        for note in notes:
            logger.warning(note)
        columns_by_name = {"id": np.array(texts.ids, object)} | {n: items[n] for n in self.names}
        metrics = {name: corpus[name] for name in self.names}
        return Scores(metrics, by_item(columns_by_name), self.signature(texts), notes)

    def statistics(self, texts: Aligned) -> dict[str, np.ndarray]:
        if java := set(self.names) & set(JAVA_METRICS):
            raise InputError(f"{min(java)} cannot be resampled. Get it from nwsil score.")
        return self._statistics(self._words(texts.outputs), self._words(texts.references))

    def idf_table(self, references: Sequence[Sequence[str]]) -> IdfTable:
        return Ngrams([[]] * len(references), self._words(references)).idf_table()

    def signature(self, texts: Aligned) -> str:
        fewest, most = (extreme(map(len, texts.references)) for extreme in (min, max))
        parts = {
            "nwsil": __version__,
            "tok": "coco" if self._tokenize else "none",
            "items": len(texts.ids),
            "outputs": len(texts.outputs[0]),
            "refs": most if fewest == most else f"{fewest}-{most}",
        }
        if set(self.names) & set(IDF_METRICS):
            parts["idf"] = self._idf_name
        if set(self.names) & set(TRANSPORT_METRICS):
            parts["vectors"] = Path(self._vectors).name or "wordllama-256"
        return "|".join(f"{name}:{value}" for name, value in parts.items())

    def _statistics(self, outputs: References, references: References) -> dict[str, np.ndarray]:
        vectors_of = partial(word_vectors, path=self._vectors)
        return caption_statistics(self.names, outputs, references, vectors_of, self._table)

    def _words(self, groups: Sequence[Sequence[str]]) -> References:
        cut = treebank.tokenize if self._tokenize else str.split
        return [list(map(cut, group)) for group in groups]

    def _notes(self, outputs: References) -> list[str]:
        notes, items = [], len(outputs)
        if empty := sum(not words for group in outputs for words in group):
            notes.append(f"{empty} output(s) are empty. They score 0, and stay in the mean.")
        if set(self.names) & set(IDF_METRICS) and not self._table and items < _FEW_ITEMS:
            effect = "CIDEr is 0 and IDF masses are uniform" if items == 1 else "it is unreliable"
            notes.append(
                f"IDF comes from these {items} item(s) alone, so {effect}. Store a larger set's "
                "table with `nwsil score --references FILE --save-idf TABLE`, and add --idf TABLE."
            )
        return notes
