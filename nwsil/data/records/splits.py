"""Which split a record belongs to, and the cutting of the splits that data lacks."""

import hashlib
import heapq
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from nwsil.data.io.location import SPLITS, split_named
from nwsil.data.records.names import folded
from nwsil.data.records.reading import Records
from nwsil.errors import InputError, logger

T = TypeVar("T")
Shares = Mapping[str, tuple[float, int]]
"""For each held-out split: its share of the distinct inputs, and its largest size."""
Cut = Callable[[Mapping[str, Sequence[Any]], Callable[[Any], str], str], tuple[dict, str]]
"""As `cut_missing`."""

TENTHS: Shares = {"val": (0.1, 1000), "test": (0.1, 1000)}
_MAYBE_SPLIT = ("set", "subset", "partition", "fold", "datasplit", "splitname")
_SLICED = re.compile(r"(.+?)\s*\[\s*(-?\d+)?\s*:\s*(-?\d+)?\s*\]")


def split_column(records: Records) -> list[str]:
    """`split`, or a column such as `subset` whose values are all splits. Perhaps none."""
    for name in records.names:
        values = (row.fields.get(name) for row in records.rows if row.fields)
        if folded(name) == "split" or (
            folded(name) in _MAYBE_SPLIT and all(map(split_named, values))
        ):
            return [name]
    return []


def split_of(word: str, where: str) -> str:
    if not (split := split_named(word)):
        raise InputError(f"{where}: the split is {word[:40]!r}. Write train, val or test.")
    return split


def without_slices(named: Mapping[str, str]) -> tuple[dict[str, str], dict[str, slice]]:
    """The names of splits, and the part that each takes, if it names one.

    >>> without_slices({"train": "dev", "val": "test[:150]"})
    ({'train': 'dev', 'val': 'test'}, {'val': slice(None, 150, None)})
    """
    found = {split: match for split in named if (match := _SLICED.fullmatch(named[split]))}
    parts = {x: slice(*(n and int(n) for n in match.groups()[1:])) for x, match in found.items()}
    return {**named} | {split: match[1] for split, match in found.items()}, parts


def input_key(text: str) -> str:
    """Equal for inputs that differ only in case or spacing."""
    return "".join(unicodedata.normalize("NFC", text.casefold()).split())


def held_out_keys(
    keys: Iterable[str], missing: Sequence[str], name: str, shares: Shares = TENTHS
) -> tuple[dict[str, str], str]:
    """The split of each key that leaves training, and a notice. It holds few keys at a time.

    The keys' hashes decide, so that neither the seed nor the order of the rows does.
    """
    enough = int(sum(most / share for share, most in shares.values()))
    lowest: set[tuple[bytes, str]] = set()
    for key in keys:
        lowest.add((hashlib.sha256(key.encode(errors="replace")).digest(), key))
        if len(lowest) > 4 * enough:
            lowest = set(heapq.nsmallest(enough, lowest))
    sizes = {x: min(max(int(shares[x][0] * len(lowest)), 1), shares[x][1]) for x in missing}
    if len(lowest) <= sum(sizes.values()):
        raise InputError(
            f"{name} has {len(lowest)} distinct input(s), too few to cut {' and '.join(missing)} "
            "from. Add more, or check that the source's column is the right one."
        )
    splits = [split for split, size in sizes.items() for _ in range(size)]
    cut = " and ".join(f"{size:,} for {split}" for split, size in sizes.items())
    notice = f"{name} has no {' or '.join(missing)} split, so inputs were cut from train: {cut}."
    return {key: split for (_, key), split in zip(sorted(lowest), splits, strict=False)}, notice


def cut_missing(
    splits: Mapping[str, Sequence[T]],
    text: Callable[[T], str],
    name: str,
    shares: Shares = TENTHS,
    key: Callable[[str], str] = input_key,
) -> tuple[dict[str, list[T]], str]:
    """All three splits, and a notice if any was cut. Texts of one `key` stay together."""
    found = {split: list(splits.get(split, ())) for split in SPLITS}
    if not (missing := [split for split in SPLITS[1:] if not found[split]]):
        return found, ""
    keys = [key(text(item)) for item in found["train"]]
    held_out, notice = held_out_keys(keys, missing, name, shares)
    groups: dict[str, list[T]] = {own: [] for own in held_out}
    items, found["train"] = found["train"], []
    for own, item in zip(keys, items, strict=True):
        groups.get(own, found["train"]).append(item)
    # In the order of their hashes, so that a split's first items are a fair sample of it.
    for own, group in groups.items():
        found[held_out[own]] += group
    logger.info(notice)
    return found, notice
