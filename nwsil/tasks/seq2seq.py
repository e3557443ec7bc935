"""A model that reads text and writes text, with its tokenizers; and the settings of such runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.io.tables import RECORD_SUFFIXES, read_records, suffix_of
from nwsil.data.outputs.sources import read_sources
from nwsil.data.pairs.settings import TextToTextDataSettings, TranslationDataSettings
from nwsil.data.pretrained.origin import Origin
from nwsil.data.tokenizers.reversible import Tokenizer, load_tokenizer
from nwsil.data.tokenizers.training import SIDES
from nwsil.errors import InputError, logger
from nwsil.limits import WORDS, checked_sentences
from nwsil.models.source import Source
from nwsil.schema import added, bounded, or_plugin
from nwsil.tasks.models import ModelSettings
from nwsil.training.pretrained import FineTuning, PretrainedSettings
from nwsil.training.settings import RunSettings
from nwsil.training.task import LengthGroup, Pipeline, Prepared

_SHORTEST_GROUP = 32

Seq2SeqKind = Literal["bi_lstm", "copy_lstm", "transformer"]
RewardUnits = Literal["words", "tokens"]


@dataclass(frozen=True)
class TranslatorSettings(ModelSettings):
    kind: Seq2SeqKind = or_plugin("bi_lstm")


@dataclass(frozen=True)
class CopierSettings(PretrainedSettings, TranslatorSettings):
    """A pretrained model has its own kind and sizes, and takes only `dropout` of the rest."""

    kind: Seq2SeqKind = or_plugin("copy_lstm")

    def __post_init__(self) -> None:
        PretrainedSettings.__post_init__(self)
        TranslatorSettings.__post_init__(self)


@dataclass(frozen=True)
class TranslationSettings(RunSettings):
    sizes_itself = True

    task: str = "translation"
    max_length: int = bounded(50, at_least=0, at_most=WORDS)
    buckets: int = bounded(3, at_least=1)
    data: TranslationDataSettings = TranslationDataSettings()
    model: TranslatorSettings = TranslatorSettings()
    reward_units: RewardUnits = added("tokens")
    score_lowercase: bool = added(False)
    token_budget: int = added(0, at_least=0)

    def __post_init__(self) -> None:
        if self.max_length == 1:
            raise InputError("{}max_length must be at least 2, or 0 to choose it from the data.")
        if self.model.kind == "copy_lstm" and self.data.units != "shared":
            raise InputError(
                "copy_lstm needs one vocabulary for both sides. Set {}data.units=shared, or "
                "{}model.kind=bi_lstm."
            )

    @property
    def pretrained(self) -> PretrainedSettings | None:
        return None


@dataclass(frozen=True)
class TextToTextSettings(TranslationSettings):
    task: str = "text_to_text"
    max_length: int = bounded(0, at_least=0, at_most=WORDS)
    buckets: int = bounded(1, at_least=1)
    data: TextToTextDataSettings = TextToTextDataSettings()
    model: CopierSettings = CopierSettings()
    reward_units: RewardUnits = "words"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model.pretrained and self.data.lowercase:
            raise InputError(
                "A pretrained model reads text as it is. Set {}data.lowercase=False; "
                "{}score_lowercase=True scores in lower case."
            )

    @property
    def pretrained(self) -> PretrainedSettings | None:
        return self.model if self.model.pretrained else None


class Seq2Seq(Pipeline):
    def __init__(
        self,
        settings: TranslationSettings,
        source: Tokenizer,
        target: Tokenizer,
        origin: Origin | None = None,
    ) -> None:
        super().__init__(settings, target.vocabulary)
        self._source, self._target = source, target
        if origin and settings.pretrained:
            self.fine_tuning = FineTuning(origin, settings.pretrained, settings.model.dropout)
            self.model = self.fine_tuning.model
        else:
            self.model = settings.model.build(
                vocabulary_size=len(self.vocabulary), source_tokens=len(source.vocabulary)
            )

    @classmethod
    def restore(cls, settings: TranslationSettings, folder: Path) -> "Seq2Seq":
        if settings.pretrained:
            origin = Origin.load(folder)
            return cls(settings, origin.source, origin.target, origin)
        source, target = (load_tokenizer(folder, side) for side in SIDES)
        if not (source and target):
            name = f"{SIDES[bool(source)]}_vocabulary.json"
            raise InputError(f"{folder} has no {name}. Copy the run's whole folder.")
        return cls(settings, source, target)

    def save(self, folder: Path) -> None:
        if self.fine_tuning:
            return self.fine_tuning.origin.save(folder)
        self._source.save(folder, "source")
        self._target.save(folder, "target")
        self.settings.model.save(folder)

    def text(self, tokens: np.ndarray) -> str:
        return self._target.decode(tokens)

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        """Lines or records, or for text to text a table's distinct sources."""
        data, texts = self.settings.data, []
        for path in paths:
            if data.translates or suffix_of(path) not in RECORD_SUFFIXES:
                texts += read_sources(path, data.columns)
            else:
                records = read_records(path, data.columns.is_column)
                texts += dict.fromkeys(data.columns.sources(records))
        return [str(number) for number in range(1, len(texts) + 1)], texts

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        return self.prepared(checked_sentences(inputs, any_length=not self._translates), "inputs")

    def prepared(self, texts: Sequence[str], what: str) -> Prepared:
        """Grouped by source length, so that a sentence's room does not depend on the others."""
        settings, usual = self.settings, self.settings.data.max_source_length
        encoded, is_cut = self._source.sources(
            texts, sys.maxsize if self._translates else 2 * usual
        )
        if cut := sum(is_cut):
            logger.warning(
                "Cut %d of the %s to %d tokens, twice the longest in training.",
                cut,
                what,
                2 * usual,
            )
        sources = Ragged.of(encoded)
        if self._translates:  # The next power of two, so that few shapes are compiled.
            widths = np.maximum(2 ** np.ceil(np.log2(sources.lengths)).astype(int), _SHORTEST_GROUP)
            room = np.maximum(settings.max_length, 2 * widths)
        else:
            widths = np.where(sources.lengths > usual, 2 * usual, usual)
            room = np.full_like(widths, settings.max_length * 3 // 2)
        # Short sources have short outputs, and a batch is decoded until its longest ends.
        order = np.argsort(sources.lengths, kind="stable")
        groups = (order[widths[order] == width] for width in np.unique(widths))

        def inputs(rows: np.ndarray) -> Source:
            tokens, mask = sources.padded(rows, widths[rows].max())
            return Source(mask, tokens)

        return Prepared([LengthGroup(rows, int(room[rows[0]])) for rows in groups], inputs)

    def example(self) -> Prepared:
        return self.prepare(["a"])

    def input_format(self) -> object:
        return self.fine_tuning.origin.digest if self.fine_tuning else self._source.digest()

    @property
    def _translates(self) -> bool:
        return self.settings.data.translates
