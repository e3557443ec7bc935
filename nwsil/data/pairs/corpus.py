"""Raw text as every reader returns it: sources, each with its references."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nwsil import limits
from nwsil.data.io.location import SPLITS
from nwsil.data.io.tables import Record
from nwsil.data.pairs.columns import Columns
from nwsil.errors import InputError, logger

Pair = tuple[str, str]
_MOST_CUT = 1000  # Inputs, for a split that the data lacks.


class Example(NamedTuple):
    source: str
    references: Sequence[str]

    @property
    def has_text(self) -> bool:
        return bool(self.source.strip()) and any(map(str.strip, self.references))


@dataclasses.dataclass(frozen=True)
class Corpus:
    name: str
    examples: Callable[[str], Iterator[Example]]  # streams a split, any number of times
    stamp: str  # cheap to get, and changes whenever the training text may have
    notice: str = ""  # a sentence to print beside any score

    @classmethod
    def of_pairs(
        cls, name: str, pairs: Callable[[str], Iterable[Pair]], stamp: str, notice: str = ""
    ) -> "Corpus":
        """Every pair is an input of its own, so the text is never held whole."""
        return cls(name, lambda split: (Example(a, (b,)) for a, b in pairs(split)), stamp, notice)

    @classmethod
    def of_splits(
        cls, name: str, splits: Mapping[str, Sequence[Example]], notice: str = ""
    ) -> "Corpus":
        stamp = hashlib.sha256()
        for example in splits["train"]:
            stamp.update(ascii(tuple(example)).encode())
        return cls(name, lambda split: iter(splits[split]), stamp.hexdigest(), notice)


def grouped_corpus(name: str, records: Mapping[str, Iterable[Record]], columns: Columns) -> Corpus:
    """Records with the same source are one input. A split that has none is cut from training."""
    splits = {split: _grouped(one, columns, f"{split} split") for split, one in records.items()}
    if not splits.get("train"):
        raise InputError(f"The train split of {name} has no rows. Add some.")
    notice = _cut_missing(splits, name)
    logger.info("%s has %s inputs.", name, ", ".join(f"{len(splits[x]):,} {x}" for x in SPLITS))
    for one, other in (("train", "val"), ("train", "test"), ("val", "test")):
        if shared := len(splits[one].keys() & splits[other].keys()):
            logger.warning("Inputs in both the %s and %s splits: %s.", one, other, f"{shared:,}")
    examples = {split: [Example(*item) for item in splits[split].items()] for split in SPLITS}
    return Corpus.of_splits(name, examples, notice)


def _grouped(records: Iterable[Record], columns: Columns, split: str) -> dict[str, list[str]]:
    inputs: dict[str, list[str]] = {}
    bare: dict[str, str] = {}
    for where, source, references in columns.read(records):
        inputs.setdefault(source, []).extend(references)
        if not references:
            bare.setdefault(source, where)
    if lacking := [where for source, where in bare.items() if not inputs[source]]:
        others = f", nor do {len(lacking) - 1:,} later ones" * (len(lacking) > 1)
        raise InputError(
            f"{lacking[0]}: this input has no reference{others}. Add one, or delete the row. "
            "`nwsil generate` takes a file that has only sources."
        )
    surplus = 0
    for references in inputs.values():
        surplus += len(references[limits.REFERENCES :])
        del references[limits.REFERENCES :]
    if surplus:
        logger.warning(
            "Dropped %s references of the %s: an input keeps its first %d.",
            *(f"{surplus:,}", split, limits.REFERENCES),
        )
    return inputs


def _cut_missing(splits: dict[str, dict[str, list[str]]], name: str) -> str:
    """By a hash of the source, so that neither the seed nor the order of the rows decides."""
    missing, train = [split for split in SPLITS if not splits.get(split)], splits["train"]
    if not missing:
        return ""
    size = min(max(len(train) // 10, 1), _MOST_CUT)
    if len(train) <= size * len(missing):
        raise InputError(
            f"{name} has {len(train)} distinct input(s), too few to cut {' and '.join(missing)} "
            "from. Add more, or check that the source's column is the right one."
        )
    order = sorted(train, key=lambda source: hashlib.sha256(source.encode()).digest())
    for number, split in enumerate(missing):
        splits[split] = {x: train.pop(x) for x in order[number * size : (number + 1) * size]}
    cut = " and ".join(f"{size:,} for {split}" for split in missing)
    notice = f"{name} has no {' or '.join(missing)} split, so inputs were cut from train: {cut}."
    logger.info(notice)
    return notice
