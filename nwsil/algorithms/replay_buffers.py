"""Replay buffers outside the step: making one that fits in memory, and showing what it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nwsil.algorithms.base import Example
from nwsil.data.batches import evenly_spaced
from nwsil.errors import InputError
from nwsil.replay.per_input import ReplayBuffer
from nwsil.replay.pool import ReplayPool

_LARGEST_BYTES = 4e9  # Every device holds a copy.
_SHOWN = 24

_Text = Callable[[np.ndarray], str]


def empty_buffer(inputs: int, size: int, length: int) -> ReplayBuffer:
    if (needed := 4 * inputs * size * length) > _LARGEST_BYTES:
        raise InputError(
            f"The replay buffer of {inputs:,} inputs would take {needed / 1e9:.1f} GB on each "
            "device. Lower imitation.buffer_size, or set max_inputs of the phase."
        )
    return ReplayBuffer.empty(inputs=inputs, size=size, length=length)


def empty_pool(size: int, length: int, input_size: int = 1) -> ReplayPool:
    if (needed := 4 * size * (length + input_size)) > _LARGEST_BYTES:
        raise InputError(
            f"A pool of {size:,} entries would take {needed / 1e9:.1f} GB on each device. "
            "Lower imitation.pool_size of the phase."
        )
    return ReplayPool.empty(size=size, length=length, input_size=input_size)


def buffer_sample(buffer: ReplayBuffer, text: _Text, example: Example) -> dict[str, Any]:
    """The content of `buffer.json`: evenly spaced inputs, with all that is stored for each."""
    groups = []
    for slot in evenly_spaced(np.flatnonzero(buffer.lengths[:, 0]).tolist(), _SHOWN):
        name, references = example(slot)
        stored = [_entry(buffer, (slot, n), text) for n in np.flatnonzero(buffer.lengths[slot])]
        groups.append({"input": name, "references": list(references), "stored": stored})
    return _contents(buffer, groups)


def pool_sample(pool: ReplayPool, text: _Text, source: _Text = lambda _: "") -> dict[str, Any]:
    """Entries from the best to the worst, in even steps. `source` reads an entry's input."""
    ranked = np.argsort(-pool.scores, kind="stable")[: int(pool.filled)]
    inputs = np.asarray(pool.inputs)
    groups = [
        {"input": source(inputs[slot]), "references": [], "stored": [_entry(pool, slot, text)]}
        for slot in evenly_spaced(ranked.tolist(), _SHOWN)
    ]
    return _contents(pool, groups)


def _entry(buffer: ReplayBuffer | ReplayPool, place: Any, text: _Text) -> dict[str, Any]:
    tokens = np.asarray(buffer.tokens[place][: buffer.lengths[place]])
    return {"text": text(tokens), "score": float(buffer.scores[place])}


def _contents(buffer: ReplayBuffer | ReplayPool, groups: list[dict[str, Any]]) -> dict[str, Any]:
    filled = int(np.count_nonzero(buffer.lengths))
    return {"filled": filled, "capacity": buffer.lengths.size, "sample": groups}
