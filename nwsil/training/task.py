"""What the trainer asks of a task, in four roles. Most of the trainer needs only one of them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from nwsil.algorithms.base import Batch, Example, Keywords
from nwsil.algorithms.method import TrainingText
from nwsil.algorithms.settings import PhaseSettings
from nwsil.algorithms.wsil import WsilSettings
from nwsil.arrays import PyTree, Sequences
from nwsil.errors import InputError
from nwsil.runs.migration import Past
from nwsil.runs.results import Output
from nwsil.training.pipeline import Pipeline, Prepared
from nwsil.training.settings import RunSettings
from nwsil.training.stages import SampleMetrics

Share = slice | np.ndarray
"""Some places in a global batch."""
WHOLE = slice(None)
_VALIDATIONS, _LONGEST_PERIOD = 3, 1000

Evaluate = Callable[[str, float], dict[str, float]]
"""The scores of some fixed parameters, on a split and at a temperature."""


class BatchMaker(Protocol):
    def __call__(self, step: int, share: Share = ...) -> Batch:
        """Reads only the `share` of that step's examples."""


class Stream(NamedTuple):
    """A phase's data.

    Attributes:
      inputs: how many distinct ones there are. A batch's `ids` are below it.
      examples: how many a pass over the data has, in the units of `batch_size`.
      batch: of any step, from the step's number alone. Each new shape compiles the step again.
      buckets: the lengths that the step may cut a batch to, on the last axis of every array.
      example: one of a batch's `ids` as people read it, with its references.
      keywords: for users' rewards on text, if they are not just those of `example`.
    """

    inputs: int
    examples: float
    batch: BatchMaker
    buckets: tuple[int, ...] = ()
    example: Example = lambda number: (str(number), ())
    keywords: Keywords | None = None

    def reward_keywords(self, number: int) -> dict[str, Any]:
        if self.keywords:
            return self.keywords(number)
        source, references = self.example(number)
        return {"prompts": source, "references": list(references)}


class Fed(NamedTuple):
    """An input as the model gets it. The texts are decoded from the ids, without EOS."""

    source: str
    references: list[str]
    source_ids: list[int]
    reference_ids: list[list[int]]


class TrainingData(TrainingText):
    """The training split: its batches, and what algorithms ask about its text."""

    pipeline: Pipeline
    sample_metrics: SampleMetrics | None = None

    def sized(
        self, run: RunSettings, phases: Mapping[str, PhaseSettings]
    ) -> tuple[RunSettings, dict[str, PhaseSettings]]:
        """The settings with what the data suggests for any lengths and steps that are 0."""
        return replace(run, max_length=self.pipeline.settings.max_length), self.scheduled(phases)

    def scheduled(self, phases: Mapping[str, PhaseSettings]) -> dict[str, PhaseSettings]:
        """With the steps of any `epochs`, and a period for any `validate_every` that is 0."""
        found = {}
        for name, phase in phases.items():
            steps, phase = phase.steps, replace(phase, min_references=phase.min_references or 1)
            if isinstance(phase, WsilSettings) and phase.imitation.visits:
                phase = phase.on_inputs(self.stream(phase.on_inputs(0), 0).inputs)
            if phase.epochs:
                steps = math.ceil(phase.epochs * self.stream(phase, 0).examples / phase.batch_size)
            period = phase.validate_every or min(math.ceil(steps / _VALIDATIONS), _LONGEST_PERIOD)
            found[name] = replace(phase, steps=steps, validate_every=period)
        return found

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        """Shuffled passes over the (input, reference) pairs or, for RL, over the inputs."""
        raise NotImplementedError


class HeldOutData:
    """The splits "val" and "test", and their metrics."""

    pipeline: Pipeline
    metrics: Sequence[str]
    test_metrics: Sequence[str] = ()  # Further ones, which only the test split has.
    main_metric: str
    watched: Sequence[str] = ()  # Further metrics to print at each validation.
    signature = ""  # How the scores were computed, for tasks with such a convention.

    def split(self, name: str) -> Prepared:
        """The inputs to decode and score, shortest first."""
        raise NotImplementedError

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        """The `metrics` of one decoded sentence for each input, and those sentences as text."""
        raise NotImplementedError

    def reference_ids(self, split: str) -> list[list[list[int]]]:
        """Of each scored input, as a compiled reward takes them."""
        raise NotImplementedError

    def reward_columns(self, split: str, outputs: Sequence[Output]) -> list[dict[str, Any]]:
        """For each scored input, what a user's reward on text gets besides the completion."""
        return [{"prompts": x.input, "references": list(x.references)} for x in outputs]

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences:
        """A sentence for each row, some of them absent. Their loss is reported as "NLL"."""
        raise NotImplementedError

    def held_out_inputs(self, split: str) -> Prepared:
        """What the model reads before those sentences."""
        return self.split(split)

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        """By name, the scores of ways to answer that need no training."""
        return {}


class Provenance:
    """Where the data came from, so that a run never resumes on other data."""

    data_name: str
    fingerprint: str  # Changes when the training data does.
    digests: dict[str, str]  # Of each further part of the data that results depend on, by its name.
    file_digests: dict[str, str]  # Of the files that were read.
    past: Past = Past()  # The stored run that this one goes on from.


class Reporting:
    """What a task shows to people, before a run and after it."""

    notice: str  # Printed beside the scores.

    def fed(self, split: str) -> Iterator[Fed]:
        """Every input of any split, for `nwsil preview`. It must not need the model's weights."""
        raise NotImplementedError

    def preview_notes(self) -> list[str]:
        """What else happens to the training examples."""
        return []

    def result_fields(self) -> dict[str, Any]:
        """What the task adds to `results.json`."""
        return {}

    def analyse(self, evaluate: Evaluate, label: str, folder: Path) -> None:
        """Any further study of a phase's best parameters, or `init_from`'s. All hosts call it."""

    def pictures(
        self, parameters: PyTree, split: str, tokens: Sequence[np.ndarray]
    ) -> dict[str, Any]:
        """By id, what the report shows beside some of these outputs, if inputs are photographs."""
        return {}

    def finish(self, folder: Path) -> None:
        """Anything to write once the run's results are whole. The first host alone calls it."""


class Task(TrainingData, HeldOutData, Provenance, Reporting):
    """A pipeline with its data and its metrics."""


def usable_inputs(phase: PhaseSettings, count: int) -> int:
    """How many of `count` inputs, each with one reference, a phase trains on."""
    if phase.min_references > 1:
        raise InputError(
            f"A sentence has one reference. Set min_references of the {phase.objective} phase to 1."
        )
    return min(phase.max_inputs or count, count)
