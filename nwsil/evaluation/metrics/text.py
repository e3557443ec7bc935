"""The metrics of papers on text generation, besides those of captions."""

import itertools
from collections.abc import Collection, Sequence
from types import SimpleNamespace

import numpy as np
import regex

from nwsil.data.tokenizers.languages import WordRules, spaced
from nwsil.data.tokenizers.treebank import UNKNOWN
from nwsil.errors import InputError
from nwsil.evaluation.metrics.set_bleu import self_bleu

ROUGES = ("ROUGE-1", "ROUGE-2")
DISTINCTS = ("Distinct", "Distinct-1", "Distinct-2")
SELF_BLEUS = tuple(f"Self-BLEU-{order}" for order in range(2, 6))
SET_METRICS = (*DISTINCTS, *SELF_BLEUS)  # They belong to all outputs together, not to an item.


def rouge_n(
    name: str, outputs: Sequence[str], references: Sequence[Sequence[str]], how: WordRules
) -> np.ndarray:
    """Each output's F1 against its best reference, by Google's rouge-score, without stemming.

    That library keeps runs of a-z and digits. These tokens are the same, with any other letters.
    """
    from rouge_score.rouge_scorer import RougeScorer

    def tokens(text: str) -> list[str]:
        if how is WordRules.NONE:
            return text.split()
        text = spaced(text) if how is WordRules.CHARACTERS else text
        return regex.findall(r"<unk>!?|[\p{L}\p{N}][\p{L}\p{N}\p{M}]*", text.lower())

    kind = name.lower().replace("-", "")
    scorer = RougeScorer([kind], tokenizer=SimpleNamespace(tokenize=tokens))
    pairs = zip(
        references, (regex.sub(f"(?i){UNKNOWN}", r"\g<0>!", x) for x in outputs), strict=True
    )
    return np.array([scorer.score_multi(*pair)[kind].fmeasure for pair in pairs])


def set_scores(names: Collection[str], sentences: Sequence[Sequence[str]]) -> dict[str, float]:
    """The scores of the `names` that are `SET_METRICS`, out of 100.

    >>> set_scores(["Distinct", "Distinct-1"], [["a", "cat"], ["a", "dog"]])
    {'Distinct': 100.0, 'Distinct-1': 75.0}
    """
    scores = {}
    for order, name in enumerate(DISTINCTS):
        if name in names:
            parts = (zip(*(x[n:] for n in range(order)), strict=False) for x in sentences)
            units = list(itertools.chain(*parts) if order else map(tuple, sentences))
            scores[name] = 100 * len(set(units)) / max(len(units), 1)
    if set(SELF_BLEUS) & set(names):
        if len(sentences) < 2:
            raise InputError("Self-BLEU compares outputs with each other. Give at least two.")
        means = 100 * self_bleu(sentences).mean(0)[1:]
        scores |= {x: float(y) for x, y in zip(SELF_BLEUS, means, strict=True) if x in names}
    return scores
