"""Text files of word vectors, fastText's or GloVe's. They are large, so each is read seldom."""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from nwsil.data.io.digests import note_read
from nwsil.data.io.files import read_lines
from nwsil.data.io.storage import expand_home, is_remote
from nwsil.errors import InputError

_DECIMAL = re.compile(r"[-+]?(?:\d*\.\d+|\d+\.|\d+(?=[eE]))(?:[eE][-+]?\d+)?")
_FORMAT = "vectors.path must be a fastText (.vec) or GloVe text file: a word, then its numbers."


class VectorFile:
    """Keeps the lines of the words that it was asked for, and its first `common` lines."""

    def __init__(self, path: str, common: int = 0) -> None:
        if path.lower().removesuffix(".gz").endswith((".bin", ".ftz")):
            raise InputError(
                f"{path} is a binary model of fastText or word2vec. Download the same vectors as "
                "text (.vec), or convert it with gensim's save_word2vec_format."
            )
        self._path, self._common, self._dim = path, common, 0
        self._asked: set[str] = set()
        self._lines: dict[str, dict[int, str]] = {}  # By the folded word, and the line's number.
        self._parsed: dict[int, tuple[str, np.ndarray]] = {}

    def rows(self, words: Sequence[str]) -> np.ndarray:
        """`[words, dim]`, with zeros for those that the file lacks."""
        wanted = set(map(_fold, words)) - self._asked
        if wanted or not self._dim:
            self._read(wanted)
            self._asked |= wanted
        return self.kept_rows(words)

    def kept_rows(self, words: Sequence[str]) -> np.ndarray:
        """As `rows`, but without reading the file again."""
        rows = np.zeros((len(words), self._dim))
        for row, word in zip(rows, words, strict=True):
            # Files list common words first, so the first of several casings is the best.
            if found := [self._entry(*x) for x in self._lines.get(_fold(word), {}).items()]:
                row[:] = next((vector for key, vector in found if key == word), found[0][1])
        return rows

    def _entry(self, number: int, line: str) -> tuple[str, np.ndarray]:
        if number not in self._parsed:
            self._parsed[number] = _parse_entry(line, self._dim, f"{self._path}, line {number}")
        return self._parsed[number]

    def _read(self, wanted: set[str]) -> None:
        path = self._path
        # A few words of fastText's official files are cut in the middle of a letter.
        lines = ((n, x.replace("\t", " ")) for n, x in enumerate(read_lines(path, repair=True), 1))
        lines = (entry for entry in lines if entry[1] and not entry[1].isspace())
        first = next(lines, (1, ""))
        promised, dim = _read_shape(first[1], f"{path}, line {first[0]}")
        kept: dict[str, dict[int, str]] = collections.defaultdict(dict)
        count, number, line = 0, 0, ""
        for number, line in itertools.chain([first] if promised is None else [], lines):
            count += 1
            word = _fold(line.lstrip(" ").partition(" ")[0])
            if word in wanted or count <= self._common:
                kept[word][number] = line
        if count:  # A truncated file ends in the middle of a line, wanted or not.
            _parse_entry(line, dim, f"{path}, line {number}")
        if promised is not None and count < promised:
            raise InputError(
                f"{path} has {count} vectors, but its first line promises {promised}. "
                "Copy it again or, if you shortened it on purpose, delete that line."
            )
        self._lines, self._dim = self._lines | kept, dim


def vector_file(path: str) -> VectorFile:
    """The last call's, if it is the same file and has not changed."""
    place = expand_home(path)
    if is_remote(place) or not place.is_file():
        return VectorFile(path)
    note_read(place)
    status = place.stat()
    return _last_file(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=1)
def _last_file(path: str, stamp: tuple) -> VectorFile:
    return VectorFile(path)


def _read_shape(first_line: str, where: str) -> tuple[int | None, int]:
    """The number of vectors that a fastText header promises (None for GloVe), and their width."""
    fields = _fields(first_line)
    if len(fields) == 2 and all(field.isdecimal() and len(field) < 10 for field in fields):
        promised, dim = map(int, fields)
        if promised and dim:
            return promised, dim
    else:
        dim = len(list(itertools.takewhile(_is_number, reversed(fields[first_line[:2] != "  " :]))))
        if dim > 1:
            return None, dim
    raise InputError(f"{where}: found {first_line[:40]!r}, not a word vector. {_FORMAT}")


def _parse_entry(line: str, dim: int, where: str) -> tuple[str, np.ndarray]:
    fields = _fields(line)
    key, numbers = fields[:-dim] or [" "] * (line[0] == " " and len(fields) == dim), fields[-dim:]
    # Some GloVe keys hold spaces, so surplus fields are an error only if they are decimals.
    if not key or (len(key) > 1 and _DECIMAL.fullmatch(key[-1])):
        raise InputError(
            f"{where}: found {len(fields) - 1} numbers after the word, but the first line implies "
            f"{dim}. One of the two lines is cut short or damaged: copy the file again."
        )
    try:
        vector = np.array(numbers, dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{where}: {error}. {_FORMAT}") from None
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise InputError(f"{where}: the vector of {key[0]!r} is not finite. Remove that line.")
    return " ".join(key), vector


def _fields(line: str) -> list[str]:
    # Not `split()`: a key may be, or hold, a no-break space.
    return [field for field in line.split(" ") if field]


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word.lower())


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
