"""The metrics of captions, by name, on tokenised text."""

from collections.abc import Callable, Sequence

import numpy as np

from nwsil.data.tokenizers.treebank import UNKNOWN
from nwsil.evaluation.idf import IdfTable, word_idf
from nwsil.evaluation.metrics.ngrams import Ngrams, References, rouge_l
from nwsil.evaluation.metrics.wasserstein import wasserstein_scores
from nwsil.evaluation.metrics.wasserstein_f import F_METRICS

BLEUS = tuple(f"BLEU-{order}" for order in range(1, 5))
NGRAM_METRICS = (*BLEUS, "ROUGE-L", "CIDEr")
TRANSPORT_METRICS = ("Wasserstein", "Wasserstein-IDF", "Wasserstein-Pooled", "Nested-Wasserstein")
JAVA_METRICS = ("METEOR", "SPICE")
VECTOR_METRICS = (*TRANSPORT_METRICS, *F_METRICS)
IDF_METRICS = ("CIDEr", "Wasserstein-IDF", "Wasserstein-Pooled", *F_METRICS)
DEFAULT_METRICS = (*NGRAM_METRICS, *TRANSPORT_METRICS, "Wasserstein-F")


def caption_statistics(
    names: Sequence[str],
    outputs: References,
    references: References,
    vectors_of: Callable[[list[str]], np.ndarray],
    table: IdfTable | None = None,
) -> dict[str, np.ndarray]:
    """`Statistics` for the n-gram and transport metrics. Items have equally many outputs."""
    outputs = [list(map(unmatchable, group)) for group in outputs]
    columns = list(zip(*outputs, strict=True))
    is_counted = {*BLEUS, "CIDEr"} & set(names)
    counted = [Ngrams(column, references) for column in columns] if is_counted else []
    statistics = {}
    if set(BLEUS) & set(names):
        statistics["BLEU"] = np.sum([ngrams.bleu_statistics() for ngrams in counted], 0)
    if "ROUGE-L" in names:
        statistics["ROUGE-L"] = 100 * np.mean([rouge_l(one, references) for one in columns], 0)
    if "CIDEr" in names:
        statistics["CIDEr"] = 100 * np.mean([ngrams.cider_d(table) for ngrams in counted], 0)
    if transport := [name for name in names if name in TRANSPORT_METRICS]:
        table = table or word_idf(references)
        scores = wasserstein_scores(transport, outputs, references, vectors_of, table)
        statistics |= {name: 100 * values for name, values in scores.items()}
    return statistics


def unmatchable(words: Sequence[str]) -> Sequence[str]:
    """An unknown word is not the one that a reference's `<unk>` stands for."""
    return [f"{x} " if x == UNKNOWN else x for x in words] if UNKNOWN in words else words
