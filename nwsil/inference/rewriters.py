"""Restored runs that read sentences, or nothing."""

import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nwsil import marks
from nwsil.data.batches import Ragged
from nwsil.data.io.files import read_lines
from nwsil.data.sentences.corpus import encode_sentences
from nwsil.data.tokenizers.reversible import Codec, load_codec
from nwsil.data.tokenizers.training import SIDES
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.inference.restored import Prepared, Restored
from nwsil.limits import check_words
from nwsil.models.style_gru import Restyling
from nwsil.tasks.style import StyleSettings
from nwsil.tasks.synthetic import SyntheticSettings
from nwsil.tasks.translation import TranslationSettings, padded_sources, source_groups
from nwsil.tasks.unconditional import UnconditionalSettings
from nwsil.training.task import Group


class _OfSentences(Restored):
    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        lines = [line for path in paths for line in read_lines(path)]
        return [str(number) for number in range(1, len(lines) + 1)], lines

    def example(self) -> str:
        return "a"


class Translator(_OfSentences):
    def __init__(self, settings: TranslationSettings, folder: Path) -> None:
        self._source, self._target = (_codec(folder, side) for side in SIDES)
        self.vocabulary, self._max_length = self._target.vocabulary, settings.max_length
        self.model = settings.model.build(
            vocabulary_size=len(self.vocabulary), source_tokens=len(self._source.vocabulary)
        )

    def prepare(self, inputs: Sequence[Any], style: int) -> Prepared:
        encoded = self._source.encode_all(_sentences(inputs))
        sources = Ragged.of([[*ids, marks.END] for ids in encoded])
        groups = source_groups(sources, self._max_length)
        return Prepared(groups, lambda rows: padded_sources(sources, rows))

    def text(self, tokens: np.ndarray) -> str:
        return self._target.decode(tokens)

    def reads_like(self) -> object:
        return self._source.digest()


class Restyler(_OfSentences):
    def __init__(self, settings: StyleSettings, folder: Path) -> None:
        self._settings, self.styles = settings, settings.data.suffixes
        self.vocabulary = Vocabulary.load(folder / "vocabulary.json")
        self.model = settings.build_model(len(self.vocabulary))

    def prepare(self, inputs: Sequence[Any], style: int) -> Prepared:
        words = list(map(self._settings.data.words, _sentences(inputs)))
        ids = encode_sentences(words, self.vocabulary)
        length = max(self._settings.max_length, int(ids.lengths.max()))

        def restylings(rows: np.ndarray) -> Restyling:
            wanted: Any = np.full(len(rows), style, np.int32)
            return Restyling(*ids.padded(rows, length), wanted)

        return Prepared([Group(np.arange(len(words)), length)], restylings)

    def reads_like(self) -> object:
        return self.styles


class Sampler(Restored):
    takes_inputs = False

    def __init__(self, settings: UnconditionalSettings, folder: Path) -> None:
        self.vocabulary = Vocabulary.load(folder / "vocabulary.json")
        self.model, self._length = settings.build_model(len(self.vocabulary)), settings.max_length
        self.end = None if isinstance(settings, SyntheticSettings) else marks.END

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        raise InputError("This run writes sentences from nothing. Give it a count, not inputs.")

    def prepare(self, inputs: Sequence[Any], style: int) -> Prepared:
        groups = [Group(np.arange(len(inputs)), self._length)]
        return Prepared(groups, lambda rows: np.zeros(len(rows), np.float32))

    def example(self) -> None:
        return None

    def reads_like(self) -> object:
        return None


def _codec(folder: Path, side: str) -> Codec:
    if codec := load_codec(folder, side):
        return codec
    raise InputError(f"{folder} has no {side}_vocabulary.json. Copy the whole folder of the run.")


def _sentences(inputs: Sequence[Any]) -> list[str]:
    for number, text in enumerate(inputs, 1):
        if not isinstance(text, str):
            raise InputError(f"Input {number} is {reprlib.repr(text)}. Give each as one string.")
        check_words(text, f"Input {number}")
    return list(inputs)
