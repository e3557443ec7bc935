"""What real and synthetic generation without inputs share: all but their text and its scores."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.algorithms.base import Batch
from nwsil.algorithms.registry import WITHOUT_INPUTS, Objectives
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, shuffled_batch
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.errors import InputError, logger
from nwsil.models.leak_gan import LeakGan
from nwsil.models.recurrent import PlainLstm
from nwsil.runs.results import Output, outputs_of
from nwsil.schema import bounded
from nwsil.tasks.free import sweeps
from nwsil.tasks.models import DiscriminatorSettings
from nwsil.tasks.sentences import SentencePipeline, batch_widths
from nwsil.training.pipeline import LengthGroup, Prepared
from nwsil.training.settings import DecodeSettings, RunSettings
from nwsil.training.task import WHOLE, Evaluate, Fed, Share, Stream, Task, usable_inputs


@dataclass(frozen=True)
class GeneratorSettings:
    embedding_size: int = bounded(300, at_least=1)
    hidden_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.0, at_least=0, below=1)
    goal_size: int = bounded(16, at_least=1)
    horizon: int = bounded(4, at_least=1)


@dataclass(frozen=True)
class UnconditionalSettings(RunSettings):
    """`method` chooses both the generator and what follows its pretraining."""

    method: str = "wsil-d"
    val_samples: int = bounded(2000, at_least=2)
    test_samples: int = bounded(10_000, at_least=2)
    temperatures: str = "0.6,0.7,0.8,0.9,1.0,1.1"
    model: GeneratorSettings = GeneratorSettings()
    critic: DiscriminatorSettings = DiscriminatorSettings()
    decode: DecodeSettings = DecodeSettings(method="sample")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in WITHOUT_INPUTS:
            choices = ", ".join(WITHOUT_INPUTS)
            raise InputError(f"{{}}method is {self.method!r}. Choose one of: {choices}.")
        try:
            valid = all(0 < temperature < math.inf for temperature in self.sweep_temperatures)
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                f"{{}}temperatures is {self.temperatures!r}. List numbers above 0 with commas "
                "between, or nothing for no sweep."
            )
        if (self.transport.masses, self.transport.inner) != (
            "uniform",
            "wasserstein",
        ) or self.vectors.path:
            raise InputError(
                "This task's transport uses the generator's own embedding and uniform masses. "
                "Leave {}vectors.path, {}transport.masses and {}transport.inner as they were."
            )

    @property
    def validation_decode(self) -> DecodeSettings:
        """Plain sampling, as any other would change the NLL that chooses."""
        return DecodeSettings(method="sample", batch_size=self.decode.batch_size)

    @property
    def sweep_temperatures(self) -> list[float]:
        return sorted({float(text) for text in self.temperatures.split(",") if text.strip()})

    @property
    def objectives(self) -> Objectives:
        return WITHOUT_INPUTS[self.method].objectives

    @property
    def leaks(self) -> bool:
        return WITHOUT_INPUTS[self.method].leaks

    def adapted(self, phases: dict[str, Any]) -> dict[str, PhaseSettings]:
        def scaled(phase: Any) -> PhaseSettings:
            rate, decay = phase.leak.rate_factor, phase.leak.decay_factor
            rate, decay = rate * phase.learning_rate, decay * phase.weight_decay
            return replace(phase, learning_rate=rate, weight_decay=decay) if self.leaks else phase

        kept = {name: x for name, x in phases.items() if self.method != "mle" or not x.on_policy}
        if not kept:
            raise InputError(
                f"config.method leaves out all of config.phases, {self.phases}. Change one."
            )
        return {name: scaled(phase) for name, phase in kept.items()}

    def label(self, phase: PhaseSettings) -> str:
        return self.method if phase.on_policy else "leakgan-mle" if self.leaks else "mle"


class UnconditionalPipeline(SentencePipeline):
    """Of its inputs, only their number matters."""

    takes_inputs = False

    def __init__(self, settings: UnconditionalSettings, tokenizer: Tokenizer) -> None:
        super().__init__(settings, tokenizer)
        sizes, vocabulary = asdict(settings.model), tokenizer.vocabulary
        if not settings.leaks:
            del sizes["goal_size"], sizes["horizon"]
        discriminator = settings.critic.build(vocabulary, settings.max_length)
        generator = LeakGan if settings.leaks else PlainLstm
        self.model = generator(vocabulary_size=len(vocabulary), critic=discriminator, **sizes)

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        raise InputError("This run writes sentences from nothing. Give it a count, not inputs.")

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        groups = [LengthGroup(np.arange(len(inputs)), self.settings.max_length)]
        return Prepared(groups, lambda rows: np.zeros(len(rows), np.float32))

    def example(self) -> Prepared:
        return self.prepare([None])


class UnconditionalTask(Task):
    """The `Task` of writing text like a corpus. A split's rows are its samples."""

    main_metric = "NLL"
    trade_offs: Sequence[tuple[str, str]]  # Metrics of quality and of diversity, to plot.

    def __init__(
        self, settings: UnconditionalSettings, tokenizer: Tokenizer, text: Mapping[str, Ragged]
    ) -> None:
        """`text` holds each split's sentences in the ids of `tokenizer`."""
        self.settings, self.sentences, self.watched = settings, text, self.trade_offs[0]
        self.pipeline = UnconditionalPipeline(settings, tokenizer)

    def stream(self, phase: Any, seed: int) -> Stream:
        """An adversarial phase gets groups of as many real sentences as it draws samples."""
        train, count = self.sentences["train"], phase.samples if phase.on_policy else 1
        total = usable_inputs(phase, len(train.lengths))
        widths = batch_widths(train, phase, self.settings.max_length)

        def batch(step: int, share: Share = WHOLE) -> Batch:
            rows = shuffled_batch(total, phase.batch_size * count, seed, step)
            width = widths[rows].max()  # Of the global batch, as all hosts must run one program.
            rows = rows.reshape(-1, count)[share]
            tokens, mask = train.padded(rows, width)
            inputs, target = np.zeros(len(rows), np.float32), Sequences(tokens[:, 0], mask[:, 0])
            return Batch(rows[:, 0], inputs, Sequences(tokens, mask), target)

        return Stream(total, total / count, batch)

    def word_counts(self) -> np.ndarray:
        return np.bincount(self.sentences["train"].values, minlength=len(self.pipeline.vocabulary))

    def sample_count(self, split: str) -> int:
        return self.settings.val_samples if split == "val" else self.settings.test_samples

    def split(self, name: str) -> Prepared:
        return self.pipeline.prepare(range(self.sample_count(name)))

    def fed(self, split: str) -> Iterator[Fed]:
        text = self.sentences[split]
        for row in range(len(text.lengths)):
            ids = text.row(row)[: self.settings.max_length]
            yield Fed("", [self.pipeline.text(ids)], [], [ids.tolist()])

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences:
        text = self.sentences[split]
        present = rows < len(text.lengths)
        return Sequences(*text.padded(rows * present, self.settings.max_length, present))

    def outputs(self, tokens: list[np.ndarray]) -> list[Output]:
        names = (f"sample {number}" for number in range(1, len(tokens) + 1))
        return outputs_of(names, list(map(self.pipeline.text, tokens)), [()] * len(tokens), {})

    def result_fields(self) -> dict[str, Any]:
        return {"trade_offs": self.trade_offs}

    def analyse(self, evaluate: Evaluate, label: str, folder: Path) -> None:
        settings = self.settings
        sweeps.sweep(evaluate, settings.sweep_temperatures, settings.splits[-1], label, folder)

    def finish(self, folder: Path) -> None:
        charts = ", ".join(map(str, sweeps.draw([folder], folder)))
        logger.info("Charts: %s", charts)
