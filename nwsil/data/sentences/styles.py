"""Sentences in two styles: the files `SPLIT.STYLE`, and any human rewrites of the test split."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.io.location import (
    SPLITS,
    data_folder,
    demo_notice,
    find_file,
    find_split,
    listing,
    name_of,
)
from nwsil.data.loader import loader_name, loader_pairs
from nwsil.data.records.splits import Cut
from nwsil.data.sentences.corpus import (
    LineSettings,
    checked_lines,
    cut_sentences,
    read_sentences,
    with_all_splits,
)
from nwsil.data.sentences.demo_reviews import demo_reviews
from nwsil.errors import InputError
from nwsil.schema import bounded

_DEMO_NOTICE = "These scores are on the built-in demo set of generated reviews."


@dataclass(frozen=True)
class StyleDataSettings(LineSettings):
    name: str = "yelp"
    dir: str = ""
    loader: str = ""
    styles: str = "0,1"
    min_count: int = bounded(5, at_least=1)
    max_eval_sentences: int = bounded(0, at_least=0)

    def __post_init__(self) -> None:
        if len(self.suffixes) != 2 or len(set(self.suffixes) - {""}) != 2:
            raise InputError(
                f"{{}}styles is {self.styles!r}. Name the suffixes of two styles' files, as in 0,1."
            )

    @property
    def suffixes(self) -> list[str]:
        return [suffix.strip() for suffix in self.styles.split(",")]


class StyledText(NamedTuple):
    sentences: list[str]
    styles: np.ndarray  # 0 or 1
    rewrites: list[list[str]]  # each sentence's references in the other style, or empty


class StyleData(NamedTuple):
    name: str
    notice: str
    splits: dict[str, StyledText]


class _Style(NamedTuple):
    notice: str
    splits: dict[str, list[str]]
    rewrites: list[list[str]]


def load_styles(settings: StyleDataSettings, cut: Cut = cut_sentences) -> StyleData:
    if settings.loader:
        name, styles = loader_name(settings.loader), _loader_styles(settings, cut)
    elif folder := data_folder(settings.dir, settings.name):
        name = name_of(folder)
        styles = [_read_style(folder, suffix, cut) for suffix in settings.suffixes]
        if bool(styles[0].rewrites) != bool(styles[1].rewrites):
            lacking = settings.suffixes[bool(styles[0].rewrites)]
            raise InputError(
                f"{folder} has human rewrites of one style only. Add reference0.{lacking}, "
                "or remove the others."
            )
    else:
        name, notice = "demo", demo_notice(_DEMO_NOTICE, settings.dir)
        styles = [_Style(notice, *demo_reviews(style)) for style in (0, 1)]
    notice = " ".join(dict.fromkeys(style.notice for style in styles))
    limit, splits = settings.max_eval_sentences or None, {}
    for split in SPLITS:
        kept = slice(None if split == "train" else limit)
        first, second = (style.splits[split][kept] for style in styles)
        labels = np.repeat(np.arange(2, dtype=np.int32), [len(first), len(second)])
        rewrites = [one for style in styles for one in style.rewrites[kept]] * (split == "test")
        splits[split] = StyledText([*first, *second], labels, rewrites)
    if limit and any(len(one.splits[split]) > limit for one in styles for split in ("val", "test")):
        notice += f" Only the first {limit} sentences of each style and split are scored."
    return StyleData(name, notice.strip(), splits)


def _loader_styles(settings: StyleDataSettings, cut: Cut) -> list[_Style]:
    loader = settings.loader
    lines: dict[str, dict[str, list[str]]] = {
        style: {split: [] for split in SPLITS} for style in settings.suffixes
    }
    for split in SPLITS:
        for sentence, style in loader_pairs(loader, split, "(sentence, style)"):
            if style not in lines:
                raise InputError(
                    f"{loader} gives the style {style!r}, but config.data.styles is "
                    f"{settings.styles}. Name the two styles there."
                )
            lines[style][split].append(sentence)
    return [
        _Style(*with_all_splits(splits, f"The style {style} of {loader}", cut), [])
        for style, splits in lines.items()
    ]


def _read_style(folder: Path, suffix: str, cut: Cut) -> _Style:
    paths = {split: path for split in SPLITS if (path := find_split(folder, split, suffix))}
    if "train" not in paths:
        raise InputError(
            f"{folder} has no train.{suffix} (it holds {listing(folder)}), so the style {suffix} "
            "has no examples. Add the file, or correct config.data.styles."
        )
    splits = {split: read_sentences(path) for split, path in paths.items()}
    numbered = (find_file(folder, f"reference{number}.{suffix}") for number in itertools.count())
    files = list(filter(None, itertools.takewhile(bool, numbered)))
    if files and "test" not in paths:
        raise InputError(f"{files[0]} rewrites test.{suffix}, which {folder} lacks. Add it.")
    rewrites = _read_rewrites(paths["test"], files) if files else []
    return _Style(*with_all_splits(splits, str(paths["train"]), cut), rewrites)


def _read_rewrites(test: Path, files: list[Path]) -> list[list[str]]:
    """Line by line. One published Yelp reference is not UTF-8, so bad bytes only warn."""
    sources, columns = _trimmed(checked_lines(test)), []
    for path in files:
        columns.append(_trimmed(checked_lines(path, repair=True)))
        if len(columns[-1]) != len(sources):
            raise InputError(
                f"{path} has {len(columns[-1])} lines, but {test} has {len(sources)}. "
                "Each line must rewrite the same line of the test file."
            )
    rewrites: list[list[str]] = []
    for number, (source, *texts) in enumerate(zip(sources, *columns, strict=True), 1):
        if bool(source) != any(texts):
            raise InputError(
                f"Line {number} is blank in one of {test} and {files[0]}, but not in the other. "
                "Each line must rewrite the same line of the test file."
            )
        rewrites += [list(filter(None, texts))] if source else []
    return rewrites


def _trimmed(lines: list[str]) -> list[str]:
    """Blank lines become empty, and those at the end go."""
    while lines and not lines[-1].strip():
        lines.pop()
    return [line if line.strip() else "" for line in lines]
