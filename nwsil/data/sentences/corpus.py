"""Text with one sentence on each line."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.captions.demo import demo_captions
from nwsil.data.io.files import read_lines
from nwsil.data.io.location import SPLITS, data_folder, demo_notice, find_split, listing, name_of
from nwsil.data.io.storage import expand_home
from nwsil.data.loader import loader_name, loader_sentences
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.limits import check_words
from nwsil.schema import bounded

Sentences = Sequence[Sequence[str]]

_CUT_SHARES = {"test": (0.1, 10_000), "val": (0.05, 2000)}  # Of the sentences, and at most.
_DEMO_NOTICE = "These scores are on the built-in demo set of generated sentences."
# Punctuation at the edges of a word, and English clitics, become words of their own.
_EDGES = re.compile(r"(?<!\S)[\"(\[]+|(?i:n't|'(?:s|m|d|re|ve|ll))\b(?!')|[\")\].,;:!?]+(?!\S)")


@dataclass(frozen=True)
class LineSettings:
    split_punctuation: bool = True
    lowercase: bool = False
    min_count: int = bounded(1, at_least=1)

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
    splits: dict[str, Sentences]


def load_corpus(settings: CorpusSettings) -> Corpus:
    """A file, or a folder's `train.txt`. Splits without a file are cut from the training text."""
    if loader := settings.loader:
        lines = {split: loader_sentences(loader, split) for split in SPLITS}
        return Corpus(loader_name(loader), "", given_splits(lines, settings, loader))
    if settings.file:
        paths: dict[str, Path | None] = {"train": expand_home(settings.file)}
        name = name_of(expand_home(settings.file))
    elif os.path.isfile(expand_home(settings.dir)):
        raise InputError(f"{settings.dir} is a file. Name it with config.data.file, not data.dir.")
    elif folder := data_folder(settings.dir, settings.name):
        paths = {split: find_split(folder, split, "txt") for split in SPLITS}
        name = name_of(folder)
        if not paths["train"]:
            raise InputError(
                f"{folder} has no train.txt (it holds {listing(folder)}). "
                "Add it, with one sentence a line, or set config.data.file."
            )
    else:
        demo = {
            split: [settings.words(texts[0]) for texts in scenes.captions]
            for split, scenes in demo_captions().splits.items()
        }
        return Corpus("demo", demo_notice(_DEMO_NOTICE, settings.dir), dict(demo))
    splits = {split: read_sentences(path, settings) for split, path in paths.items() if path}
    return Corpus(name, "", with_all_splits(splits, str(paths["train"])))


def read_words(path: Path, settings: LineSettings, *, repair: bool = False) -> list[list[str]]:
    """The words of every line, blank ones too."""
    lines = []
    for number, line in enumerate(read_lines(path, repair=repair), 1):
        check_words(line, f"{path}, line {number}")
        lines.append(settings.words(line))
    return lines


def read_sentences(path: Path, settings: LineSettings) -> Sentences:
    if sentences := list(filter(None, read_words(path, settings))):
        return sentences
    raise InputError(f"{path} has no sentences. Write one on each line.")


def given_splits(
    lines: Mapping[str, Iterable[str]], settings: LineSettings, source: str
) -> dict[str, Sentences]:
    """An empty validation or test split is cut from the training text."""
    words = {split: list(filter(None, map(settings.words, part))) for split, part in lines.items()}
    return with_all_splits({s: part for s, part in words.items() if part or s == "train"}, source)


def with_all_splits(splits: dict[str, Sentences], source: str) -> dict[str, Sentences]:
    """Cuts the splits that are missing from "train", at random but always in the same way."""
    train, missing = splits["train"], [name for name in _CUT_SHARES if name not in splits]
    if len(train) < len(missing) + 2:
        raise InputError(
            f"{source} has {len(train)} sentence(s). It needs at least {len(missing) + 2}: two to "
            "train on, and one for each split that has no file of its own."
        )
    rows, cut = np.random.RandomState(0).permutation(len(train)), {}
    for name in missing:
        share, most = _CUT_SHARES[name]
        cut[name], rows = np.split(rows, [min(max(int(share * len(train)), 1), most)])
    cut["train"] = rows
    return splits | {name: [train[row] for row in np.sort(part)] for name, part in cut.items()}


def encode_sentences(sentences: Sentences, vocabulary: Vocabulary) -> Ragged:
    return Ragged.of([vocabulary.ended(vocabulary.encode(words)) for words in sentences])


def _spaced(match: re.Match[str]) -> str:
    text = match[0]
    return f" {text if text[-1].isalpha() else ' '.join(text)} "
