"""Users' features of images or videos, in NumPy's formats. Nothing here ever unpickles."""

import contextlib
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from nwsil.data.io.fields import parse_id
from nwsil.data.io.files import read_lines
from nwsil.data.io.storage import names_in
from nwsil.errors import InputError

# Each image's array, with the file that it came from.
_Arrays = Iterator[tuple[np.ndarray, Path]]
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)")
_MEDIA_SUFFIX = re.compile(r"\.(?:jpe?g|png|webp|avi|mp4|mov|mkv|webm|mpe?g)$", re.IGNORECASE)
_PARTS = {"image": "regions", "video": "frames"}
_CHANNELS_PER_SIDE = 2  # A grid has more than so many times as many channels as cells on a side.
_OTHER_FORMATS = [
    ({".h5", ".hdf5", ".hdf"}, "HDF5", "read it with h5py"),
    ({".lmdb", ".mdb"}, "LMDB", "read it with lmdb"),
    (
        {".tsv"},
        "the bottom-up TSV format",
        "decode each row's base64 features to [num_boxes, dim] float32",
    ),
    ({".pt", ".pth", ".pkl"}, "a pickled format", "if you trust it, load it with torch or pickle"),
]
_DAMAGE = (ValueError, TypeError, EOFError, RuntimeError, SyntaxError, MemoryError)
_PARSE_ERRORS = (tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def stream_regions(
    path: Path, ids: Sequence[str], noun: str = "image", limit: int = 0
) -> Iterator[np.ndarray]:
    """Each input's float32 `[regions, dim]`, from a folder with a file for each or one file.

    `noun` is "image", or "video" if the regions are frames. An image's grid is averaged down to at
    most `limit` cells, if that is not 0.
    """
    if not os.path.exists(path):
        raise InputError(f"The features {path} do not exist. Correct data.features.")
    _refuse_other_formats(path)
    arrays = (_from_folder if path.is_dir() else _from_file)(path, ids, noun)
    yield from checked_regions(arrays, ids, noun, limit)


def mapped_table(path: Path, ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """An `[images, regions, dim]` .npy file, mapped and unread, and each id's place in it."""
    if path.suffix.lower() != ".npy" or not path.is_file() or zipfile.is_zipfile(path):
        return None
    with _reading(path):
        table = np.load(path, mmap_mode="r", allow_pickle=False)
    if table.ndim != 3 or 1 in table.shape or not table.size or not table.flags.c_contiguous:
        return None
    places = _table_places(table, _sibling_ids(path), ids, path, "image")
    _checked(table[places[0]], f"{path}: the features of image {ids[0]}", "regions")
    return table, np.array(places)


def checked_regions(
    arrays: Iterable[tuple[Any, object]], ids: Sequence[str], noun: str, limit: int = 0
) -> Iterator[np.ndarray]:
    """`arrays` come with their sources, for messages."""
    width = 0
    for image_id, (array, source) in zip(ids, arrays, strict=True):
        where = f"{source}: the features of {noun} {image_id}"
        regions = _checked(array, where, _PARTS[noun], limit)
        width = width or regions.shape[1]
        if regions.shape[1] != width:
            raise InputError(
                f"{where} have width {regions.shape[1]}, but those of {noun} {ids[0]} have "
                f"{width}. Extract all of them with one model."
            )
        yield regions


def feature_ids(path: Path) -> list[str]:
    """The ids that a folder or a file has features for."""
    _refuse_other_formats(path)
    with _reading(path):
        if path.is_dir():
            return [file.stem for file in _array_files(path)]
        if not zipfile.is_zipfile(path):
            return _sibling_ids(path)
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as archive:
            return _listed_ids(archive, path) or archive.files


def bare_id(name: str) -> str:
    """
    >>> bare_id("COCO_val2014_000000000042.jpg"), bare_id("garden.png")
    ('42', 'garden')
    """
    name = _MEDIA_SUFFIX.sub("", name)
    match = _COCO_NAME.fullmatch(name)
    return match[1] if match else name


def read_archive(path: Path, what: str) -> dict[str, np.ndarray]:
    """Every array of an .npz file. `what` names its content in messages."""
    with (
        _reading(path, what),
        path.open("rb") as stream,
        NpzFile(stream, allow_pickle=False) as zipped,
    ):
        return {name: np.asarray(array) for name, array in zipped.items()}


def _array_files(folder: Path) -> list[Path]:
    shown = (file for file in folder.iterdir() if not file.name.startswith("._"))  # A Mac's.
    return sorted(file for file in shown if file.suffix.lower() in (".npy", ".npz"))


def _from_folder(folder: Path, ids: Sequence[str], noun: str) -> _Arrays:
    with _reading(folder):
        files = _array_files(folder)
    positions = _locate(ids, [file.stem for file in files], folder, noun)
    for image_id, position in zip(ids, positions, strict=True):
        file = files[position]
        with _reading(file, f"the features of {noun} {image_id}"), file.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, NpzFile):
                if "feat" not in content and len(content) != 1:
                    raise InputError(
                        f"{file} holds the arrays {content.files} for {noun} {image_id}. "
                        'Name the one with its features "feat".'
                    )
                content = content["feat" if "feat" in content else content.files[0]]
        yield content, file


def _from_file(path: Path, ids: Sequence[str], noun: str) -> _Arrays:
    with _reading(path), path.open("rb") as stream:
        if stream.read(2) != b"PK":
            # Mapped, so that a table of regions need not fit in memory before it is pooled.
            table = np.load(path, mmap_mode="r", allow_pickle=False)
            yield from _from_table(table, _sibling_ids(path), ids, path, noun)
            return
        with NpzFile(stream, allow_pickle=False) as archive:
            if names := _listed_ids(archive, path):
                yield from _from_table(archive["features"], names, ids, path, noun)
                return
            keys = archive.files
            for image_id, position in zip(ids, _locate(ids, keys, path, noun), strict=True):
                with _reading(path, f"the features of {noun} {image_id}"):
                    array = archive[keys[position]]
                yield array, path


def _from_table(
    table: np.ndarray, names: list[str], ids: Sequence[str], path: Path, noun: str
) -> _Arrays:
    return ((table[place], path) for place in _table_places(table, names, ids, path, noun))


def _table_places(
    table: np.ndarray, names: list[str], ids: Sequence[str], path: Path, noun: str
) -> list[int]:
    if np.ndim(table) < 2 or len(table) != len(names):
        raise InputError(
            f"{path} has features of shape {np.shape(table)} for {len(names)} ids. "
            f"Save one row per id, as [{noun}s, dim] or [{noun}s, {_PARTS[noun]}, dim]."
        )
    return _locate(ids, names, path, noun)


def _sibling_ids(path: Path) -> list[str]:
    sibling = path.with_name(f"{path.stem}.ids.txt")
    if not sibling.exists():
        raise InputError(f"{path} needs {sibling} beside it, with the id of a row per line.")
    names = [line.strip() for line in read_lines(sibling) if line.strip()]
    if not names:
        raise InputError(f"{sibling} is empty. Write the id of each row of {path} on a line.")
    return names


def _listed_ids(archive: NpzFile, path: Path) -> list[str]:
    listed = "ids" in archive and "features" in archive
    return [_as_id(one, path) for one in np.ravel(archive["ids"]).tolist()] if listed else []


def _as_id(value: Any, path: Path) -> str:
    return parse_id(value.decode() if isinstance(value, bytes) else value, str(path))


def _locate(ids: Sequence[str], names: Sequence[str], source: Path, noun: str) -> list[int]:
    """The position of each id among `names`: as it is, or else as COCO names its images."""
    exact, loose = _positions(names), _positions(map(bare_id, names))
    matches = [exact.get(image_id) or loose.get(bare_id(image_id), []) for image_id in ids]
    owners: dict[int, str] = {}
    for image_id, match in zip(ids, matches, strict=True):
        if not match:
            held = f"It has entries such as {names[0]!r}" if names else "It has no entries"
            raise InputError(
                f"{source} has no features for {noun} {image_id} ({matches.count([])} of "
                f"{len(ids)} {noun}s lack them). {held}. Add them, named by {noun} id, "
                f"or remove those {noun}s from the captions."
            )
        if len(match) > 1:
            raise InputError(f"{source} has {len(match)} entries for {noun} {image_id}. Keep one.")
        if owners.setdefault(match[0], image_id) != image_id:
            raise InputError(
                f"{source} has one entry, {names[match[0]]!r}, for both {noun} {image_id} and "
                f"{noun} {owners[match[0]]}. Name each entry exactly as its {noun}'s id."
            )
    return [match[0] for match in matches]


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions


def _checked(array: np.ndarray, where: str, parts: str, limit: int = 0) -> np.ndarray:
    try:
        array = np.asarray(array)
    except ValueError:
        raise InputError(f"{where} have rows of unequal length. Give one array.") from None
    shape = array.shape
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} have the type {array.dtype}. Save them as real numbers.")
    if array.ndim > 1 and not len(array):
        raise InputError(f"{where} have no {parts}: their shape is {shape}. Extract them again.")
    if array.ndim > 1:  # also a column, [dim, 1], which would be pooled into one number
        array = np.atleast_1d(array.squeeze())
    if array.ndim == 3 and parts == "regions":
        array = _cells(array, limit)
    if array.ndim not in (1, 2) or array.size == 0:
        raise InputError(f"{where} have the shape {shape}. Save them as [dim] or [{parts}, dim].")
    with np.errstate(over="ignore", invalid="ignore"):
        regions = np.atleast_2d(array).astype(np.float32)
    if not np.isfinite(regions).all():
        raise InputError(f"{where} hold NaN or infinity. Extract them again.")
    return regions


