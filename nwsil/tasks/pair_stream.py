"""The batches of a phase on sources and references."""

import random

import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, padded_sizes
from nwsil.data.pairs.buckets import LengthBuckets
from nwsil.data.pairs.corpus import Example
from nwsil.data.pairs.load import ROOM_FOR_NAMES, PairData
from nwsil.data.pairs.names import swap_names
from nwsil.errors import InputError
from nwsil.models.source import Source
from nwsil.training.task import WHOLE, Stream


def pair_stream(
    data: PairData, phase: PhaseSettings, seed: int, buckets: int, swapped_share: float
) -> Stream:
    """Passes over the pairs or, for RL, over the inputs.

    Names are swapped only in pairs: an input of RL must be the same whenever its buffer is read.
    """
    sources, targets, starts = data.train_source, data.train_target, data.references_of
    counts, inputs = np.diff(starts), _usable_inputs(data, phase)
    # The input and the reference of each example.
    owner = inputs if phase.on_policy else np.repeat(inputs, counts[inputs])
    pair = starts[owner] + np.arange(len(owner)) - np.searchsorted(owner, owner)
    swapped_share *= not phase.on_policy

    reads_all = phase.reads_references
    longest = np.maximum.reduceat(targets.lengths, starts[:-1]) if reads_all else targets.lengths
    sides = [sources.lengths, longest]
    if swapped_share:
        rooms = (int(np.median(lengths)) + ROOM_FOR_NAMES for lengths in sides)
        sides = [
            np.maximum(x, min(a, b)) for x, a, b in zip(sides, rooms, data.limits, strict=False)
        ]
    rows_of = owner, owner if reads_all else pair
    sizes = [padded_sizes(x)[rows] for x, rows in zip(sides, rows_of, strict=True)]
    shapes = np.column_stack([*sizes, padded_sizes(counts)[owner] ** reads_all])
    lengths = np.maximum(*(x[rows] for x, rows in zip(sides, rows_of, strict=True)))
    # Rollouts have no length to sort by, and their step is the slowest to compile.
    order = LengthBuckets(lengths, phase.batch_size, seed, 1 if phase.on_policy else buckets)
    words = [x[1:] for x in data.target.vocabulary.words if x[0] == "\u2581" and x[1:].isalpha()]

    def batch(step: int, share: slice = WHOLE) -> Batch:
        chosen, limit = order.batch(step)
        # Of the global batch, as all hosts must run one program.
        source_length, length, count = shapes[chosen].max(0)
        places, chosen = np.arange(len(chosen))[share], chosen[share]
        rows, column = owner[chosen], np.arange(count)
        first = starts[rows] if reads_all else pair[chosen]
        present = column < counts[rows, None]
        source = sources.padded(rows, source_length)
        references = targets.padded(np.where(present, first[:, None] + column, 0), length, present)
        own = pair[chosen] - first
        for row, place in enumerate(places if swapped_share else ()):
            if (rng := random.Random(f"{seed} {step} {place}")).random() < swapped_share:
                arrays = [x[row : row + 1] for x in source], [x[row] for x in references]
                _swap(data, words, rng, *arrays, own[row], limit)
        tokens, mask = (x[np.arange(len(rows)), own] for x in references)
        return Batch(
            np.searchsorted(inputs, rows).astype(np.int32),
            Source(source[1], source[0]),
            Sequences(*references),
            Sequences(data.target.vocabulary.in_vocabulary(tokens), mask),
            np.full(len(rows), order.limits.index(limit), np.int32),
        )

    return Stream(
        len(inputs),
        batch,
        order.limits,
        lambda slot: data.example(inputs[slot]),
        lambda slot: data.as_given[inputs[slot]],
    )


def _usable_inputs(data: PairData, phase: PhaseSettings) -> np.ndarray:
    counts = np.diff(data.references_of)
    if counts.max() < phase.min_references:
        raise InputError(
            f"No training input has {phase.min_references} references. Set min_references of the "
            f"{phase.objective} phase to {counts.max()}{' or less' * int(counts.max() > 1)}."
        )
    return np.flatnonzero(counts >= phase.min_references)[: phase.max_inputs or None]


def _swap(
    data: PairData,
    words: list[str],
    rng: random.Random,
    source: list[np.ndarray],
    references: list[np.ndarray],
    own: int,
    limit: int,
) -> None:
    """Writes over one example's `[tokens, mask]`, unless the new names do not fit."""
    texts = [data.reference_text(ids) for ids, mask in zip(*references, strict=True) if mask[0]]
    example = Example(data.source.decode(source[0][0]), texts)
    new = swap_names(example, own, words, rng)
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
