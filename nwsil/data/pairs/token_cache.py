"""Training pairs as ids in flat files: written a chunk at a time, read by memory mapping."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.io.files import read_json, write_json
from nwsil.data.pairs.corpus import Example
from nwsil.data.tokenizers.reversible import Tokenizer

_CHUNK_PAIRS, _CHUNK_CHARACTERS = 8192, 1 << 22
_FILES = ("source", "target", "groups")
_COUNTS = ("empty", "too_long", "cut_sources", "cut_references")
_VALUE, _OFFSET = np.dtype("<i4"), np.dtype("<i8")


class Limits(NamedTuple):
    """The most ids of a source and of a reference, with EOS. What is not cut is dropped."""

    source: int
    target: int
    cuts_sources: bool = False
    cuts_references: bool = False  # They then have no EOS, so the model learns no false end.


class TokenisedPairs(NamedTuple):
    source: Ragged
    target: Ragged
    references_of: np.ndarray  # where each source's rows start in `target`, and then their end
    further_words: tuple[str, ...]  # of the target, with the ids after the vocabulary's last
    target_counts: np.ndarray
    empty: int  # pairs dropped
    too_long: int
    cut_sources: int
    cut_references: int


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
    """A chunk at a time. Adds what it drops and cuts to `counts`, named as in `TokenisedPairs`."""
    for chunk in _chunks(examples):
        kept = []
        for example, encoded in zip(chunk, source.pairs(chunk, target, limits.source), strict=True):
            room = limits.target
            if source.shared_context:
                room = min(room, source.shared_context - len(encoded.source))
            texts, rows = [], []
            for text, ids in zip(example.references, encoded.references, strict=True):
                is_long = len(ids) > room
                if not (text.strip() and example.source.strip()):
                    counts["empty"] += 1
                elif (encoded.is_cut and not limits.cuts_sources) or (
                    is_long and not limits.cuts_references
                ):
                    counts["too_long"] += 1
                else:
                    counts["cut_references"] += is_long
                    texts.append(text)
                    rows.append(ids[:room])
            if rows or not example.references:
                counts["cut_sources"] += encoded.is_cut
                kept.append(Kept(Example(example.source, texts), encoded.source, rows))
        yield kept


def write_tokens(
    folder: Path, examples: Iterable[Example], source: Tokenizer, target: Tokenizer, limits: Limits
) -> None:
    further: dict[str, int] = {}
    counts = np.zeros(len(target.vocabulary), np.int64)
    index = collections.Counter(dict.fromkeys(("pairs", "inputs", *_COUNTS), 0))
    with contextlib.ExitStack() as stack:
        sources, targets, groups = (stack.enter_context(_RaggedWriter(folder, x)) for x in _FILES)
        for chunk in kept_inputs(examples, source, target, limits, index):
            rows = [ids for one in chunk for ids in one.references]
            for ids, text in zip(rows, (x for one in chunk for x in one.example[1]), strict=True):
                if target.vocabulary.special.unk in ids and not source.shared_context:
                    _name_unknowns(ids, text, target, further)
            sources.append([one.source for one in chunk])
            groups.skip([len(one.references) for one in chunk])
            seen = np.bincount(targets.append(rows), minlength=len(counts))
            counts = np.pad(counts, (0, len(seen) - len(counts))) + seen
            unanswered = sum(not one.references for one in chunk)
            index.update(inputs=len(chunk), pairs=len(rows), unanswered=unanswered)
    more = {"further_words": list(further), "target_counts": counts.tolist()}
    write_json(folder / "index.json", dict(index) | more)


def read_tokens(folder: Path) -> TokenisedPairs:
    index = read_json(folder / "index.json")
    pairs, inputs = index["pairs"], index["inputs"]
    alone = inputs == pairs and not index.get("unanswered")
    return TokenisedPairs(
        _map_ragged(folder, "source", inputs),
        _map_ragged(folder, "target", pairs),
        np.arange(pairs + 1) if alone else _map(folder / "groups.offsets", _OFFSET, inputs + 1),
        tuple(index["further_words"]),
        np.array(index["target_counts"], np.int64),
        *(index[name] for name in _COUNTS),
    )


def _name_unknowns(
    ids: list[int], text: str, tokenizer: Tokenizer, further: dict[str, int]
) -> None:
    """Gives each unknown word a distinct id, so that no reward takes two of them as equal."""
    for place, token in enumerate(tokenizer.tokens(text)[: len(ids)]):
        if ids[place] == tokenizer.vocabulary.special.unk:
            ids[place] = further.setdefault(token, len(tokenizer.vocabulary) + len(further))


def _chunks(examples: Iterable[Example]) -> Iterator[list[Example]]:
    chunk, characters = [], 0
    for example in examples:
        chunk.append(example)
        characters += len(example.source) + sum(map(len, example.references[:1]))
        if len(chunk) == _CHUNK_PAIRS or characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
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
