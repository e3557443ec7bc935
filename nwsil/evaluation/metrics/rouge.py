"""ROUGE as summarisation papers report it: the F1 of Google's rouge-score, by the best reference.

The names of that library give its very values. `ROUGE-1` and `ROUGE-2` differ from them only in
keeping letters of every script. `ROUGE-L` is the COCO tools', and is in `ngrams`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace

import numpy as np
import regex

from nwsil.data.tokenizers.languages import WordRules, spaced
from nwsil.data.tokenizers.treebank import UNKNOWN
from nwsil.evaluation.metrics.ngrams import common_subsequence_lengths

LIBRARY_ROUGES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
ROUGES = ("ROUGE-1", "ROUGE-2", *LIBRARY_ROUGES)
_UNSTEMMED = 3  # Letters. The library leaves such short words alone.

_Tokens = Callable[[str], list[str]]


def rouge(
    name: str,
    outputs: Sequence[str],
    references: Sequence[Sequence[str]],
    how: WordRules,
    *,
    stem: bool = False,
) -> np.ndarray:
    """Each output's score, from 0 to 1. For `rougeLsum`, line breaks part the sentences."""
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenize import tokenize

    def library_tokens(text: str) -> list[str]:
        return tokenize(text, None)

    def tokens_of_any_script(text: str) -> list[str]:
        if how is WordRules.NONE:
            return text.split()
        text = spaced(text) if how is WordRules.CHARACTERS else text
        return regex.findall(r"<unk>!?|[\p{L}\p{N}][\p{L}\p{N}\p{M}]*", text.lower())

    tokens: _Tokens = library_tokens
    if name not in LIBRARY_ROUGES:
        tokens = tokens_of_any_script
        outputs = [regex.sub(f"(?i){UNKNOWN}", r"\g<0>!", text) for text in outputs]
    tokens = cache(_stemmed(tokens) if stem else tokens)
    pairs = zip(references, outputs, strict=True)
    if name == "rougeL":  # The library fills a table of n by m cells, in Python.
        return np.array([_best_lcs(list(map(tokens, group)), tokens(x)) for group, x in pairs])
    kind = name.replace("ROUGE-", "rouge")
    scorer = RougeScorer([kind], tokenizer=SimpleNamespace(tokenize=tokens))
    return np.array([scorer.score_multi(*pair)[kind].fmeasure for pair in pairs])


def unread_share(references: Sequence[Sequence[str]]) -> float:
    """Of the references' letters, those that the library drops."""
    text = "".join(text for group in references for text in group)
    return len(regex.findall(r"(?![a-zA-Z])\p{L}", text)) / max(sum(map(str.isalpha, text)), 1)


def _stemmed(tokens: _Tokens) -> _Tokens:
    from nltk.stem.porter import PorterStemmer

    stem = cache(PorterStemmer().stem)
    return lambda text: [stem(x) if len(x) > _UNSTEMMED else x for x in tokens(text)]


def _best_lcs(references: Sequence[list[str]], words: list[str]) -> float:
    common = zip(common_subsequence_lengths(words, references), references, strict=True)
    return max(2 * length / max(len(words) + len(other), 1) for length, other in common)
