"""Finds the text that a run's settings name. Data that is named is never replaced by other data."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nwsil.data.io.location import (
    data_files,
    data_folder,
    demo_notice,
    find_split,
    name_of,
    names_demo,
)
from nwsil.data.io.storage import expand_home, is_remote
from nwsil.data.loader import loader_corpus, loader_name, loader_records
from nwsil.data.pairs.corpus import Corpus
from nwsil.data.pairs.corpus_cache import kept_corpus
from nwsil.data.pairs.demo_facts import demo_concepts, demo_facts
from nwsil.data.pairs.demo_translations import demo_translations
from nwsil.data.pairs.grouping import grouped_corpus, in_splits
from nwsil.data.pairs.parallel_text import completed, read_parallel_folder
from nwsil.data.pairs.settings import TranslationDataSettings
from nwsil.data.records.columns import Row
from nwsil.data.records.reading import RECORD_SUFFIXES, Records, suffix_of
from nwsil.data.records.split_files import find_splits, is_aligned, split_records
from nwsil.data.records.splits import Cut, cut_missing, without_slices
from nwsil.data.tfds.readers import read_tfds_records, read_tfds_translation
from nwsil.data.tokenizers.moses import is_tokenised, restored


class Reading(NamedTuple):
    """The steps from rows to a corpus that a stored run may have taken in another way."""

    row: Callable[[Row], Row] = lambda row: row
    cut: Cut = cut_missing
    finish: Callable[[Corpus], Corpus] = completed
    keeps_unanswered: bool = True  # If there is a checker.


def find_corpus(
    settings: TranslationDataSettings,
    reading: Reading = Reading(),  # noqa: B008
    has_checker: bool = False,
) -> Corpus:
    """Parallel text is streamed pair by pair, as it may be huge. All else is grouped by source."""

    def grouped(name: str, splits: Mapping[str, list[Row]]) -> Corpus:
        rows = {split: list(map(reading.row, some)) for split, some in splits.items()}
        return grouped_corpus(name, rows, reading.cut, has_checker and reading.keeps_unanswered)

    rows_of = partial(_rows, settings=settings, has_checker=has_checker)
    may_keep = reading == Reading() and not has_checker
    return reading.finish(_found(settings, rows_of, grouped, may_keep))


def _found(
    settings: TranslationDataSettings,
    rows_of: Callable[[Mapping[str, Records]], dict[str, list[Row]]],
    grouped: Callable[[str, Mapping[str, list[Row]]], Corpus],
    may_keep: bool,
) -> Corpus:
    languages = settings.source, settings.target
    named, parts = without_slices(settings.split_names)

    def corpus_of(name: str, rows: Mapping[str, list[Row]]) -> Corpus:
        return grouped(name, in_splits(rows, named, parts))

    if settings.loader and settings.translates:
        return loader_corpus(settings.loader)
    if settings.loader:
        records = loader_records(settings.loader, named, settings.columns)
        return corpus_of(loader_name(settings.loader), rows_of(records))
    if names_demo(settings.dir):
        return _demo(settings)
    if settings.tfds and settings.translates:
        return read_tfds_translation(settings.tfds, settings.dir, *languages)
    if settings.tfds:
        records = read_tfds_records(settings.tfds, settings.dir, named)
        return corpus_of(settings.tfds, rows_of(records))

    place = expand_home(settings.dir)
    if is_remote(place) or not os.path.isfile(place):
        folder = data_folder(settings.dir, settings.name) if settings.dir or settings.name else None
        if not folder:
            demo = _demo(settings)
            return dataclasses.replace(demo, notice=demo_notice(demo.notice, settings.dir))
        place = folder
        if settings.translates and not named and _is_parallel(folder, settings.source):
            return read_parallel_folder(folder, *languages)
    files = find_splits(place, named, settings.columns)

    def of_files() -> Corpus:
        rows = rows_of({x: split_records(files[x], settings.columns) for x in files})
        rows |= {split: _restored(rows[split]) for split in files if is_aligned(files[split])}
        return corpus_of(name_of(place), rows)

    if not may_keep:
        return of_files()
    how = repr((name_of(place), files, settings.columns, settings.split_names))
    return kept_corpus([path for paths in files.values() for path in paths], how, of_files)


def _rows(
    files: Mapping[str, Records], settings: TranslationDataSettings, has_checker: bool
) -> dict[str, list[Row]]:
    """A held-out file may lack its answers, as those of a competition do."""
    rows = partial(settings.columns.rows, with_columns=has_checker)
    return {split: rows(files[split], needs_references=split == "train") for split in files}


def _restored(rows: list[Row]) -> list[Row]:
    """Aligned files are parallel text too."""
    source = is_tokenised(row.source for row in rows)
    target = is_tokenised(text for row in rows for text in row.references)
    return [
        Row(where, restored(text, source), [restored(x, target) for x in references])
        for where, text, references, *_ in rows
    ]


def _is_parallel(folder: Path, source: str) -> bool:
    has_tables = any(suffix_of(path) in RECORD_SUFFIXES for path in data_files(folder))
    return bool(find_split(folder, "train", source)) or not has_tables


def _demo(settings: TranslationDataSettings) -> Corpus:
    if settings.translates:
        return demo_translations(settings.source, settings.target)
    return demo_concepts() if settings.name == "commongen" else demo_facts()
