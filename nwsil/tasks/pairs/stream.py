"""The batches of a phase on sources and references."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, padded_sizes
from nwsil.data.pairs.buckets import LengthBuckets
from nwsil.data.pairs.corpus import Example
from nwsil.data.pairs.fields import Restates
from nwsil.data.pairs.load import ROOM_FOR_NAMES, PairData
from nwsil.data.pairs.names import swap_names
from nwsil.data.pairs.turns import joined_turns
from nwsil.models.source import Source
from nwsil.tasks.examples import Examples
from nwsil.training.task import WHOLE, Share, Stream

_SHORT = 128  # Tokens. Up to here one shape costs less than compiling several.
_MOST_SHAPED_BUCKETS = 4


class Swaps(NamedTuple):
    """The share of the pairs whose names are swapped, if their reference `restates` its source."""

    share: float
    restates: Restates

    def of(self, data: PairData) -> Callable[[Example, int, random.Random], Example]:
        """From an example and the number of its reference, to the same with other names."""
        pieces = data.target.vocabulary.words
        words = [x[1:] for x in pieces if x[0] == "\u2581" and x[1:].isalpha()]

        def swap(example: Example, own: int, rng: random.Random) -> Example:
            is_safe = self.restates(example.source, example.references[own])
            return swap_names(example, own, words, rng) if is_safe else example

        return swap


def pair_stream(
    data: PairData, phase: PhaseSettings, seed: int, buckets: int, swaps: Swaps | None
) -> Stream:
    """Passes over the pairs or, for RL, over the inputs.

    Names are swapped only in pairs: an input of RL must be the same whenever its buffer is read.
    With `buckets` of 0 each bucket has shapes of its own. Else they are branches of one program.
    """
    sources, targets, starts = data.train_source, data.train_target, data.references_of
    counts = np.diff(starts)
    examples = Examples.of(starts, phase)
    _, inputs, owner, pair = examples
    swaps, learnt = None if phase.on_policy else swaps, None
    if phase.takes_loss_mask and data.source.shared_context:
        turns = list(map(sources.row, owner)), list(map(targets.row, pair))
        joined = joined_turns(*turns, data.target.vocabulary.special.eos)
        if len(joined.heads) < len(pair):
            owner, pair = owner[joined.heads], np.arange(len(joined.heads))
            targets, learnt = joined.targets, joined.learnt
            examples = examples._replace(owner=owner, reference=pair)

    reads_all = phase.reads_references
    longest = targets.lengths
    if reads_all:
        longest = np.ones(len(counts), int)
        np.maximum.at(longest, np.repeat(np.arange(len(counts)), counts), targets.lengths)
    sides = [sources.lengths, longest]
    if swaps:
        rooms = (int(np.median(lengths)) + ROOM_FOR_NAMES for lengths in sides)
        sides = [
            np.maximum(x, min(a, b)) for x, a, b in zip(sides, rooms, data.limits, strict=False)
        ]
    rows_of = owner, owner if reads_all else pair
    lengths = np.maximum(*(x[rows] for x, rows in zip(sides, rows_of, strict=True)))
    # Rollouts have no length to sort by, and their step is the slowest to compile.
    most = (
        1
        if phase.on_policy
        else buckets or (1 if lengths.max() <= _SHORT else _MOST_SHAPED_BUCKETS)
    )
    lengths = lengths if buckets else _rounded_up(lengths)
    order = LengthBuckets(lengths, phase.batch_size, seed, most)
    sizes = [padded_sizes(x)[rows] for x, rows in zip(sides, rows_of, strict=True)]
    shapes = np.column_stack([*sizes, padded_sizes(np.maximum(counts, 1))[owner] ** reads_all])
    for number in range(0 if buckets else len(order.limits)):
        members = np.searchsorted(order.limits, lengths) == number
        for side, needed in enumerate(sides):
            shapes[members, side] = padded_sizes(needed[rows_of[side][members]])
    swap = swaps.of(data) if swaps else None

    def batch(step: int, share: Share = WHOLE) -> Batch:
        chosen, limit = order.batch(step)
        # Of the global batch, as all hosts must run one program.
        source_length, length, count = shapes[chosen].max(0)
        places, chosen = np.arange(len(chosen))[share], chosen[share]
        rows = owner[chosen]
        source = sources.padded(rows, source_length)
        references: Any  # Of NumPy arrays, which swapping writes over.
        if reads_all:
            references = examples.references(targets, chosen, count, length)
        else:
            references = Sequences(*targets.padded(pair[chosen, None], length))
        own = pair[chosen] - starts[rows] if reads_all else np.zeros_like(rows)
        for row, place in enumerate(places if swaps else ()):
            rng = random.Random(f"{seed} {step} {place}")
            if swaps and swap and rng.random() < swaps.share:
                of_row = [x[row : row + 1] for x in source]
                _swap(data, swap, rng, of_row, [x[row] for x in references], own[row], limit)
        tokens, mask = (x[np.arange(len(rows)), own] for x in references)
        return Batch(
            examples.ids(chosen),
            Source(source[1], source[0]),
            references,
            Sequences(data.target.vocabulary.in_vocabulary(tokens), mask),
            np.full(len(rows), order.limits.index(limit), np.int32) if buckets else None,
            learnt.padded(pair[chosen], length)[0] > 0 if learnt else None,
        )

    return Stream(
        len(inputs),
        len(owner),
        batch,
        order.limits if buckets else (),
        lambda slot: data.example(inputs[slot]),
        lambda slot: data.corpus.keywords("train", data.as_given[inputs[slot]]),
    )


def _rounded_up(lengths: np.ndarray) -> np.ndarray:
    """To eight steps for each doubling, as the search for buckets is quadratic in their number."""
    step = 2 ** np.maximum(np.log2(lengths).astype(int) - 3, 0)
    return -(-lengths // step) * step


def _swap(
    data: PairData,
    swap: Callable[[Example, int, random.Random], Example],
    rng: random.Random,
    source: list[np.ndarray],
    references: list[np.ndarray],
    own: int,
    limit: int,
) -> None:
    """Writes over one example's `[tokens, mask]`, unless the new names do not fit."""
    texts = [data.reference_text(ids) for ids, mask in zip(*references, strict=True) if mask[0]]
    example = Example(data.source.decode(source[0][0]), texts)
    new = swap(example, own, rng)
    if new == example:
        return
    encoded = [
        Ragged.of([tokenizer.vocabulary.ended(tokenizer.encode(text)) for text in texts])
        for tokenizer, texts in ((data.source, [new.source]), (data.target, new.references))
    ]
    sides = list(zip(encoded, (source, references), strict=True))
    if all(ids.lengths.max() <= min(tokens.shape[1], limit) for ids, (tokens, _) in sides):
        for ids, (tokens, mask) in sides:
            rows = np.arange(len(ids.lengths))
            tokens[rows], mask[rows] = ids.padded(rows, tokens.shape[1])
