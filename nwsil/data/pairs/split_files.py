"""Which of a folder's files hold each split, and their records."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nwsil.data.io.files import read_lines
from nwsil.data.io.location import SPLIT_NAMES, listing
from nwsil.data.io.tables import RECORD_SUFFIXES, WORKBOOKS, Record, read_records, suffix_of
from nwsil.data.pairs.columns import Columns
from nwsil.errors import InputError


def find_splits(place: Path, named: Mapping[str, str], columns: Columns) -> dict[str, list[Path]]:
    """The files of each split that `place`, a folder or one file, has.

    `named` has the config's names for some splits' files. A file is never in two splits.
    """
    if place.is_file():
        folder, found, unnamed = place.parent, {"train": [place]}, []
    else:
        folder, found, unnamed = place, {}, list(SPLIT_NAMES)
    files = _files(folder, deep=place.is_dir())
    for split, name in named.items():
        exact = [path for path in files if name in (path.name, _relative(path, folder))]
        found[split] = exact or _matching(files, folder, re.escape(name), columns)
        if not found[split]:
            raise InputError(
                f"config.data.{split} is {name!r}, but {folder} holds {listing(folder)}."
            )
    for split in [split for split in unnamed if split not in found]:
        free = [path for path in files if all(path not in taken for taken in found.values())]
        names = "|".join([*SPLIT_NAMES[split], *["training"] * (split == "train")])
        found[split] = _matching(free, folder, names, columns)
    if not found["train"]:
        taken = set(itertools.chain(*found.values()))
        rest = [path for path in files if path not in taken and _is_data(path, columns)]
        if not rest or not _belong_together(rest):
            raise InputError(
                f"{folder} has no file named train (it holds {listing(folder)}). Name the training "
                "file so, as CSV, TSV, JSON lines or Parquet, or set config.data.dir to that file."
            )
        found["train"] = rest
    for split, paths in found.items():
        if paths and not _belong_together(paths):
            raise InputError(
                f"{folder} has several files for the {split} split: "
                f"{', '.join(_relative(path, folder) for path in paths[:6])}. "
                f"Set config.data.{split} to one of them."
            )
    return {split: found[split] for split in SPLIT_NAMES if found.get(split)}


def split_records(paths: list[Path], columns: Columns) -> Iterator[Record]:
    """Of shards, one after the other; or of text files, side by side."""
    if len(paths) > 1 and suffix_of(paths[0]) not in RECORD_SUFFIXES:
        return _aligned(paths)
    return (record for path in paths for record in read_records(path, columns.is_column))


def has_tables(folder: Path) -> bool:
    return any(suffix_of(path) in RECORD_SUFFIXES for path in _files(folder, deep=True))


def _aligned(paths: list[Path]) -> Iterator[Record]:
    """Each file is a column, named as the file ends."""
    texts = [list(read_lines(path, whole=True)) for path in paths]
    ends = [max((n for n, x in enumerate(lines, 1) if x.strip()), default=0) for lines in texts]
    for path, lines in zip(paths, texts, strict=True):
        if len(lines) < max(ends):
            raise InputError(
                f"{paths[ends.index(max(ends))]} has {max(ends)} lines, but {path} has "
                f"{len(lines)}. Each line must belong to the same line of the other: restore the "
                "missing lines, or leave them empty."
            )
    names, files = list(map(_column, paths)), " and ".join(x.name for x in paths[:2])
    for number, row in enumerate(zip(*texts, strict=False), 1):
        yield Record(
            f"{paths[0].parent / files}, line {number}", dict(zip(names, row, strict=True))
        )


def _files(folder: Path, deep: bool) -> list[Path]:
    """Two levels of folders are enough for what Hugging Face ships: `NAME/train/0000.parquet`."""
    found = (x for pattern in ("*", "*/*", "*/*/*")[: 1 + 2 * deep] for x in folder.glob(pattern))
    shown = (x for x in found if not re.search(r"(^|/)[.~_]", _relative(x, folder)))
    return sorted(path for path in shown if path.is_file())


def _matching(files: list[Path], folder: Path, names: str, columns: Columns) -> list[Path]:
    """Those nearest the top. A workbook counts only if nothing was saved from it."""
    pattern = re.compile(rf"(?<![a-z])(?:{names})(?:set)?(?![a-z])", re.IGNORECASE)
    found = [x for x in files if pattern.search(_relative(x, folder)) and _is_data(x, columns)]
    ranks = [(len(path.parts), suffix_of(path) in WORKBOOKS) for path in found]
    return [path for path, rank in zip(found, ranks, strict=True) if rank == min(ranks)]


def _is_data(path: Path, columns: Columns) -> bool:
    suffix = suffix_of(path)
    return suffix in (*RECORD_SUFFIXES, ".txt") or columns.is_column(_column(path))


def _belong_together(paths: list[Path]) -> bool:
    if all(suffix_of(path) not in RECORD_SUFFIXES for path in paths):
        return len({(path.parent, _column(path)) for path in paths}) == len(paths) and (
            len({path.parent for path in paths}) == 1
        )
    # Shards differ in a padded number, and in the checksum that may follow it.
    shards = {(x.parent, re.sub(r"\d{3,}(-of-\d+(-[0-9a-f]+)?)?", "", x.name)) for x in paths}
    return len(shards) == 1


def _column(path: Path) -> str:
    """
    >>> [_column(Path(x)) for x in ("train.source.gz", "dev_ref.1.txt", "src-val.txt", "test.de")]
    ['source', 'ref.1', 'src', 'de']
    """
    name = path.name.lower().removesuffix(".gz").removesuffix(".txt")
    splits = "|".join(["training", *itertools.chain(*SPLIT_NAMES.values())])
    parts = [x for x in re.split(r"[._-]", name) if not re.fullmatch(f"({splits})(set)?", x)]
    return ".".join(parts[-2:] if parts and parts[-1].isdecimal() else parts[-1:])


def _relative(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()
