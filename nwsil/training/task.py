"""What the trainer and `nwsil.load` ask of a task."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.base import Batch, Example
from nwsil.algorithms.method import TrainingText
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import PyTree, Sequences
from nwsil.data.records.columns import Columns
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.models.generator import Generator, Network, initial_parameters
from nwsil.models.pretrained.base import PretrainedNetwork
from nwsil.runs.migration import Past
from nwsil.runs.results import Output
from nwsil.training import memory
from nwsil.training.pretrained import FineTuning
from nwsil.training.settings import RunSettings
from nwsil.training.stages import SampleMetrics

Share = slice | np.ndarray
"""Some places in a global batch."""
WHOLE = slice(None)

Evaluate = Callable[[str, float], dict[str, float]]
"""The scores of some fixed parameters, on a split and at a temperature."""


class BatchMaker(Protocol):
    def __call__(self, step: int, share: Share = ...) -> Batch:
        """Reads only the `share` of that step's examples."""


class Stream(NamedTuple):
    """A phase's data.

    Attributes:
      inputs: how many distinct ones there are. A batch's `ids` are below it.
      batch: of any step, from the step's number alone. Each new shape compiles the step again.
      buckets: the lengths that the step may cut a batch to, on the last axis of every array.
      example: one of a batch's `ids` as people read it, with its references.
      as_given: the same as the user wrote it, if `example` may differ from that.
    """

    inputs: int
    batch: BatchMaker
    buckets: tuple[int, ...] = ()
    example: Example = lambda number: (str(number), ())
    as_given: Example | None = None


class LengthGroup(NamedTuple):
    """Rows to decode whose inputs have one shape, and the most tokens to decode for them."""

    rows: np.ndarray
    max_length: int
    width: int = 0  # Of their sources, in tokens.


class Prepared(NamedTuple):
    """Inputs in the model's form: every row in one of `groups`, and the arrays of any rows."""

    groups: Sequence[LengthGroup]
    inputs: Callable[[np.ndarray], PyTree]


class Fed(NamedTuple):
    """An input as the model gets it. The texts are decoded from the ids, without EOS."""

    source: str
    references: list[str]
    source_ids: list[int]
    reference_ids: list[list[int]]


class Pipeline:
    """A model with its tokenizers and its preprocessing: all of a task that needs no data.

    Training makes one from the data, and `nwsil.load` restores it from what `save` wrote.
    """

    model: Generator
    fine_tuning: FineTuning | None = None  # If the model is pretrained.
    takes_inputs = True
    pass_tokens = 0  # If its inputs are text: the most tokens of one pass, padding included.
    options: Collection[str] = ()  # Keywords that `prepare` takes from `generate`.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        self.settings, self.vocabulary = settings, vocabulary

    @cached_property
    def whole_shapes(self) -> PyTree:
        """The shapes of the parameters that train."""
        if self.fine_tuning:
            return self.fine_tuning.shapes
        inputs = self.example().inputs(np.zeros(1, int))
        return jax.eval_shape(lambda: initial_parameters(self.model, jax.random.key(0), inputs))

    @property
    def whole_base(self) -> PyTree:
        """The shapes of the weights that LoRA freezes, or None."""
        return self.fine_tuning and self.fine_tuning.base_shapes

    @cached_property
    def is_sharded(self) -> bool:
        return memory.is_sharded(self.settings.sharding, self.whole_shapes, self.whole_base)

    @property
    def shapes(self) -> PyTree:
        """The parameters' shapes as the devices hold them: whole, or as shards."""
        return devices.divided(self.whole_shapes) if self.is_sharded else self.whole_shapes

    @property
    def base_shapes(self) -> PyTree:
        return devices.divided(self.whole_base) if self.is_sharded else self.whole_base

    @cached_property
    def base(self) -> PyTree:
        """LoRA's frozen weights on the devices, or None. Training and decoding share them."""
        if not (self.fine_tuning and self.whole_base):
            return None
        return devices.replicate(self.fine_tuning.read(self.base_shapes))

    def network(self, parameters: PyTree, base: PyTree = None) -> Network:
        kind = PretrainedNetwork if self.fine_tuning else Network
        return kind(self.model, parameters, self.vocabulary.special, base)

    def text(self, tokens: np.ndarray) -> str:
        return " ".join(self.vocabulary.decode(tokens))

    def save(self, folder: Path) -> None:
        """Stores what a restored run needs, beyond the settings and the vocabulary."""

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        """The ids and the inputs in users' files: by default, their numbered sentences."""
        texts = [text for path in paths for text in Columns().read_sources(path)]
        return [str(number) for number in range(1, len(texts) + 1)], texts

    def listed(self, inputs: Any) -> list[Any]:
        """What a caller in Python gave, as a list of inputs."""
        is_single = inputs is None or isinstance(inputs, str | os.PathLike | dict)
        return [inputs] if is_single else list(inputs)

    def prepare(self, inputs: Sequence[Any]) -> Prepared:
        """Users' inputs, as docs/training.md lists them."""
        raise NotImplementedError

    def example(self) -> Prepared:
        """Any one input, for the shapes of the parameters."""
        raise NotImplementedError

    def input_format(self) -> object:
        """Equal for two runs only if they prepare inputs alike, as an ensemble needs."""
        return None


