"""What a case of the benchmark is, and the inputs that several share."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

Call = Callable[[], object]
CASES: list["Case"] = []
_SCRATCH = tempfile.TemporaryDirectory()


class Race(NamedTuple):
    """Our call, and that of a peer or a floor, if there is one. `note` is printed beside them."""

    ours: Call
    other: Call | None = None
    note: str = ""


class Case(NamedTuple):
    """`race(size)` makes the inputs. Without another call, the floor is linear growth."""

    name: str
    against: str
    size: int
    race: Callable[[int], Race]
    why: str  # If its ratio is known to be high.


def case(name: str, against: str, size: int, why: str = "") -> Callable:
    return lambda race: CASES.append(Case(name, against, size, race, why)) or race


def jitted(function: Callable, *arguments: Any) -> Call:
    compiled, placed = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*placed))


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def ids(words: int, *shape: int, seed: int = 0) -> np.ndarray:
    """By Zipf's law, and past the special tokens."""
    return (4 + (words - 4) ** np.random.default_rng(seed).random(shape) - 1).astype(np.int32)


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


@functools.cache
def captions() -> list[list[str]]:
    """COCO's test images with five captions each, from where the trainer finds them."""
    from nwsil.data.captions.load import load_caption_data

    groups = load_caption_data().splits["test"].captions
    return [[" ".join(text.split()) for text in own[:5]] for own in groups if len(own) >= 5]


def scored(count: int, which: int = 0) -> tuple[list[str], list[list[str]]]:
    """Outputs, and four references for each."""
    groups = [captions()[n % len(captions())] for n in range(count)]
    return [own[which] for own in groups], [own[1:] for own in groups]
