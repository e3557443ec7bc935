"""Which of a folder's files hold each split, and their records."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from nwsil.data.io.files import read_lines
from nwsil.data.io.location import SPLIT_NAMES, data_files, listing
from nwsil.data.records.columns import Columns
from nwsil.data.records.reading import (
    RECORD_SUFFIXES,
    WORKBOOKS,
    Record,
    Records,
    read_records,
    suffix_of,
)
from nwsil.errors import InputError

_SPLIT_WORD = re.compile(f"(?:training|{'|'.join(itertools.chain(*SPLIT_NAMES.values()))})(?:set)?")


def find_splits(place: Path, named: Mapping[str, str], columns: Columns) -> dict[str, list[Path]]:
    """The files of each split that `place`, a folder or one file, has.

    `named` has the config's names for some splits. One that no file has may be a record's own.
    """
    if place.is_file():
        folder, found, unnamed = place.parent, {"train": [place]}, []
    else:
        folder, found, unnamed = place, {}, list(SPLIT_NAMES)
    files = data_files(folder, deep=place.is_dir())
    for split, name in named.items():
        exact = [path for path in files if name in (path.name, _relative(path, folder))]
        if exact and suffix_of(exact[0]) not in RECORD_SUFFIXES:
            exact = _beside(exact[0], files, columns)
        if paths := exact or _matching(files, folder, re.escape(name), columns):
            found[split] = paths
    for split in [split for split in unnamed if split not in found]:
        free = [path for path in files if all(path not in taken for taken in found.values())]
        names = "|".join([*SPLIT_NAMES[split], *["training"] * (split == "train")])
        paths = _matching(free, folder, names, columns)
        # One text file alone, such as test.src, has no references.
        found[split] = paths if len(paths) > 1 or any(map(_is_table, paths)) else []
    if not found["train"]:
        taken = set(itertools.chain(*found.values()))
        rest = [path for path in files if path not in taken and _is_data(path, columns)]
        found["train"] = [path for path in rest if suffix_of(path) in RECORD_SUFFIXES] or rest
        if not rest or not _belong_together(found["train"]):
            raise InputError(
                f"{folder} has no file named {named.get('train', 'train')} (it holds "
                f"{listing(folder)}). Name the training file in config.data.train."
            )
    for split, paths in found.items():
        if paths and not _belong_together(paths):
            raise InputError(
                f"{folder} has several files for the {split} split: "
                f"{', '.join(_relative(path, folder) for path in paths[:6])}. "
                f"Set config.data.{split} to one of them."
            )
    return {split: found[split] for split in SPLIT_NAMES if found.get(split)}


def split_records(paths: list[Path], columns: Columns) -> Records:
    """Of shards, one after the other; or of text files, side by side."""
    if is_aligned(paths):
        return _aligned(paths)
    shards = [read_records(path, columns.is_column) for path in paths]
    if shards[0].form == "lines":
        raise InputError(
            f"{paths[0]} has no header that names its columns. Add one such as input,output, and "
            "put text that holds the separator in quotes."
        )
    return shards[0]._replace(rows=[row for shard in shards for row in shard.rows])


def is_aligned(paths: list[Path]) -> bool:
    return len(paths) > 1 and suffix_of(paths[0]) not in RECORD_SUFFIXES


def _aligned(paths: list[Path]) -> Records:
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
    names = [_parts(path)[1] for path in paths]
    source = str(paths[0].parent / " and ".join(path.name for path in paths[:2]))
    rows = enumerate(zip(*texts, strict=False), 1)
    return Records(
        source, [Record(f"{source}, line {n}", dict(zip(names, x, strict=True))) for n, x in rows]
    )


def _matching(files: list[Path], folder: Path, names: str, columns: Columns) -> list[Path]:
    """The topmost data files with one of `names`. A workbook counts only if no other does."""
    pattern = re.compile(rf"(?<![a-z])(?:{names})(?:set)?(?![a-z])", re.IGNORECASE)
    found = [x for x in files if pattern.search(_relative(x, folder)) and _is_data(x, columns)]
    ranks = [(len(path.parts), suffix_of(path) in WORKBOOKS) for path in found]
    return [path for path, rank in zip(found, ranks, strict=True) if rank == min(ranks)]


def _beside(path: Path, files: list[Path], columns: Columns) -> list[Path]:
    """One text file that the user named, with those of the other columns."""
    words, column = _parts(path)
    return [
        other
        for other in files
        if other == path
        or (
            (other.parent == path.parent and columns.is_column(_parts(other)[1]))
            and _parts(other)[1] != column
            and _parts(other)[0] <= words
        )
    ]


def _is_data(path: Path, columns: Columns) -> bool:
    return _is_table(path) or columns.is_column(_parts(path)[1])


def _is_table(path: Path) -> bool:
    return suffix_of(path) in (*RECORD_SUFFIXES, ".txt")


def _belong_together(paths: list[Path]) -> bool:
    if all(suffix_of(path) not in RECORD_SUFFIXES for path in paths):
        distinct = len({_parts(path)[1] for path in paths}) == len(paths)
        return distinct and len({path.parent for path in paths}) == 1
    # Shards differ in a padded number, and in the checksum that may follow it.
    shards = {(x.parent, re.sub(r"\d{3,}(-of-\d+(-[0-9a-f]+)?)?", "", x.name)) for x in paths}
    return len(shards) == 1


def _parts(path: Path) -> tuple[set[str], str]:
    """The other words of a text file's name, and its column.

    >>> [_parts(Path(x)) for x in ("train.source.gz", "dev_ref.1.txt", "src-val.txt")]
    [({'train'}, 'source'), ({'dev'}, 'ref.1'), ({'val'}, 'src')]
    """
    words = re.split(r"[._-]", path.name.lower().removesuffix(".gz").removesuffix(".txt"))
    own = [word for word in words if not _SPLIT_WORD.fullmatch(word)]
    column = own[-2:] if own and own[-1].isdecimal() else own[-1:]
    return set(words) - set(column), ".".join(column)


def _relative(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()
