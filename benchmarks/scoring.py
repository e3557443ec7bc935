"""Times BLEU, ROUGE-L and CIDEr from raw captions, beside pycocoevalcap; and `import nwsil`.

python -m benchmarks.scoring

It scores each COCO test image's first caption against its others. The peer needs Java.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import nwsil
from benchmarks import harness
from nwsil.data.captions.load import load_caption_data

_NGRAMS = "BLEU,ROUGE-L,CIDEr"
# As COCOEvalCap does, less METEOR and SPICE. Its text, so that a cold process can run it too.
_PEER = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def score(outputs, references):
    res, gts = map(PTBTokenizer().tokenize, (outputs, references))
    bleus = Bleu(4).compute_score(gts, res, verbose=0)[0]
    return [*bleus, Rouge().compute_score(gts, res)[0], Cider().compute_score(gts, res)[0]]

if __name__ == "__main__":
    score(*(json.load(open(path)) for path in sys.argv[1:]))
"""


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    split = load_caption_data().splits["test"]
    images = {
        name: [{"caption": " ".join(text.splitlines())} for text in texts]
        for name, texts in zip(split.ids, split.captions, strict=True)
    }
    sides = [
        {name: own[part] for name, own in images.items()} for part in (slice(1), slice(1, None))
    ]
    peer: dict = {"__name__": "peer"}
    exec(_PEER, peer)
    ours = nwsil.score(*sides, metrics=_NGRAMS).metrics.values()
    gap = max(abs(x - 100 * y) for x, y in zip(ours, peer["score"](*sides), strict=True))
    print(f"{len(images):,} images. The largest difference is {gap:.4f} points.")

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("outputs.json", "references.json")]
        for path, side in zip(paths, sides, strict=True):
            path.write_text(json.dumps(side))
        command = "-m", "nwsil", "score", "--hypotheses", paths[0], "--references", paths[1]
        calls = {
            "warm": partial(nwsil.score, *sides, metrics=_NGRAMS),
            "warm peer": partial(peer["score"], *sides),
            "cold": partial(python, *command, f"--metrics={_NGRAMS}"),
            "cold peer": partial(python, "-c", _PEER, *paths),
            "cold, with the four Wasserstein metrics": partial(python, *command),
            "import nwsil": partial(python, "-c", "import nwsil"),
            "import nwsil and a loss": partial(
                python, "-c", "from nwsil import wasserstein_reward"
            ),
            "import jax": partial(python, "-c", "import jax"),
        }
        times = harness.milliseconds(calls, rounds)
    for name, values in times.items():
        print(f"{name:40} {harness.spread(values, 0)} ms")
    for name in ("warm", "cold"):
        print(f"{name}: {harness.spread(times[f'{name} peer'] / times[name])} times as fast")


if __name__ == "__main__":
    main()
