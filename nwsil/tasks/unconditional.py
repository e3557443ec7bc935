"""What real and synthetic generation without inputs share: all but their text and its scores."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, shuffled_batch
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.models.leak_gan import LeakGan
from nwsil.models.recurrent import PlainLstm
from nwsil.schema import bounded
from nwsil.tasks.critics import CriticSettings
from nwsil.training.critic_settings import AdversarialSettings, MethodSettings
from nwsil.training.discrimination import FreeTask
from nwsil.training.phases import WITHOUT_INPUTS
from nwsil.training.settings import DecodeSettings, PhaseSettings
from nwsil.training.task import WHOLE, Batch, Group, Output, Stream, outputs_of, usable_inputs


@dataclass(frozen=True)
class GeneratorSettings:
    embedding_size: int = bounded(300, at_least=1)
    hidden_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.0, at_least=0, below=1)
    goal_size: int = bounded(16, at_least=1)
    horizon: int = bounded(4, at_least=1)


@dataclass(frozen=True)
class UnconditionalSettings(MethodSettings):
    objectives = WITHOUT_INPUTS

    val_samples: int = bounded(2000, at_least=2)
    test_samples: int = bounded(10_000, at_least=2)
    temperatures: str = "0.6,0.7,0.8,0.9,1.0,1.1"
    model: GeneratorSettings = GeneratorSettings()
    critic: CriticSettings = CriticSettings()
    decode: DecodeSettings = DecodeSettings(method="sample")

    def __post_init__(self) -> None:
        try:
            valid = all(0 < temperature < math.inf for temperature in self.sweep_temperatures)
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                f"{{}}temperatures is {self.temperatures!r}. List numbers above 0 with commas "
                "between, or nothing for no sweep."
            )
        if self.transport.masses != "uniform" or self.vectors.path:
            raise InputError(
                "This task's transport uses the generator's own embedding and uniform masses. "
                "Leave {}vectors.path and {}transport.masses as they were."
            )

    @property
    def validation_decode(self) -> DecodeSettings:
        return DecodeSettings(method="sample", batch_size=self.decode.batch_size)

    @property
    def sweep_temperatures(self) -> list[float]:
        return sorted({float(text) for text in self.temperatures.split(",") if text.strip()})

    def build_model(self, words: int) -> LeakGan | PlainLstm:
        sizes = asdict(self.model)
        if not self.leaks:
            del sizes["goal_size"], sizes["horizon"]
        critic = self.critic.build(words, self.max_length)
        return (LeakGan if self.leaks else PlainLstm)(vocabulary_size=words, critic=critic, **sizes)


class Unconditional(FreeTask):
    """The `Task` of writing text like a corpus. A split's rows are its samples."""

    main_metric = "NLL"

    def __init__(
        self, settings: UnconditionalSettings, vocabulary: Vocabulary, text: Mapping[str, Ragged]
    ) -> None:
        """`text` holds each split's sentences in the ids of `vocabulary`."""
        self.settings, self.vocabulary, self.sentences = settings, vocabulary, text
        self.model = settings.build_model(len(vocabulary))

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        train = self.sentences["train"]
        total = usable_inputs(phase, len(train.lengths))
        count = phase.samples if isinstance(phase, AdversarialSettings) else 1

        def batch(step: int, share: slice = WHOLE) -> Batch:
            rows = shuffled_batch(total, phase.batch_size * count, seed, step)
            rows = rows.reshape(-1, count)[share]
            tokens, mask = train.padded(rows, self.settings.max_length)
            target = Sequences(tokens[:, 0], mask[:, 0])
            return Batch(rows[:, 0], self.inputs("train", rows), Sequences(tokens, mask), target)

        return Stream(total, batch)

    def word_counts(self) -> np.ndarray:
        return np.bincount(self.sentences["train"].values, minlength=len(self.vocabulary))

    def groups(self, split: str) -> list[Group]:
        count = self.settings.val_samples if split == "val" else self.settings.test_samples
        return [Group(np.arange(count), self.settings.max_length)]

    def inputs(self, split: str, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), np.float32)

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences:
        text = self.sentences[split]
        present = rows < len(text.lengths)
        return Sequences(*text.padded(rows * present, self.settings.max_length, present))

    def outputs(self, tokens: list[np.ndarray]) -> list[Output]:
        names = (f"sample {number}" for number in range(1, len(tokens) + 1))
        return outputs_of(names, list(map(self.text, tokens)), [()] * len(tokens), {})
