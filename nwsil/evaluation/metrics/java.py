"""METEOR and SPICE, which only their authors' Java programs define, through pycocoevalcap."""

import importlib.util
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nwsil.errors import InputError
from nwsil.evaluation.metrics.ngrams import Hypotheses, References

_SPICE_MODELS = "spice/lib/stanford-corenlp-3.6.0-models.jar"


def check_installed(name: str) -> None:
    spec = importlib.util.find_spec("pycocoevalcap")
    if not spec:
        raise InputError(f"{name} needs pycocoevalcap. Run: pip install pycocoevalcap")
    if not shutil.which("java"):
        raise InputError(f"{name} needs Java, and there is no java on the PATH. Install a JRE.")
    folders = spec.submodule_search_locations or []
    if name == "SPICE" and not any(Path(folder, _SPICE_MODELS).exists() for folder in folders):
        raise InputError(
            "SPICE needs Stanford's CoreNLP models. Download them once with: "
            "python -c 'from pycocoevalcap.spice.spice import Spice; Spice()'"
        )


def java_score(name: str, outputs: Hypotheses, references: References) -> tuple[float, np.ndarray]:
    """The corpus's score and each item's, unscaled."""
    truths = {item: list(map(_line, group)) for item, group in enumerate(references)}
    results = {item: [_line(words)] for item, words in enumerate(outputs)}
    module = importlib.import_module(f"pycocoevalcap.{name.lower()}.{name.lower()}")
    scorer = getattr(module, name.title())()
    try:
        score, items = scorer.compute_score(truths, results)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        if lock := getattr(scorer, "lock", None):
            lock.release()  # METEOR's destructor would wait for it for ever.
        raise InputError(
            f"The Java program of {name} failed ({error}). Check that `java -version` works; "
            "SPICE needs Java 8 to 11, and a pycocoevalcap folder that it can write to."
        ) from None
    if name == "SPICE":
        items = [item["All"]["f"] for item in items]
    return float(score), np.nan_to_num(np.array(items, float))


def _line(words: Sequence[str]) -> str:
    """METEOR reads "|||" as the end of a sentence."""
    return " ".join(" ".join(words).replace("|", " | ").split())
