"""The metrics that users can ask for, in any usual spelling."""

import re
from collections.abc import Iterable

from nwsil.errors import InputError
from nwsil.evaluation.judges.panel import JUDGES
from nwsil.evaluation.metrics.captions import BLEUS, DEFAULT_METRICS, JAVA_METRICS
from nwsil.evaluation.metrics.grammar import FAULTS
from nwsil.evaluation.metrics.rouge import LIBRARY_ROUGES, ROUGES
from nwsil.evaluation.metrics.sacre import SACRE_METRICS
from nwsil.evaluation.metrics.text import SET_METRICS

PYTHON_METRICS: tuple[str, ...] = (
    *DEFAULT_METRICS,
    "Nested-Wasserstein-F",
    *SACRE_METRICS,
    *ROUGES,
)
PYTHON_METRICS += (*SET_METRICS, *FAULTS, *JUDGES)
_ALIASES = {"bleu": BLEUS, "rouge": ["ROUGE-L"], "ciderd": ["CIDEr"], "selfbleu": ["Self-BLEU-4"]}
_ALIASES |= {"default": DEFAULT_METRICS, "chair": ["CHAIR-s", "CHAIR-i"]}


def metric_names(wanted: str | Iterable[str]) -> list[str]:
    """
    >>> metric_names("cider, Bleu_4")
    ['CIDEr', 'BLEU-4']
    """
    known, names = (*PYTHON_METRICS, *JAVA_METRICS), []
    for name in (wanted.split(",") if isinstance(wanted, str) else list(wanted)) or [""]:
        if not (found := meanings(name, known)):
            raise InputError(f"There is no metric {name!r}. Choose from: BLEU, {', '.join(known)}.")
        names += found
    return list(dict.fromkeys(names))


def meanings(name: str, known: Iterable[str]) -> list[str]:
    """The `known` metrics that `name` stands for.

    Only a mark tells COCO's ROUGE-L from rouge-score's rougeL.

    >>> [meanings(name, PYTHON_METRICS) for name in ("rougel", "ROUGE_L", "rouge-lsum")]
    [['rougeL'], ['ROUGE-L'], ['rougeLsum']]
    """
    found = [x for x in known if folded(x) == folded(name) or x in _ALIASES.get(folded(name), ())]
    if folded(name) in ("rouge1", "rouge2", "rougel"):
        return [x for x in found if (x in LIBRARY_ROUGES) == name.strip().isalnum()]
    return found


def folded(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
