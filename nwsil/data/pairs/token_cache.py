"""Training pairs as ids in flat files: written a chunk at a time, read by memory mapping."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.io.files import read_json, write_json
from nwsil.data.pairs.corpus import Example
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.tokenizers.word_splitting import clean

_CHUNK_PAIRS = 8192
_FILES = ("source", "target", "groups")
_VALUE, _OFFSET = np.dtype("<i4"), np.dtype("<i8")


class Limits(NamedTuple):
    """The most ids of a source and of a reference, with EOS. Longer references are dropped."""

    source: int
    target: int
    cuts_sources: bool = False  # Else their inputs are dropped.


class TokenisedPairs(NamedTuple):
    source: Ragged
    target: Ragged
    references_of: np.ndarray  # where each source's rows start in `target`, and then their end
    further_words: tuple[str, ...]  # of the target, with the ids after the vocabulary's last
    target_counts: np.ndarray
    empty: int  # pairs dropped
    too_long: int
    cut: int  # sources


class Kept(NamedTuple):
    """An input that trains, with those of its references that do."""

    example: Example
    source: list[int]
    references: list[list[int]]


def kept_inputs(
    examples: Iterable[Example],
    source: Tokenizer,
    target: Tokenizer,
    limits: Limits,
    counts: collections.Counter[str],
) -> Iterator[list[Kept]]:
    """A chunk at a time. It adds the "empty" and "too_long" pairs and "cut" sources to `counts`."""
    for chunk in _chunks(examples):
        encoded = iter(target.encode_all([text for x in chunk for text in x.references]))
        sources, kept = source.sources([x.source for x in chunk], limits.source), []
        for example, source_ids, is_cut in zip(chunk, *sources, strict=True):
            texts, rows = [], []
            for text, ids in zip(example.references, encoded, strict=False):
                if not ids or not clean(example.source):
                    counts["empty"] += 1
                elif (is_cut and not limits.cuts_sources) or len(ids) >= limits.target:
                    counts["too_long"] += 1
                else:
                    texts.append(text)
                    rows.append(target.vocabulary.ended(ids))
            if rows:
                counts["cut"] += is_cut
                kept.append(Kept(Example(example.source, texts), source_ids, rows))
        yield kept


def write_tokens(
    folder: Path, examples: Iterable[Example], source: Tokenizer, target: Tokenizer, limits: Limits
) -> None:
    further: dict[str, int] = {}
    counts = np.zeros(len(target.vocabulary), np.int64)
    index = collections.Counter(dict.fromkeys(("pairs", "inputs", "empty", "too_long", "cut"), 0))
    with contextlib.ExitStack() as stack:
        sources, targets, groups = (stack.enter_context(_RaggedWriter(folder, x)) for x in _FILES)
        for chunk in kept_inputs(examples, source, target, limits, index):
            rows = [ids for one in chunk for ids in one.references]
            for ids, text in zip(rows, (x for one in chunk for x in one.example[1]), strict=True):
                if target.vocabulary.special.unk in ids:
                    _name_unknowns(ids, text, target, further)
            sources.append([one.source for one in chunk])
            groups.skip([len(one.references) for one in chunk])
            seen = np.bincount(targets.append(rows), minlength=len(counts))
            counts = np.pad(counts, (0, len(seen) - len(counts))) + seen
            index.update(inputs=len(chunk), pairs=len(rows))
    more = {"further_words": list(further), "target_counts": counts.tolist()}
    write_json(folder / "index.json", dict(index) | more)


def read_tokens(folder: Path) -> TokenisedPairs:
    """Entries of the first release lack "inputs" and "cut": each pair is an input there."""
    index = read_json(folder / "index.json")
    pairs, inputs = index["pairs"], index.get("inputs", index["pairs"])
    alone = inputs == pairs
    return TokenisedPairs(
        _map_ragged(folder, "source", inputs),
        _map_ragged(folder, "target", pairs),
        np.arange(pairs + 1) if alone else _map(folder / "groups.offsets", _OFFSET, inputs + 1),
        tuple(index["further_words"]),
        np.array(index["target_counts"], np.int64),
        index["empty"],
        index["too_long"],
        index.get("cut", 0),
    )


def _name_unknowns(
    ids: list[int], text: str, tokenizer: Tokenizer, further: dict[str, int]
) -> None:
    """Gives each unknown word a distinct id, so that no reward takes two of them as equal."""
    for place, token in enumerate(tokenizer.tokens(text)):
        if ids[place] == tokenizer.vocabulary.special.unk:
            ids[place] = further.setdefault(token, len(tokenizer.vocabulary) + len(further))


def _chunks(examples: Iterable[Example]) -> Iterator[list[Example]]:
    stream = iter(examples)
    while chunk := list(itertools.islice(stream, _CHUNK_PAIRS)):
        yield chunk


class _RaggedWriter(contextlib.ExitStack):
    def __init__(self, folder: Path, side: str) -> None:
        super().__init__()
        self._values = self.enter_context((folder / f"{side}.values").open("wb"))
        self._offsets = self.enter_context((folder / f"{side}.offsets").open("wb"))
        self.callback(self._sync)
        self._end = 0
        self._offsets.write(np.zeros(1, _OFFSET).tobytes())

    def append(self, rows: list[list[int]]) -> np.ndarray:
        """Writes `rows`, and returns their values."""
        values, offsets = Ragged.of(rows)
        self._values.write(values.astype(_VALUE).tobytes())
        self.skip(np.diff(offsets).tolist())
        return values

    def skip(self, lengths: list[int]) -> None:
        """Writes only the offsets of rows of these lengths."""
        self._offsets.write((self._end + np.cumsum(lengths)).astype(_OFFSET).tobytes())
        self._end += sum(lengths)

    def _sync(self) -> None:
        # Without it, a power cut could leave a finished entry whose files hold zeros.
        for stream in (self._values, self._offsets):
            stream.flush()
            os.fsync(stream.fileno())


def _map_ragged(folder: Path, side: str, rows: int) -> Ragged:
    offsets = _map(folder / f"{side}.offsets", _OFFSET, rows + 1)
    return Ragged(_map(folder / f"{side}.values", _VALUE, int(offsets[-1])), offsets)


def _map(path: Path, dtype: np.dtype, count: int) -> np.ndarray:
    # Naming the shape makes a truncated file an error. An empty file cannot be mapped.
    return np.memmap(path, dtype, "r", shape=(count,)) if count else np.zeros(0, dtype)
