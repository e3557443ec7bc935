"""Words to ids and back."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nwsil.data.io.files import check_version, read_json
from nwsil.data.io.storage import PathLike, write_atomically
from nwsil.errors import InputError
from nwsil.special_tokens import SpecialTokens

SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unk>")  # At the default `SpecialTokens` ids.
_FORMAT_VERSION = 2  # It adds "special". A vocabulary with the default ones is saved as version 1.


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """`words[i]` is the word with id `i`. Those that nwsil builds begin with `SPECIAL_WORDS`.

    >>> vocabulary = Vocabulary.build([["a", "cat"], ["a", "dog"]], min_count=2)
    >>> vocabulary.decode(vocabulary.encode(["a", "cat"]))
    ['a', '<unk>']
    """

    words: tuple[str, ...] = dataclasses.field(repr=False)
    special: SpecialTokens = SpecialTokens()

    @classmethod
    def build(cls, sentences: Iterable[Sequence[str]], min_count: int = 1) -> "Vocabulary":
        return cls(SPECIAL_WORDS + _ranked_words(sentences, min_count))

    @classmethod
    def of_training_text(cls, sentences: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        """As `build`, but refuses to leave no word."""
        vocabulary = cls.build(sentences, min_count)
        if vocabulary.words == SPECIAL_WORDS:
            raise InputError(
                f"No word occurs {min_count} times in the training text. "
                "Lower config.data.min_count."
            )
        return vocabulary

    def extended(self, sentences: Iterable[Sequence[str]]) -> "Vocabulary":
        """The same ids, and a new id for every further word of `sentences`."""
        further = tuple(word for word in _ranked_words(sentences, 1) if word not in self._ids)
        return Vocabulary(self.words + further, self.special)

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        """The ids of `words`, with no BOS or EOS."""
        ids, unknown = self._ids, self.special.unk
        return [ids[word] if unknown is None else ids.get(word, unknown) for word in words]

    def ended(self, ids: Iterable[int]) -> list[int]:
        return [*ids, *self.special.eos[:1]]

    def before_eos(self, ids: Iterable[int]) -> list[int]:
        """Without PAD and BOS."""
        special = self.special
        sentence = itertools.takewhile(lambda token: token not in special.eos, map(int, ids))
        return [token for token in sentence if token not in (special.pad, special.bos)]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[token] for token in self.before_eos(ids)]

    def in_vocabulary(self, ids: np.ndarray) -> Any:  # Like `Ragged.padded`'s arrays.
        """An extended vocabulary's ids, with all further words as UNK."""
        unknown = self.special.unk
        return ids if unknown is None else np.where(ids < len(self), ids, unknown)

    def in_vocabulary_counts(self, counts: np.ndarray) -> np.ndarray:
        """Counts of an extended vocabulary's ids, with all further words as UNK.

        >>> Vocabulary.build([["a"]]).in_vocabulary_counts(np.array([0, 0, 2, 0, 5, 1, 3])).tolist()
        [0.0, 0.0, 2.0, 4.0, 5.0]
        """
        ids = self.in_vocabulary(np.arange(len(counts)))
        return np.bincount(ids, counts, len(self)).astype(np.float32)

    def save(self, path: PathLike) -> None:
        content: dict[str, Any] = {"format_version": 1, "words": self.words}
        if (special := self.special) != SpecialTokens():
            ids = {x.name: getattr(special, x.name) for x in dataclasses.fields(special) if x.init}
            content |= {"format_version": _FORMAT_VERSION, "special": ids}
        write_atomically(path, json.dumps(content, indent=0) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Vocabulary":
        fields = content if isinstance(content := read_json(path), dict) else {}
        check_version(path, version := fields.get("format_version"), _FORMAT_VERSION)
        if version == 1 and _is_word_list(fields.get("words")):
            return cls(tuple(fields["words"]))
        with contextlib.suppress(KeyError, TypeError, AttributeError):
            ids: Any = {
                x: tuple(n) if isinstance(n, list) else n for x, n in fields["special"].items()
            }
            return cls(tuple(fields["words"]), SpecialTokens(**ids))
        raise InputError(
            f"{path} is not a vocabulary as nwsil saves it. Restore it, or use a new workdir."
        )

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        # Without the special tokens, so that text which spells one out is only ever a word.
        return {word: n for n, word in enumerate(self.words) if n not in self.special.ids}


def _ranked_words(sentences: Iterable[Sequence[str]], min_count: int) -> tuple[str, ...]:
    return by_count(collections.Counter(itertools.chain.from_iterable(sentences)), min_count)


def by_count(counts: Mapping[str, int], min_count: int) -> tuple[str, ...]:
    """The words seen at least `min_count` times, by falling count, then alphabetically."""
    kept = (word for word, count in counts.items() if count >= min_count)
    return tuple(sorted(kept, key=lambda word: (-counts[word], word)))


def _is_word_list(words: object) -> bool:
    return (
        isinstance(words, list)
        and all(isinstance(word, str) for word in words)
        and tuple(words[: len(SPECIAL_WORDS)]) == SPECIAL_WORDS
        and len(set(words[len(SPECIAL_WORDS) :])) == len(words) - len(SPECIAL_WORDS)
    )
