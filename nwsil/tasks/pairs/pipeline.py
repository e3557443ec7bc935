"""A model that reads text and writes text, with its tokenizers; and the settings of such runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.pairs.settings import TextToTextDataSettings, TranslationDataSettings
from nwsil.data.pretrained.origin import Origin
from nwsil.data.pretrained.prompts import check_template
from nwsil.data.records.chats import messages_in
from nwsil.data.records.reading import Record, Records
from nwsil.data.tokenizers.moses import is_tokenised, restored
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.errors import InputError, logger
from nwsil.limits import checked_sentences
from nwsil.models.source import Source
from nwsil.runs import migration
from nwsil.schema import added, bounded, or_plugin
from nwsil.tasks.models import ModelSettings
from nwsil.training.pipeline import (
    PASS_TOKENS,
    PRETRAINED_PASS_TOKENS,
    LengthGroup,
    Pipeline,
    Prepared,
)
from nwsil.training.pretrained import FineTuning, PretrainedSettings
from nwsil.training.settings import RunSettings

_SHORTEST_GROUP, _WIDEST_FIRST_GROUP = 32, 128

Seq2SeqKind = Literal["bi_lstm", "copy_lstm", "transformer"]
RewardUnits = Literal["words", "tokens"]


@dataclass(frozen=True)
class TranslationModelSettings(ModelSettings):
    kind: Seq2SeqKind = or_plugin("bi_lstm")


@dataclass(frozen=True)
class TextToTextModelSettings(PretrainedSettings, TranslationModelSettings):
    """A pretrained model has its own kind and sizes, and takes only `dropout` of the rest."""

    kind: Seq2SeqKind = or_plugin("copy_lstm")

    def __post_init__(self) -> None:
        check_template(self.prompt)
        PretrainedSettings.__post_init__(self)
        TranslationModelSettings.__post_init__(self)


@dataclass(frozen=True)
class TranslationSettings(RunSettings):
    sizes_itself = True

    task: str = "translation"
    buckets: int = bounded(3, at_least=0)
    data: TranslationDataSettings = TranslationDataSettings()
    model: TranslationModelSettings = TranslationModelSettings()
    reward_units: RewardUnits = added("tokens")
    score_lowercase: bool = added(False)
    token_budget: int = added(0, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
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
    buckets: int = bounded(0, at_least=0)
    data: TextToTextDataSettings = TextToTextDataSettings()
    model: TextToTextModelSettings = TextToTextModelSettings()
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


class TextToTextPipeline(Pipeline):
    def __init__(
        self,
        settings: TranslationSettings,
        source: Tokenizer,
        target: Tokenizer,
        origin: Origin | None = None,
    ) -> None:
        super().__init__(settings, target.vocabulary)
        self._source, self._target = source, target
        self.pass_tokens = PRETRAINED_PASS_TOKENS if origin else PASS_TOKENS
        if origin and settings.pretrained:
            self.fine_tuning = FineTuning(origin, settings.pretrained, settings.model.dropout)
            self.model = self.fine_tuning.model
        else:
            self.model = settings.model.build(
                vocabulary_size=len(self.vocabulary), source_tokens=len(source.vocabulary)
            )

    @classmethod
    def restore(cls, settings: TranslationSettings, folder: Path) -> "TextToTextPipeline":
        if settings.pretrained:
            origin = migration.load_origin(folder)
            return cls(settings, origin.source, origin.target, origin)
        source, target = migration.load_tokenizers(folder)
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
        """A source for each line or record."""
        read = partial(self.settings.data.columns.read_sources, needs_header=not self._translates)
        texts = [text for path in paths for text in read(path)]
        return [str(number) for number in range(1, len(texts) + 1)], texts

    def listed(self, inputs: Any) -> list[Any]:
        """An input may also be a list of messages, or a record. So messages alone are one input."""
        given = [inputs] if messages_in(inputs, "The input") else super().listed(inputs)

        def source(where: str, value: Any) -> Any:
            if not (
                isinstance(value, Mapping)
                or (isinstance(value, list | tuple) and messages_in(value, where))
            ):
                return value
            record = Record.of(where, dict(value) if isinstance(value, Mapping) else value)
            return self.settings.data.columns.sources(Records("`inputs`", [record]))[0]

        return [source(f"Input {number}", value) for number, value in enumerate(given, 1)]

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        texts = checked_sentences(inputs, any_length=not self._translates)
        if self._translates and self._source.is_exact:  # As its parallel text was read.
            texts = [restored(text, is_tokenised([text])) for text in texts]
        return self.prepared(texts, "inputs")[0]

    def prepared(self, texts: Sequence[str], what: str) -> tuple[Prepared, str]:
        """With a notice of any that were cut.

        They are grouped by length, so that a sentence's room does not depend on the others.
        """
        settings, usual = self.settings, self.settings.data.max_source_length
        limit = settings.data.eval_source_length
        context = self._source.shared_context
        if context:
            limit = min(limit, max(context - settings.max_length, context // 2))
        encoded, is_cut = self._source.sources(texts, limit)
        notice = ""
        if any(is_cut):
            notice = f"Cut {sum(is_cut):,} of the {what} to {limit:,} tokens "
            notice += "(config.data.test_source_length, within the model's context)."
            logger.warning(notice)
        sources = Ragged.of(encoded)
        # The next power of two, so that few shapes are compiled.
        widths = np.maximum(2 ** np.ceil(np.log2(sources.lengths)).astype(int), _SHORTEST_GROUP)
        if self._translates:
            room = np.maximum(settings.max_length, 2 * widths)
        else:
            first = min(usual, _WIDEST_FIRST_GROUP)
            longer = np.maximum(widths, 2 * _WIDEST_FIRST_GROUP)
            widths = np.minimum(np.where(sources.lengths > first, longer, first), limit)
            room = np.full_like(widths, settings.max_length * 3 // 2)
            room = np.minimum(room, context - widths) if context else room
        # Short sources have short outputs, and a batch is decoded until its longest ends.
        order = np.argsort(sources.lengths, kind="stable")
        groups = [order[widths[order] == width] for width in np.unique(widths)]

        def inputs(rows: np.ndarray) -> Source:
            tokens, mask = sources.padded(rows, widths[rows].max())
            return Source(mask, tokens)

        sized = [LengthGroup(rows, int(room[rows[0]]), int(widths[rows[0]])) for rows in groups]
        sized = [x._replace(ceiling=context - x.width) for x in sized] if context else sized
        return Prepared([x._replace(fills_room=self._translates) for x in sized], inputs), notice

    def example(self) -> Prepared:
        return self.prepare(["a"])

    def input_format(self) -> object:
        return self.fine_tuning.origin.digest if self.fine_tuning else self._source.digest()

    @property
    def _translates(self) -> bool:
        return self.settings.data.translates
