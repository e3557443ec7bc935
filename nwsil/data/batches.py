"""Storing sentences compactly, and choosing which examples each step sees."""

import hashlib
import itertools
import random
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

_MOST_PADDING = 3
_LEAST_GAP = 1.25


class Ragged(NamedTuple):
    """Lists of integers of any lengths: list `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]] | np.ndarray) -> "Ragged":
        values = np.fromiter(itertools.chain.from_iterable(lists), np.int32)
        return cls(values, np.cumsum([0, *map(len, lists)]))

    @classmethod
    def ranges(cls, lengths: Sequence[int]) -> "Ragged":
        """The numbers from 0 up, in consecutive lists of these lengths."""
        return cls(np.arange(sum(lengths), dtype=np.int32), np.cumsum([0, *lengths]))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def row(self, number: int) -> np.ndarray:
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def digest(self, *more: np.ndarray) -> str:
        arrays = (self.values, self.offsets, *more)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def padded(
        self, rows: np.ndarray, length: int, present: np.ndarray | bool = True
    ) -> tuple[Any, Any]:  # NumPy arrays, which fill records that are typed for JAX's.
        """The values and the mask of `rows`, `[..., length]`. Longer lists are cut."""
        places = self.offsets[rows][..., None] + np.arange(length)
        mask = (places < self.offsets[rows + 1][..., None]) & np.expand_dims(present, -1)
        values = np.zeros(mask.shape, np.int32)
        values[mask] = self.values[np.broadcast_to(places, mask.shape)[mask]]
        return values, mask


def padded_sizes(needed: np.ndarray, most: int = 0) -> np.ndarray:
    """The size to pad each example to. A batch takes the largest of its examples'.

    Every shape compiles a step again, so all ordinary examples share one size: that of the
    largest within three times the ninth decile. Outliers get as few further sizes as keep them
    within three times their own. A size within a quarter of the next is not worth compiling, and
    takes the next, so the most is 3.75 times. With `most`, that is the largest size.

    >>> padded_sizes(np.array([5] * 40 + [7, 50, 60, 200]))[-5:].tolist()
    [7, 7, 60, 60, 200]
    """
    needed = np.minimum(needed, most) if most else needed
    distinct, sizes = np.unique(needed), [0]
    least = np.quantile(needed, 0.9, method="lower")
    while len(larger := distinct[distinct > sizes[-1]]):
        sizes.append(larger[larger <= _MOST_PADDING * max(least, larger[0])][-1])
    kept = [max(sizes.pop(), most)]
    for size in reversed(sizes):
        if size * _LEAST_GAP < kept[0]:
            kept.insert(0, size)
    return np.array(kept)[np.searchsorted(kept, needed)]


def sample_room(lengths: np.ndarray, starts: np.ndarray) -> int:
    """Tokens enough for every input to write a quarter more than its middling reference.

    Input `i` has the references of `lengths[starts[i]:starts[i + 1]]`.

    >>> sample_room(np.array([8, 9, 50, 12]), np.array([0, 3, 4]))
    15
    """
    counts = np.diff(starts)
    order = np.lexsort((lengths, np.repeat(np.arange(len(counts)), counts)))
    middles = (starts[:-1] + (counts - 1) // 2)[counts > 0]
    return -(-5 * int(lengths[order][middles].max(initial=0)) // 4)


def evenly_spaced(values: Sequence[T] | np.ndarray, count: int) -> list[T]:
    """At most `count` of them, from the first to the last.

    >>> evenly_spaced("abcde", 3), evenly_spaced("ab", 3)
    (['a', 'c', 'e'], ['a', 'b'])
    """
    return [values[n] for n in np.linspace(0, len(values) - 1, min(count, len(values)), dtype=int)]


def pick(rng: random.Random, options: Sequence[T], skew: float = 1.0) -> T:
    """A `skew` above 1 favours the first. Only `random()` is the same in every Python version."""
    return options[int(rng.random() ** skew * len(options))]


def shuffled_batch(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The examples of batch number `step`, in an endless series of shuffled passes.

    It depends on nothing but its arguments, so a resumed run needs no saved position.
    """
    passes, places = np.divmod(step * batch_size + np.arange(batch_size), count)
    parts = [
        _permutation(count, seed, number)[places[passes == number]] for number in np.unique(passes)
    ]
    return np.concatenate(parts)


@lru_cache(maxsize=2)
def _permutation(count: int, seed: int, number: int) -> np.ndarray:
    return np.random.default_rng([seed, number]).permutation(count).astype(np.int32)
