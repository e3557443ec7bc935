"""Text with one sentence on each line."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from nwsil.data.batches import Ragged
from nwsil.data.captions.demo import demo_captions
from nwsil.data.io.files import read_lines
from nwsil.data.io.location import SPLITS, data_folder, demo_notice, find_split, listing, name_of
from nwsil.data.io.storage import expand_home
from nwsil.data.loader import loader_name, loader_sentences
from nwsil.data.records.columns import Columns
from nwsil.data.records.one_line import from_line
from nwsil.data.records.reading import RECORD_SUFFIXES, read_records, suffix_of
from nwsil.data.records.splits import Cut, Shares, cut_missing, split_column, split_of
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.limits import check_words
from nwsil.schema import added, bounded

Sentences = Sequence[Sequence[str]]

SENTENCE_SHARES: Shares = {"val": (0.05, 2000), "test": (0.1, 10_000)}  # BLEU wants many.
cut_sentences: Cut = partial(cut_missing, shares=SENTENCE_SHARES)
_DEMO_NOTICE = "These scores are on the built-in demo set of generated sentences."
# Punctuation at the edges of a word, and English clitics, become words of their own.
_EDGES = re.compile(r"(?<!\S)[\"(\[]+|(?i:n't|'(?:s|m|d|re|ve|ll))\b(?!')|[\")\].,;:!?]+(?!\S)")


@dataclass(frozen=True)
class LineSettings:
    split_punctuation: bool = True
    lowercase: bool = False
    min_count: int = bounded(1, at_least=1)
    units: Literal["auto", "shared", "pieces", "words"] = added("auto")
    target_size: int = added(0, at_least=0)

    def words(self, line: str) -> list[str]:
        """
        >>> LineSettings(lowercase=True).words('A dog\\'s T-shirt (2.5 m), "red".')
        ['a', 'dog', "'s", 't-shirt', '(', '2.5', 'm', ')', ',', '"', 'red', '"', '.']
        """
        line = line if line.isascii() else unicodedata.normalize("NFC", line)
        line = line.lower() if self.lowercase else line
        return (_EDGES.sub(_spaced, line) if self.split_punctuation else line).split()


@dataclass(frozen=True)
class CorpusSettings(LineSettings):
    name: str = "texygen-coco"
    dir: str = ""
    file: str = ""
    loader: str = ""


class Corpus(NamedTuple):
    name: str
    notice: str
    splits: dict[str, list[str]]


def load_corpus(settings: CorpusSettings, cut: Cut = cut_sentences) -> Corpus:
    """A file, or a folder's `train.txt`. Splits without a file are cut from the training text."""
    if loader := settings.loader:
        lines = {split: loader_sentences(loader, split) for split in SPLITS}
        return Corpus(loader_name(loader), *with_all_splits(lines, loader, cut))
    if settings.file:
        paths: dict[str, Path | None] = {"train": (place := expand_home(settings.file))}
    elif os.path.isfile(expand_home(settings.dir)):
        raise InputError(f"{settings.dir} is a file. Name it with config.data.file, not data.dir.")
    elif folder := data_folder(settings.dir, settings.name):
        paths, place = {split: find_split(folder, split, "txt") for split in SPLITS}, folder
        if not paths["train"]:
            raise InputError(
                f"{folder} has no train.txt (it holds {listing(folder)}). "
                "Add it, with one sentence a line, or set config.data.file."
            )
    else:
        demo = demo_captions().splits
        firsts = {split: [texts[0] for texts in demo[split].captions] for split in demo}
        return Corpus("demo", demo_notice(_DEMO_NOTICE, settings.dir), firsts)
    if suffix_of(place) in RECORD_SUFFIXES and place.is_file():
        splits = _table_splits(place)
    else:
        splits = {split: read_sentences(path) for split, path in paths.items() if path}
    return Corpus(name_of(place), *with_all_splits(splits, str(paths["train"]), cut))


def checked_lines(path: Path, *, repair: bool = False) -> list[str]:
    """Every line, blank ones too."""
    lines = list(map(from_line, read_lines(path, repair=repair)))
    for number, line in enumerate(lines, 1):
        check_words(line, f"{path}, line {number}")
    return lines


def read_sentences(path: Path) -> list[str]:
    if sentences := list(filter(str.strip, checked_lines(path))):
        return sentences
    raise InputError(f"{path} has no sentences. Write one on each line.")


def with_all_splits(
    lines: Mapping[str, Iterable[str]], source: str, cut: Cut
) -> tuple[str, dict[str, list[str]]]:
    """A notice if any split was cut from training, and all three."""
    splits = {split: list(filter(str.strip, lines.get(split, ()))) for split in SPLITS}
    if len(splits["train"]) < (needed := 2 + sum(not splits[split] for split in SPLITS[1:])):
        raise InputError(
            f"{source} has {len(splits['train'])} sentence(s). It needs at least {needed}: two to "
            "train on, and one for each split that has no file of its own."
        )
    found, notice = cut(splits, str, source)
    return notice.replace(source, Path(source).name), found


def _table_splits(path: Path) -> dict[str, list[str]]:
    records = read_records(path, Columns().is_column)
    column, splits = split_column(records), dict[str, list[str]]()
    for (where, fields, _), text in zip(records.rows, Columns().sources(records), strict=True):
        check_words(text, where)
        word = next((fields.get(name) for name in column), None) or "train"
        splits.setdefault(split_of(str(word), where), []).append(text)
    return splits


def encode_sentences(sentences: Sentences, vocabulary: Vocabulary) -> Ragged:
    return Ragged.of([vocabulary.ended(vocabulary.encode(words)) for words in sentences])


def _spaced(match: re.Match[str]) -> str:
    text = match[0]
    return f" {text if text[-1].isalpha() else ' '.join(text)} "
