"""Words to ids and back."""

import collections
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nwsil import marks
from nwsil.data.io.files import check_version, read_json
from nwsil.data.io.storage import PathLike, write_atomically
from nwsil.errors import InputError

MARK_WORDS = ("<pad>", "<start>", "<end>", "<unk>")
_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """`words[i]` is the word with id `i`; the marks come first.

    >>> vocabulary = Vocabulary.build([["a", "cat"], ["a", "dog"]], min_count=2)
    >>> vocabulary.decode(vocabulary.encode(["a", "cat"]))
    ['a', '<unk>']
    """

    words: tuple[str, ...] = dataclasses.field(repr=False)

    @classmethod
    def build(cls, sentences: Iterable[Sequence[str]], min_count: int = 1) -> "Vocabulary":
        """Keeps words seen at least `min_count` times, by falling count, then alphabetically."""
        return cls(MARK_WORDS + _ranked_words(sentences, min_count))

    @classmethod
    def of_training_text(cls, sentences: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        """As `build`, but refuses to leave no word."""
        vocabulary = cls.build(sentences, min_count)
        if len(vocabulary) == marks.FIRST_WORD:
            raise InputError(
                f"No word occurs {min_count} times in the training text. "
                "Lower config.data.min_count."
            )
        return vocabulary

    def extended(self, sentences: Iterable[Sequence[str]]) -> "Vocabulary":
        """The same ids, and an id of its own for every further word of `sentences`."""
        further = tuple(word for word in _ranked_words(sentences, 1) if word not in self._ids)
        return Vocabulary(self.words + further)

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        """The ids of `words`, with no start or end mark."""
        ids = self._ids
        return [ids.get(word, marks.UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words before the first end mark, without padding."""
        sentence = itertools.takewhile(lambda token: token != marks.END, map(int, ids))
        return [self.words[token] for token in sentence if token != marks.PAD]

    def own_ids(self, ids: np.ndarray) -> Any:  # Like `Ragged.padded`'s arrays.
        """An extended vocabulary's ids, with all further words as the unknown one."""
        return np.where(ids < len(self), ids, marks.UNKNOWN)

    def own_counts(self, counts: np.ndarray) -> np.ndarray:
        """Counts of an extended vocabulary's ids, with all further words as the unknown one.

        >>> Vocabulary.build([["a"]]).own_counts(np.array([0, 0, 2, 0, 5, 1, 3])).tolist()
        [0.0, 0.0, 2.0, 4.0, 5.0]
        """
        own = counts[: len(self)].astype(np.float32)
        own[marks.UNKNOWN] += counts[len(self) :].sum()
        return own

    def save(self, path: PathLike) -> None:
        content = {"format_version": _FORMAT_VERSION, "words": self.words}
        write_atomically(path, json.dumps(content, indent=0) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Vocabulary":
        content = read_json(path)
        fields = content if isinstance(content, dict) else {}
        version, words = fields.get("format_version"), fields.get("words")
        check_version(path, version, _FORMAT_VERSION)
        if version != _FORMAT_VERSION or not _is_word_list(words):
            raise InputError(
                f"{path} is not a vocabulary as nwsil saves it. Restore it, or use a new workdir."
            )
        return cls(tuple(fields["words"]))

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        # Without the marks, so that text which spells one out is only ever a word.
        return dict(zip(self.words[marks.FIRST_WORD :], itertools.count(marks.FIRST_WORD)))


def _ranked_words(sentences: Iterable[Sequence[str]], min_count: int) -> tuple[str, ...]:
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    kept = (word for word, count in counts.items() if count >= min_count)
    return tuple(sorted(kept, key=lambda word: (-counts[word], word)))


def _is_word_list(words: object) -> bool:
    return (
        isinstance(words, list)
        and all(isinstance(word, str) for word in words)
        and tuple(words[: marks.FIRST_WORD]) == MARK_WORDS
        and len(set(words[marks.FIRST_WORD :])) == len(words) - marks.FIRST_WORD
    )