def _cells(grid: np.ndarray, limit: int) -> np.ndarray:
    """`[cells, dim]`; or the grid itself, if its shape does not say where its channels are."""
    if grid.shape[0] > _CHANNELS_PER_SIDE * max(grid.shape[1:]):
        grid = np.moveaxis(grid, 0, -1)
    elif grid.shape[2] <= _CHANNELS_PER_SIDE * max(grid.shape[:2]):
        return grid
    if 0 < limit < grid.shape[0] * grid.shape[1]:  # Its first cells would be the image's top alone.
        for axis in (0, 1):
            parts = np.array_split(grid, min(math.isqrt(limit), grid.shape[axis]), axis)
            grid = np.stack([part.mean(axis, np.float32) for part in parts], axis)
    return grid.reshape(-1, grid.shape[2])


def _refuse_other_formats(path: Path) -> None:
    # The bottom-up files are named as trainval.tsv.0 is.
    names = (
        name.lower().rstrip("0123456789").rstrip(".") if ".tsv." in name else name.lower()
        for name in (path.name, *names_in(path))
    )
    suffixes = {Path(name).suffix for name in names}
    if path.is_dir() and suffixes & {".npy", ".npz"}:
        return
    for endings, name, reading in _OTHER_FORMATS:
        if suffixes & endings:
            raise InputError(
                f"{path} is in {name}, and nwsil reads NumPy's formats. Convert it once: "
                f"{reading}, and numpy.save each image's array as ID.npy in a folder."
            )


@contextlib.contextmanager
def _reading(path: Path, what: str = "the features") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"{path}: cannot read {what} ({error.strerror or error}). Check the file."
        ) from None
    except (*_DAMAGE, *_PARSE_ERRORS):
        # NumPy's own message would advise the user to allow pickles.
        raise InputError(
            f"{path}: cannot read {what}. The file is truncated, is not .npy or .npz, or holds "
            "pickled objects, which are never loaded. Save plain arrays with numpy.save or savez."
        ) from None
