"""A chat's turns as one sequence with a loss mask, for a decoder-only model."""

import collections
import hashlib
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged


class Joined(NamedTuple):
    """`heads` are the places of the pairs that begin a sequence. The rest has a row for each."""

    heads: np.ndarray
    targets: Ragged
    learnt: Ragged


def joined_turns(
    sources: list[np.ndarray], targets: list[np.ndarray], eos: tuple[int, ...]
) -> Joined:
    """A pair goes on from another if its prompt begins with that one's prompt and answer.

    So each token is learnt from just the ids that it would have had in a pair of its own, and a
    template that rewrites the history parts the sequence there.

    >>> found = joined_turns(*np.array([[[5], [5, 6, 2, 7]], [[6, 2], [8, 2]]], object), (2,))
    >>> found.targets.row(0).tolist(), found.learnt.row(0).tolist()
    ([6, 2, 7, 8, 2], [1, 1, 0, 1, 1])
    """
    parts: dict[int, list[tuple[np.ndarray, int]]] = {}
    open_ends: dict[bytes, list[int]] = collections.defaultdict(list)
    for place in np.argsort(list(map(len, sources)), kind="stable").tolist():
        source, target = (np.asarray(x[place], np.int32) for x in (sources, targets))
        ends = (np.flatnonzero(np.isin(source, eos)) + 1)[::-1]
        end = next((end for end in ends if open_ends.get(_digest(source[:end]))), 0)
        head = open_ends[_digest(source[:end])].pop() if end else place
        parts.setdefault(head, []).extend([(source[end or len(source) :], 0), (target, 1)])
        open_ends[_digest(np.concatenate([source, target]))].append(head)
    heads = sorted(parts)
    return Joined(
        np.array(heads),
        Ragged.of([np.concatenate([ids for ids, _ in parts[x]]).tolist() for x in heads]),
        Ragged.of([[flag for ids, flag in parts[x] for _ in ids] for x in heads]),
    )


def _digest(ids: np.ndarray) -> bytes:
    return hashlib.blake2b(ids.tobytes(), digest_size=16).digest()
