"""Captions with COCO's statistics, for benchmarks that need a size of their own, or no download.

An image has five captions of about 10.5 words, by Zipf's law over 30,000, and three objects.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

COCO_IMAGES = 123_287
_WORDS, _LABELS = 30_000, 80
_SPELLING = ["".join(chr(97 + int(digit)) for digit in str(n)) + "x" for n in range(_WORDS)]


def captions(rng: np.random.Generator, lengths: Iterable[int]) -> list[str]:
    lengths, odds = list(lengths), (np.arange(_WORDS) + 2.7) ** -1.5
    words = iter(rng.choice(_WORDS, sum(lengths), p=odds / odds.sum()).tolist())
    return [" ".join(_SPELLING[next(words)] for _ in range(length)) for length in lengths]


def images(count: int, longest: int = 50) -> list[dict]:
    """The first caption has `longest` words, and no other has more. COCO's longest has 50."""
    rng = np.random.default_rng(0)
    lengths = np.minimum(7 + rng.geometric(0.285, 5 * count), longest)
    lengths[0] = longest
    written, labels = captions(rng, lengths.tolist()), rng.integers(_LABELS, size=(count, 3))
    return [
        {
            "id": number,
            "captions": written[5 * number : 5 * number + 5],
            "objects": [{"label": _SPELLING[x], "box": [0.5] * 4} for x in labels[number]],
        }
        for number in range(count)
    ]


def write(folder: Path, records: list[dict], held_out: int) -> None:
    """The last `held_out` images are for testing, and as many before them for validation."""
    folder.mkdir(exist_ok=True)
    lines = np.array([json.dumps(record) + "\n" for record in records], object)
    parts = np.split(lines, [-2 * held_out, -held_out])
    for split, part in zip(("train", "val", "test"), parts, strict=True):
        (folder / f"{split}.jsonl").write_text("".join(part))
