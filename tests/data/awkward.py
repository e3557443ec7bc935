"""Seeded texts with all that a caption lacks."""

import random

PARTS = [
    *("def f(x):", "return", "Tea", "12", "0", "1,200", "-", "|", ";", ",", '"', "'", "\\", "\\n"),
    *("&lt;", "&amp;", "@@", "<b>", "<end>", "</s>", "<|end|>", "<|im_end|>", "=1+1", "[", "]"),
    *("\n", "\n\n", "\n    ", "\t", " ", " ", " ", "  ", "\u00a0", "\u2028", "\u2581", "\u200b"),
    *("e\u0301", "\u00e9", "\ufb01", "\u2460", "\u732b", "\u0915\u093f", "\U0001f9a6"),
]


def awkward_texts(seed, count):
    """Distinct, and none is blank."""
    rng = random.Random(seed)
    halves = (["".join(rng.choices(PARTS, k=rng.randrange(7))) for _ in "ab"] for _ in range(count))
    return [f"{one}n{number}{other}" for number, (one, other) in enumerate(halves)]
