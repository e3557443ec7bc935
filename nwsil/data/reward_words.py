"""Token ids to the words that `nwsil score` would cut their text into, on the host.

A reward on subwords would match "sofa" as its fragments. Only the decoded text says where words
end, so the loop brings the samples here, between the two programs of a step.
"""

import collections
import functools
import re
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from nwsil.data.batches import Ragged, evenly_spaced
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.sentence_splitting import NEGATIONS, Sentences, split_sentences
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.data.vectors import is_file, load_vectors

_COUNTED_SOURCES, _MEASURED_SOURCES = 20_000, 2000
# A source's field names, such as birthPlace or birth_place, are several words in a sentence.
_IDENTIFIER = re.compile(r"\b[a-z]{2,}(?:[A-Z][a-z]+)+\b|\b[^\W_]+(?:_[^\W_]+)+\b")

Padded = tuple[Any, Any]
"""`[inputs, count, length]` ids, and their mask."""


class Side(NamedTuple):
    """How to read the ids of the sources, or of the outputs."""

    decode: Callable[[list[int]], str]
    eos: Collection[int]


class RewardWords:
    """The words of the training text, with ids and vectors of their own.

    Attributes:
      vocabulary: every word of the references, and of the counted sources.
      references: the ids of each reference's words, with EOS.
      documents: the input of each of them.
      groups: the words of each input's references.
    """

    def __init__(
        self,
        inputs: Sequence[tuple[np.ndarray, Sequence[np.ndarray]]],
        source: Side,
        target: Side,
        vectors_path: str,
        tokenisation: WordRules,
    ) -> None:
        """`inputs` has each one's source and references, as `int32` token ids."""
        self._sides = target, source
        self.vectors_path = vectors_path
        self._how, self._has_any_word = tokenisation, not is_file(vectors_path)
        self._cut: dict[tuple[bytes, bool], list[str]] = {}
        groups = [[self._remember(ids, False) for ids in references] for _, references in inputs]
        some = evenly_spaced(range(len(inputs)), _COUNTED_SOURCES)
        self._counted = [(self._remember(inputs[row][0], True), groups[row]) for row in some]
        if not any(groups):  # Then the sources alone say which words are common.
            groups = [[source] for source, _ in self._counted]
        self.groups, self.has_sources = groups, any(source for source, _ in self._counted)
        # With every negation, as a policy may write one that the references lack.
        self.vocabulary = vocabulary = Vocabulary.build([*self._cut.values(), sorted(NEGATIONS)])
        sentences = (words for group in groups for words in group)
        self.references = Ragged.of([vocabulary.ended(vocabulary.encode(x)) for x in sentences])
        self.documents = np.repeat(np.arange(len(groups)), list(map(len, groups)))

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """A last, empty row stands for new words in tables that have a row for each word."""
        table = load_vectors(self.vocabulary.words, self.vectors_path).table
        return np.pad(table, ((0, 1), (0, 0)))

    @functools.cached_property
    def source_mass(self) -> np.ndarray:
        """How much likelier each word is in a reference when its source has it, from 0 to 1.

        So names and values weigh much, and markup and common words nothing. A new word weighs 1.
        """
        offered: collections.Counter[str] = collections.Counter()
        taken: collections.Counter[str] = collections.Counter()
        used: collections.Counter[str] = collections.Counter()
        for source, references in self._counted:
            for words in map(set, references):
                offered.update(set(source))
                taken.update(words.intersection(source))
                used.update(words)
        total = sum(len(references) for _, references in self._counted)
        mass = [(taken[x] + 1) / (offered[x] + 1) - used[x] / total for x in self.vocabulary.words]
        return np.maximum([*mass, 1.0], 0).astype(np.float32)

    @functools.cached_property
    def kept_share(self) -> float:
        """How much of its source's `source_mass` a reference repeats, on average; or 0."""
        shares = []
        for source, references in evenly_spaced(self._counted, _MEASURED_SOURCES):
            words = sorted(set(source))
            mass = self.source_mass[self.vocabulary.encode(words)] if references else np.zeros(0)
            if mass.any():
                kept = [[word in one for word in words] for one in map(set, references)]
                shares.append(np.mean(kept, 0) @ mass / mass.sum())
        return float(np.mean(shares)) if shares else 0.0

    def convert(
        self, slots: int, outputs: Sequence[Padded], sources: Sequence[Padded]
    ) -> tuple[list[Padded], np.ndarray]:
        """The word ids of all the groups, and `[inputs, slots, dim]` vectors of new words.

        A new word gets an id past `vectors`, the same in all of an input's sentences. Those past
        an input's first `slots` have no vector, and match only themselves. So do all, if the
        vectors are a file's: it would have to be read at every step.
        """
        inputs, vocabulary = len(outputs[0][0]), self.vocabulary
        new: list[dict[str, int]] = [{} for _ in range(inputs)]

        def new_id(row: int, word: str) -> int:
            return len(vocabulary) + 1 + new[row].setdefault(word, len(new[row]))

        def in_words(group: Padded, is_source: bool) -> Padded:
            tokens, lengths = np.asarray(group[0], np.int32), np.asarray(group[1]).sum(-1)
            result = np.zeros((*lengths.shape, room(tokens.shape[-1])), np.int32)
            for row, column in np.argwhere(lengths).tolist():
                sentence = tokens[row, column, : lengths[row, column]]
                words = self._words(sentence, is_source)
                ids = vocabulary.encode(words)
                if (unknown := vocabulary.special.unk) in ids:
                    pairs = zip(ids, words, strict=True)
                    ids = [new_id(row, word) if x == unknown else x for x, word in pairs]
                if sentence[-1] in self._sides[is_source].eos:
                    ids = vocabulary.ended(ids)
                result[row, column, : len(ids)] = ids[: result.shape[-1]]
            return result, result != vocabulary.special.pad

        groups = [in_words(x, False) for x in outputs] + [in_words(x, True) for x in sources]
        if not slots:
            return groups, np.zeros((inputs, 0, 0), np.float32)
        vectors = np.zeros((inputs, slots, self.vectors.shape[1]), np.float32)
        for row, words in enumerate(new):
            if words and self._has_any_word:
                found = load_vectors(list(words)[:slots], self.vectors_path).table
                vectors[row, : len(words)] = found
        return groups, vectors

    def sentences(self, ids: Sequence[int]) -> Sentences:
        """An output's words, as `convert` has them, in Wasserstein-F's sentences."""
        return split_sentences(self._sides[0].decode(list(ids)), self._how) if ids else Sentences()

    def _words(self, ids: np.ndarray, is_source: bool) -> list[str]:
        if known := self._cut.get((ids.tobytes(), is_source)):
            return known
        text = self._sides[is_source].decode(ids.tolist())
        return self._how.words(_IDENTIFIER.sub(_spaced, text) if is_source else text)

    def _remember(self, ids: np.ndarray, is_source: bool) -> list[str]:
        words = list(map(sys.intern, self._words(ids, is_source)))
        self._cut[ids.tobytes(), is_source] = words
        return words


def _spaced(identifier: re.Match[str]) -> str:
    return re.sub(r"_|(?=[A-Z][a-z])", " ", identifier[0])


def room(tokens: int) -> int:
    """For the words of so many tokens. Some tokens, such as "cannot", are two words."""
    return tokens + tokens // 8 + 1
