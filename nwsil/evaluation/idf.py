"""Document frequencies of n-grams, stored so that a few items can be scored like many."""

import collections
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nwsil.data.io.files import check_version, read_json
from nwsil.data.io.storage import PathLike, write_atomically
from nwsil.data.tokenizers.languages import WordRules
from nwsil.errors import InputError

_FORMAT_VERSION = 2  # It adds "tokenisation".


class IdfTable(NamedTuple):
    """For each n-gram, its words joined by spaces, how many of `items` have it in a reference.

    `tokenisation` is how its words were cut, or empty if a table of version 1 does not say.
    """

    items: int
    frequencies: Mapping[str, int]
    tokenisation: str = ""

    def weights(self, grams: Iterable[str]) -> np.ndarray:
        """As in CIDEr, an unseen n-gram counts as seen once.

        >>> np.exp(IdfTable(4, {"a": 4, "dog": 2}).weights(["a", "dog", "yak"])).round().tolist()
        [1.0, 2.0, 4.0]
        """
        return np.log(self.items / np.array([self.frequencies.get(gram, 1) for gram in grams]))

    def dumps(self) -> str:
        content = {"format_version": _FORMAT_VERSION, **self._asdict()}
        if not self.tokenisation:  # Signatures hold a digest of this text.
            content = {"format_version": 1, "items": self.items, "frequencies": self.frequencies}
        return json.dumps(content, indent=0, sort_keys=True) + "\n"

    def save(self, path: PathLike) -> None:
        write_atomically(path, self.dumps())

    @classmethod
    def load(cls, path: "PathLike | IdfTable") -> "IdfTable":
        if isinstance(path, IdfTable):
            return path
        fields = content if isinstance(content := read_json(path), dict) else {}
        check_version(path, version := fields.get("format_version"), _FORMAT_VERSION)
        how = fields.get("tokenisation", "")
        items, frequencies = fields.get("items"), fields.get("frequencies")
        if not (
            (how in list(WordRules) if version == _FORMAT_VERSION else version == 1)
            and type(items) is int
            and 0 < items < 2**53
            and isinstance(frequencies, dict)
            and all(type(count) is int and 0 < count <= items for count in frequencies.values())
        ):
            raise InputError(
                f"{path} is not an IDF table. Make one with "
                "nwsil score --references FILE --save-idf TABLE."
            )
        return cls(items, frequencies, how)


def word_idf(references: Sequence[Iterable[Iterable[str]]]) -> IdfTable:
    """The table of single words, from the words of each item's references."""
    counts = collections.Counter(word for group in references for word in set().union(*group))
    return IdfTable(len(references), {word: count for word, count in counts.items() if count > 1})
