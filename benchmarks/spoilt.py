"""How often a person's caption earns clearly less once it is spoilt.

python -m benchmarks.spoilt [--split test] [--metrics NAMES]

Each COCO image's first caption is spoilt in six ways, where they apply. It is scored against itself
as the only reference, and against the image's other captions. Clearly less is at least 5% less. A
wrong number counts against other captions only if one of them has the right one.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import nwsil
from nwsil.data.captions.load import load_caption_data

CLEARLY = 0.95
_SMALL_WORDS = str.split(
    "a an the of on in at with and is are to by for from near next some its his her their that "
    "there it has have as while into up down"
)
_NUMBERS = ("two", "three", "four", "five", "six")
_ACTORS = str.split("man woman boy girl child person people men women dog cat player")
_ACTED_ON = _ACTORS + str.split(
    "horse elephant skateboard surfboard frisbee kite ball bat racket pizza phone umbrella table "
    "bench bed couch laptop motorcycle bike cake sandwich wave street field beach"
)


def _shuffled(words: list[str], rng: random.Random) -> list[str]:
    return rng.sample(words, len(words))


def _repeated(words: list[str], _: random.Random) -> list[str]:
    return words * 2


def _keywords(words: list[str], _: random.Random) -> list[str]:
    return [word for word in words if word not in _SMALL_WORDS]


def _wrong_number(words: list[str], rng: random.Random) -> list[str]:
    return [rng.choice([x for x in _NUMBERS if x != w]) if w in _NUMBERS else w for w in words]


def _negated(words: list[str], _: random.Random) -> list[str]:
    verbs = [place for place, word in enumerate(words) if word in ("is", "are")]
    return [*words[: verbs[0] + 1], "not", *words[verbs[0] + 1 :]] if verbs else words


def _swapped_roles(words: list[str], _: random.Random) -> list[str]:
    """Swaps who acts with the next thing that is named: "a horse riding a man"."""
    nouns = [place for place, word in enumerate(words) if word in _ACTED_ON]
    if len(nouns) < 2 or words[nouns[0]] not in _ACTORS or "and" in words[nouns[0] : nouns[1]]:
        return words
    swapped = list(words)
    swapped[nouns[0]], swapped[nouns[1]] = words[nouns[1]], words[nouns[0]]
    return swapped


SPOILERS: dict[str, Callable[[list[str], random.Random], list[str]]] = {
    "shuffled": _shuffled,
    "repeated": _repeated,
    "keywords": _keywords,
    "wrong number": _wrong_number,
    "negated": _negated,
    "swapped roles": _swapped_roles,
}


class Trial(NamedTuple):
    kind: str
    against: str
    original: str
    spoilt: str
    references: Sequence[str]


def trials(images: Sequence[Sequence[str]], seed: int = 0) -> list[Trial]:
    rng = random.Random(seed)
    found = []
    for first, *others in images:
        words = nwsil.tokenize(first)
        original = " ".join(words)
        theirs = {word for caption in others for word in nwsil.tokenize(caption)}
        for kind, spoil in SPOILERS.items():
            spoilt = " ".join(spoil(words, rng))
            if spoilt == original:
                continue
            found.append(Trial(kind, "itself", original, spoilt, [original]))
            if kind != "wrong number" or theirs.intersection(words, _NUMBERS):
                found.append(Trial(kind, "others", original, spoilt, others))
    return found


def caught(
    found: Sequence[Trial], before: np.ndarray, after: np.ndarray, against: str
) -> dict[str, float]:
    """For each kind, how many in 100 earn clearly less."""
    rows = {
        kind: [(trial.kind, trial.against) == (kind, against) for trial in found]
        for kind in SPOILERS
    }
    return {kind: 100 * np.mean((after < CLEARLY * before)[rows[kind]]) for kind in SPOILERS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--metrics", default="CIDEr,ROUGE-L,Wasserstein-IDF,Wasserstein-F")
    options = parser.parse_args()
    images = load_caption_data().splits[options.split].captions
    found = trials(images)
    references = [trial.references for trial in found]
    settings = {"metrics": options.metrics, "idf": nwsil.idf_table(images)}
    before = nwsil.score([trial.original for trial in found], references, **settings)
    after = nwsil.score([trial.spoilt for trial in found], references, **settings)
    for against in ("itself", "others"):
        print(f"{'Against ' + against:16}", *(f"{kind:>14}" for kind in SPOILERS))
        counts = [sum(x[:2] == (kind, against) for x in found) for kind in SPOILERS]
        print(f"{'captions':16}", *(f"{count:14}" for count in counts))
        for name in before.metrics:
            sides = (np.array([item[name] for item in side.items]) for side in (before, after))
            shares = caught(found, *sides, against).values()
            print(f"{name:16}", *(f"{share:14.1f}" for share in shares))


if __name__ == "__main__":
    main()
