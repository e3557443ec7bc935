"""What free generation and style transfer share: one tokenizer, and lengths from their text."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.algorithms.settings import PhaseSettings
from nwsil.data.batches import Ragged, padded_sizes
from nwsil.data.sentences.tokenizers import BenchmarkWords, restored_tokenizer
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.runs.manifest import read_manifest
from nwsil.tasks.lengths import Settings, with_max_length
from nwsil.training.pipeline import Pipeline

_SUBWORD_ROOM = 4  # Another wording of the longest sentence may take more subwords.


class SentencePipeline(Pipeline):
    def __init__(self, settings: Any, tokenizer: Tokenizer) -> None:
        super().__init__(settings, tokenizer.vocabulary)
        self.tokenizer = tokenizer

    @classmethod
    def restore(cls, settings: Any, folder: Path) -> "SentencePipeline":
        return cls(settings, restored_tokenizer(settings.data, folder))

    def text(self, tokens: np.ndarray) -> str:
        return self.tokenizer.decode(tokens)

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder, "target")


def fitted_to(
    settings: Settings, tokenizer: Tokenizer, ids: Mapping[str, Ragged], stored: Path | None
) -> tuple[Settings, str]:
    """The settings with their `max_length`, and a notice if it cuts any training sentence."""
    if stored and not settings.max_length:  # It decides the widths of the stored CNN's filters.
        settings = replace(settings, max_length=read_manifest(stored)["config"]["max_length"])
    room = 0 if isinstance(tokenizer, BenchmarkWords) else _SUBWORD_ROOM
    return with_max_length(settings, ids["train"].lengths, room)


def batch_widths(sentences: Ragged, phase: PhaseSettings, max_length: int) -> np.ndarray:
    """What each sentence's batch is padded to, at least. RL keeps its pool's one width."""
    widths = padded_sizes(sentences.lengths, max_length)
    return np.full_like(widths, max_length) if phase.on_policy else widths
