"""Times the first and a later load of a synthetic parallel corpus, with their peak memory.

    python benchmarks/token_cache.py [--pairs 300000] [--units pieces]

Each load is a process of its own, so that its peak is its own.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.load import load_pair_data
from nwsil.data.pairs.settings import TranslationDataSettings

WORDS, MEAN_LENGTH, SIZE = 100_000, 25, 32_000


def write_corpus(folder: Path, pairs: int) -> None:
    """Words of random letters, with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    shares = np.cumsum(1 / np.arange(1, WORDS + 1))
    for language in ("de", "en"):
        words = [
            "".join(rng.choice(letters, 2 + int(np.log(rank + 1) / 2))) for rank in range(WORDS)
        ]
        for split, count in {"train": pairs, "val": 1000, "test": 1000}.items():
            with (folder / f"{split}.{language}").open("w") as stream:
                for length in 1 + rng.poisson(MEAN_LENGTH - 1, count):
                    ranks = np.searchsorted(shares, rng.random(length) * shares[-1])
                    stream.write(" ".join(words[rank] for rank in ranks) + ".\n")


def load(label: str, settings: TranslationDataSettings, limit: int, pairs: int) -> None:
    start = time.perf_counter()
    load_pair_data(find_corpus(settings), settings, limit)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{label:24} {seconds:6.2f} s {pairs / seconds:12,.0f} pairs/s {megabytes:6.0f} MB peak")


def run_apart(function: Callable[..., None], *arguments: Any) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=300_000)
    parser.add_argument("--units", choices=("pieces", "words"), default="pieces")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NWSIL_CACHE"] = os.path.join(folder, "cache")
        run_apart(write_corpus, Path(folder), flags.pairs)
        settings = TranslationDataSettings(
            dir=folder, units=flags.units, source_size=SIZE, target_size=SIZE, max_source_length=80
        )
        run_apart(load, "learn and tokenise", settings, 80, flags.pairs)
        # Another length limit needs new tokens, but finds its tokenizers in the cache.
        run_apart(load, "tokenise only", settings, 81, flags.pairs)
        run_apart(load, "from the cache", settings, 81, flags.pairs)


if __name__ == "__main__":
    main()
