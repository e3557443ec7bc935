"""pycocoevalcap from raw captions, as papers use it."""

import shutil
import subprocess
from pathlib import Path

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer


def stanford(captions):
    """As pycocoevalcap's PTBTokenizer, which cannot run if its own folder is read-only."""
    if not shutil.which("java"):
        pytest.skip("needs Java")
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    program = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer"]
    output = subprocess.run(
        [*program, "-preserveLines", "-lowerCase"],
        input="".join(" ".join(caption.splitlines()) + "\n" for caption in captions),
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout
    return [
        [word for word in line.split() if word not in ptbtokenizer.PUNCTUATIONS]
        for line in output.splitlines()
    ]


def coco_scores(truths, results):
    """From tokenised text, out of 100."""
    bleus = Bleu(4).compute_score(truths, results, verbose=0)[0]
    scores = {f"BLEU-{order}": value for order, value in enumerate(bleus, 1)}
    scores["ROUGE-L"] = Rouge().compute_score(truths, results)[0]
    scores["CIDEr"] = Cider().compute_score(truths, results)[0]
    return {name: 100 * value for name, value in scores.items()}
