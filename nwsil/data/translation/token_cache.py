"""Training pairs as ids in flat files: written a chunk at a time, read by memory mapping."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.io.files import read_json, write_json
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.translation.parallel_text import Pair

_CHUNK_PAIRS = 8192
_VALUE, _OFFSET = np.dtype("<i4"), np.dtype("<i8")


class TokenisedPairs(NamedTuple):
    source: Ragged
    target: Ragged
    further_words: tuple[str, ...]  # of the target, with the ids after the vocabulary's last
    target_counts: np.ndarray
    empty: int  # pairs dropped
    too_long: int


def write_tokens(
    folder: Path, pairs: Iterable[Pair], source: Tokenizer, target: Tokenizer, limits: Sequence[int]
) -> None:
    """`limits` are the most ids of a source and of a target sentence, with its EOS."""
    further: dict[str, int] = {}
    counts = np.zeros(len(target.vocabulary), np.int64)
    kept = empty = too_long = 0
    with _RaggedWriter(folder, "source") as sources, _RaggedWriter(folder, "target") as targets:
        for chunk in _chunks(pairs):
            source_texts, target_texts = zip(*chunk, strict=True)
            encoded = source.encode_all(source_texts), target.encode_all(target_texts)
            source_rows, target_rows = [], []
            for source_ids, target_ids, text in zip(*encoded, target_texts, strict=True):
                if not source_ids or not target_ids:
                    empty += 1
                elif len(source_ids) >= limits[0] or len(target_ids) >= limits[1]:
                    too_long += 1
                else:
                    if target.vocabulary.special.unk in target_ids:
                        _name_unknowns(target_ids, text, target, further)
                    source_rows.append(source.vocabulary.ended(source_ids))
                    target_rows.append(target.vocabulary.ended(target_ids))
            kept += len(source_rows)
            sources.append(source_rows)
            seen = np.bincount(targets.append(target_rows), minlength=len(counts))
            counts = np.pad(counts, (0, len(seen) - len(counts))) + seen
    index = {"pairs": kept, "empty": empty, "too_long": too_long, "further_words": list(further)}
    write_json(folder / "index.json", index | {"target_counts": counts.tolist()})


def read_tokens(folder: Path) -> TokenisedPairs:
    index = read_json(folder / "index.json")
    return TokenisedPairs(
        _map_ragged(folder, "source", index["pairs"]),
        _map_ragged(folder, "target", index["pairs"]),
        tuple(index["further_words"]),
        np.array(index["target_counts"], np.int64),
        index["empty"],
        index["too_long"],
    )


def _name_unknowns(
    ids: list[int], text: str, tokenizer: Tokenizer, further: dict[str, int]
) -> None:
    """Gives each unknown word a distinct id, so that no reward takes two of them as equal."""
    for place, token in enumerate(tokenizer.tokens(text)):
        if ids[place] == tokenizer.vocabulary.special.unk:
            ids[place] = further.setdefault(token, len(tokenizer.vocabulary) + len(further))


def _chunks(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    stream = iter(pairs)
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
        self._offsets.write((self._end + offsets[1:]).astype(_OFFSET).tobytes())
        self._end += len(values)
        return values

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