class Task(TrainingText):
    """A pipeline with its data and its metrics. Splits are "val" and "test"."""

    pipeline: Pipeline
    data_name: str
    notice: str  # Printed beside the scores.
    signature = ""  # How the scores were computed, for tasks with such a convention.
    fingerprint: str  # Changes when the training data does.
    digests: dict[str, str]  # Of each further part of the data that results depend on, by its name.
    file_digests: dict[str, str]  # Of the files that were read.
    metrics: Sequence[str]
    test_metrics: Sequence[str] = ()  # Further ones, which only the test split has.
    main_metric: str
    watched: Sequence[str] = ()  # Further metrics to print at each validation.
    model_kind = ""  # As the config names it, if it may be the user's.
    sample_metrics: SampleMetrics | None = None
    past: Past = Past()  # The stored run that this one goes on from.

    def sized(
        self, run: RunSettings, phases: Mapping[str, PhaseSettings]
    ) -> tuple[RunSettings, dict[str, PhaseSettings]]:
        """The settings with what the data suggests for any lengths and steps that are 0."""
        return replace(run, max_length=self.pipeline.settings.max_length), dict(phases)

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        """Shuffled passes over the (input, reference) pairs or, for RL, over the inputs."""
        raise NotImplementedError

    def split(self, name: str) -> Prepared:
        """The inputs to decode and score, shortest first."""
        raise NotImplementedError

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        """The `metrics` of one decoded sentence for each input, and those sentences as text."""
        raise NotImplementedError

    def fed(self, split: str) -> Iterator[Fed]:
        """Every input of any split, for `nwsil preview`. It must not need the model's weights."""
        raise NotImplementedError

    def preview_notes(self) -> list[str]:
        """What else happens to the training examples."""
        return []

    def reference_ids(self, split: str) -> list[list[list[int]]]:
        """Of each scored input, as a compiled reward takes them."""
        raise NotImplementedError

    def reward_columns(self, split: str, outputs: Sequence[Output]) -> list[dict[str, Any]]:
        """For each scored input, what a user's reward on text gets besides the completion."""
        return [{"prompts": x.input, "references": list(x.references)} for x in outputs]

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences | None:
        """A sentence for each row, some of them absent, if the task reports their "NLL"."""
        return None

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        """By name, the scores of ways to answer that need no training."""
        return {}

    def result_fields(self) -> dict[str, Any]:
        """What the task adds to `results.json`."""
        return {}

    def analyse(self, evaluate: Evaluate, label: str, folder: Path) -> None:
        """Any further study of a phase's best parameters, or `init_from`'s. All hosts call it."""

    def finish(self, folder: Path) -> None:
        """Anything to write once the run's results are whole. The first host alone calls it."""


def usable_inputs(phase: PhaseSettings, count: int) -> int:
    """How many of `count` inputs, each with one reference, a phase trains on."""
    if phase.min_references > 1:
        raise InputError(
            f"A sentence has one reference. Set min_references of the {phase.objective} phase to 1."
        )
    return min(phase.max_inputs or count, count)
