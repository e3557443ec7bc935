"""A small set of reviews made in code, for style transfer on machines without data."""

import itertools

import numpy as np

_SIZES = {"train": 1500, "val": 100, "test": 100}
_THINGS = ("soup", "bread", "coffee", "salad", "pizza", "service", "room", "music", "view", "menu")
_DEGREES = ("", "very", "really", "rather", "always")
_OPPOSITES = (
    ("bad", "good"),
    ("awful", "wonderful"),
    ("dull", "exciting"),
    ("poor", "excellent"),
    ("nasty", "lovely"),
    ("disappointing", "delightful"),
)
_PATTERNS = (
    "the {0} was {1} {2} .",
    "we thought the {0} here was {1} {2} .",
    "their {0} is {1} {2} on weekends .",
    "my friend found the {0} {1} {2} too .",
    "{1} {2} {0} , as on our last visit .",
    "for this price , the {0} is {1} {2} .",
)


def demo_reviews(style: int) -> tuple[dict[str, list[str]], list[list[str]]]:
    """The splits of style 0, negative, or 1, positive; and the test split in the other style."""
    choices = list(itertools.product(_PATTERNS, _THINGS, _DEGREES, _OPPOSITES))
    order = np.random.RandomState(style).permutation(len(choices))
    rows = dict(zip(_SIZES, np.split(order, np.cumsum(list(_SIZES.values()))), strict=False))

    def review(row: int, style: int) -> str:
        pattern, thing, degree, opposites = choices[row]
        return " ".join(pattern.format(thing, degree, opposites[style]).split())

    splits = {name: [review(n, style) for n in rows[name]] for name in rows}
    return splits, [[review(row, 1 - style)] for row in rows["test"]]
