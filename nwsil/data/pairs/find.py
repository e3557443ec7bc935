"""Finds the text that a run's settings name. Data that is named is never replaced by other data."""

import dataclasses
import os

from nwsil.data.io.location import data_folder, demo_notice, find_split, name_of, names_demo
from nwsil.data.io.storage import expand_home, is_remote
from nwsil.data.loader import loader_corpus, loader_records
from nwsil.data.pairs.corpus import Corpus, grouped_corpus
from nwsil.data.pairs.demo_facts import demo_concepts, demo_facts
from nwsil.data.pairs.demo_translations import demo_translations
from nwsil.data.pairs.parallel_text import read_parallel_folder
from nwsil.data.pairs.settings import TranslationDataSettings
from nwsil.data.pairs.split_files import find_splits, has_tables, split_records
from nwsil.data.tfds.readers import read_tfds_records, read_tfds_translation


def find_corpus(settings: TranslationDataSettings) -> Corpus:
    """Parallel text is streamed pair by pair, as it may be huge. All else is grouped by source."""
    languages, columns, names = (
        (settings.source, settings.target),
        settings.columns,
        settings.split_names,
    )
    if settings.loader and settings.translates:
        return loader_corpus(settings.loader)
    if settings.loader:
        return grouped_corpus(*loader_records(settings.loader, names, columns))
    if names_demo(settings.dir):
        return _demo(settings)
    if settings.tfds and settings.translates:
        return read_tfds_translation(settings.tfds, settings.dir, *languages)
    if settings.tfds:
        records = read_tfds_records(settings.tfds, settings.dir, names)
        return grouped_corpus(settings.tfds, records, columns)

    place = expand_home(settings.dir)
    if is_remote(place) or not os.path.isfile(place):
        folder = data_folder(settings.dir, settings.name) if settings.dir or settings.name else None
        if not folder:
            demo = _demo(settings)
            return dataclasses.replace(demo, notice=demo_notice(demo.notice, settings.dir))
        place = folder
        is_parallel = settings.translates and not names
        if is_parallel and (find_split(folder, "train", settings.source) or not has_tables(folder)):
            return read_parallel_folder(folder, *languages)
    files = find_splits(place, names, columns)
    records = {split: split_records(paths, columns) for split, paths in files.items()}
    return grouped_corpus(name_of(place), records, columns)


def _demo(settings: TranslationDataSettings) -> Corpus:
    if settings.translates:
        return demo_translations(settings.source, settings.target)
    return demo_concepts() if settings.name == "commongen" else demo_facts()
