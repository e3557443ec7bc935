"""A sample of what a replay buffer holds, as text for the report."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nwsil.data.batches import evenly_spaced
from nwsil.replay.per_input import ReplayBuffer
from nwsil.replay.pool import ReplayPool
from nwsil.training.task import Stream, Writer

_SHOWN = 24


def buffer_contents(buffer: ReplayBuffer, writer: Writer, stream: Stream) -> dict[str, Any]:
    groups = []
    for slot in _spaced(np.flatnonzero(buffer.lengths[:, 0])):
        name, references = stream.example(int(slot))
        stored = [_entry(buffer, (slot, n), writer) for n in np.flatnonzero(buffer.lengths[slot])]
        groups.append({"input": name, "references": list(references), "stored": stored})
    return _contents(buffer, groups)


def pool_contents(
    pool: ReplayPool, writer: Writer, source_of: Callable[[np.ndarray], str] = lambda _: ""
) -> dict[str, Any]:
    """Entries from the best to the worst, in even steps."""
    ranked = np.argsort(-pool.scores, kind="stable")[: int(pool.filled)]
    groups = [
        {
            "input": source_of(np.asarray(pool.inputs[slot])),
            "references": [],
            "stored": [_entry(pool, slot, writer)],
        }
        for slot in _spaced(ranked)
    ]
    return _contents(pool, groups)


def _spaced(rows: np.ndarray) -> np.ndarray:
    return rows[evenly_spaced(len(rows), _SHOWN)]


def _entry(memory: ReplayBuffer | ReplayPool, place: Any, writer: Writer) -> dict[str, Any]:
    tokens = np.asarray(memory.tokens[place][: memory.lengths[place]])
    return {"text": writer.text(tokens), "score": float(memory.scores[place])}


def _contents(memory: ReplayBuffer | ReplayPool, groups: list[dict[str, Any]]) -> dict[str, Any]:
    filled = int(np.count_nonzero(memory.lengths))
    return {"filled": filled, "capacity": memory.lengths.size, "sample": groups}
