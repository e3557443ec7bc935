"""Data from a user's function, `data.loader`, which is called with the name of each split."""

import dataclasses
import hashlib
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from nwsil.data.captions.json_lines import parse_image
from nwsil.data.captions.records import CaptionData, training_labels, whole_splits
from nwsil.data.images.feature_files import checked_regions
from nwsil.data.io.location import SPLITS
from nwsil.data.pairs.corpus import Corpus, Pair
from nwsil.data.records.columns import Columns
from nwsil.data.records.reading import Record, Records
from nwsil.data.records.splits import Cut
from nwsil.errors import InputError
from nwsil.plugins import load_plugin, users_code


def loader_name(loader: str) -> str:
    return loader.rpartition(":")[2]


def loader_captions(loader: str, cut: Cut, noun: str = "image") -> CaptionData:
    """From records as in JSON lines. Either all or none have an array named "features"."""
    records = {split: list(_examples(loader, split)) for split in SPLITS}
    images = {split: [parse_image(*one) for one in part] for split, part in records.items()}
    splits, notice = whole_splits(images, loader, cut, noun)
    data = CaptionData(loader_name(loader), splits, training_labels(splits), False, "", cut=notice)
    by_id = {x.id: one for s in SPLITS for x, one in zip(images[s], records[s], strict=True)}
    everything = [by_id[name] for name in data.ids]
    lacking = [where for record, where in everything if "features" not in record]
    if len(lacking) == len(everything):
        return data
    if lacking:
        raise InputError(f'{lacking[0]} has no "features", as others have. Add them.')
    arrays = ((record["features"], where) for record, where in everything)
    return dataclasses.replace(data, features=list(checked_regions(arrays, data.ids, noun)))


def loader_pairs(loader: str, split: str, meaning: str) -> Iterator[Pair]:
    for pair, where in _examples(loader, split):
        if not isinstance(pair, tuple | list) or [type(one) for one in pair] != [str, str]:
            raise InputError(f"{where} is {reprlib.repr(pair)}. Give two strings, {meaning}.")
        yield pair[0], pair[1]


def loader_corpus(loader: str) -> Corpus:
    def pairs(split: str) -> Iterator[Pair]:
        return loader_pairs(loader, split, "(source, target)")

    stamp = hashlib.sha256()
    for pair in pairs("train"):
        stamp.update(ascii(pair).encode())
    missing = [split for split in SPLITS[1:] if not next(pairs(split), None)]
    return Corpus.of_pairs(loader_name(loader), pairs, stamp.hexdigest(), missing)


def loader_records(loader: str, named: Mapping[str, str], columns: Columns) -> dict[str, Records]:
    """From records, or from `(source, references)`. `named` has other names to ask for."""
    names = (columns.source or "source").split(",")[0], (columns.target or "target").split(",")[0]

    def records(split: str) -> Iterator[Record]:
        for example, where in _examples(loader, named.get(split, split)):
            if isinstance(example, tuple | list) and len(example) == 2:
                example = dict(zip(names, example, strict=True))
            if not isinstance(example, Mapping):
                raise InputError(
                    f"{where} is {reprlib.repr(example)}. Give (source, references), or a dict."
                )
            yield Record.of(where, dict(example))

    return {split: Records(f"{loader}, {split}", list(records(split))) for split in SPLITS}


def loader_sentences(loader: str, split: str) -> Iterator[str]:
    for sentence, where in _examples(loader, split):
        if not isinstance(sentence, str):
            raise InputError(f"{where} is {reprlib.repr(sentence)}. Give each as one string.")
        yield sentence


def _examples(loader: str, split: str) -> Iterator[tuple[Any, str]]:
    function = load_plugin(loader, "data.loader")
    with users_code(loader, "config.data.loader"):
        for number, example in enumerate(function(split), 1):
            yield example, f"{loader}, {split} example {number}"
