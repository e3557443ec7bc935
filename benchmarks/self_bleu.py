"""Times Self-BLEU-2..5 of all sentences, beside fast-bleu's, and as the sentences grow in number.

python -m benchmarks.self_bleu FILE [--sizes 10000 30000 100000] [--peer]

`--peer` needs fast-bleu, and compares at the first size. Both are timed from lists of words.
"""

import argparse
import random
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness
from nwsil import self_bleu
from nwsil.data.sentences.corpus import LineSettings, Sentences, read_sentences


def by_fast_bleu(sentences: Sentences) -> np.ndarray:
    from fast_bleu import SelfBLEU

    scores = SelfBLEU(sentences, {n: (1 / n,) * n for n in range(2, 6)}).get_score()
    return np.transpose([scores[n] for n in range(2, 6)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="one sentence a line")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000])
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    text = list(map(LineSettings().words, read_sentences(options.file)))
    if len(text) < max(options.sizes):
        parser.error(f"{options.file} has only {len(text):,} sentences.")
    random.Random(0).shuffle(text)
    # Split anew, so that the words lie in memory as those of a file that was just read.
    text = [" ".join(words).split() for words in text]
    first = options.sizes[0]
    calls = {str(size): partial(self_bleu, text[:size]) for size in options.sizes}
    if options.peer:
        calls["peer"] = partial(by_fast_bleu, text[:first])
        difference = np.abs(calls["peer"]() - self_bleu(text[:first])[:, 1:]).max()
        print(f"The largest difference from fast-bleu is {difference:.1e}.")
    times = harness.milliseconds(calls, options.rounds)
    for size in options.sizes:
        each = 1000 * times[str(size)] / size
        print(f"{size:7,} {harness.spread(times[str(size)])} ms, {harness.spread(each, 2)} us each")
    if options.peer:
        ratio = harness.spread(times["peer"] / times[str(first)])
        print(f"fast-bleu {harness.spread(times['peer'], 0)} ms, {ratio} times ours")


if __name__ == "__main__":
    main()
