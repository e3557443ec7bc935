"""What the trainer asks of a task."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.evaluation.statistics import Statistics, by_item
from nwsil.models.generator import Generator
from nwsil.rewards.ngrams import NgramTable
from nwsil.rewards.wasserstein import Lexicon
from nwsil.sampling.policy import Policy
from nwsil.training.settings import PhaseSettings


class Batch(NamedTuple):
    """One step's examples, on the leading axis.

    Attributes:
      ids: the input's row in the replay buffer.
      inputs: what the model encodes.
      references: `[batch, count, length]`, whole and with end marks. A word outside the
        vocabulary has an id of its own, past the model's last.
      target: `[batch, length]`, the reference to learn by likelihood, in the model's ids.
      bucket: which of the stream's `crops` fits the whole batch, if it has any.
    """

    ids: Array | np.ndarray
    inputs: PyTree
    references: Sequences
    target: Sequences
    bucket: Array | np.ndarray | None = None


class BatchMaker(Protocol):
    def __call__(self, step: int, share: slice = ...) -> Batch:
        """Reads only the `share` of that step's examples."""


WHOLE = slice(None)


class Stream(NamedTuple):
    """A phase's data: the number of distinct inputs, and the batch of any step.

    All batches have one shape. Inside the step, each of `crops` cuts one down to a length bucket.
    `example` gives one of a batch's `ids` as people read it, with its references.
    """

    inputs: int
    batch: BatchMaker
    crops: Sequence[Callable[[Batch], Batch]] = ()
    example: Callable[[int], tuple[str, Sequence[str]]] = lambda number: (str(number), ())


class Group(NamedTuple):
    """Rows of a split whose inputs have one shape, and the most tokens to decode for them."""

    rows: np.ndarray
    max_length: int


class Output(NamedTuple):
    """A decoded sentence as people read it, with its share of the split's `Statistics`."""

    id: str
    input: str
    text: str
    references: Sequence[str]
    statistics: Mapping[str, Any]
    n_best: Sequence[tuple[str, float]] = ()


def outputs_of(
    inputs: Iterable[str],
    texts: Sequence[str],
    references: Iterable[Sequence[str]],
    statistics: Statistics,
    ids: Iterable[str] | None = None,
) -> list[Output]:
    """Without `ids`, the outputs are numbered as lines are."""
    ids = ids or map(str, itertools.count(1))
    each = by_item(statistics) or [{}] * len(texts)
    return list(map(Output, ids, inputs, texts, references, each))


class Writer(Protocol):
    """A model, and how its tokens become text. It needs no data."""

    vocabulary: Vocabulary
    model: Generator
    end: int | None = marks.END  # None if all sentences have `max_length` tokens, and no marks.

    def policy(self, *, temperature: float = 1.0, allow_unknown: bool = False) -> Policy:
        size = len(self.vocabulary)
        if self.end is None:
            return Policy(jnp.arange(size) >= marks.FIRST_WORD, temperature)
        return Policy.over_words(size, temperature=temperature, allow_unknown=allow_unknown)

    def text(self, tokens: np.ndarray) -> str:
        return " ".join(self.vocabulary.decode(tokens))


class Task(Writer, Protocol):
    """Data, model and evaluation. Splits are "val" and "test"."""

    data_name: str
    notice: str  # Printed beside the scores.
    signature: str = ""  # How the scores were computed, for tasks with such a convention.
    fingerprint: str  # Changes when the training data does.
    metrics: Sequence[str]
    main_metric: str
    model_kind: str = ""  # As the config names it, if it may be the user's own.
    trade_offs: Sequence[tuple[str, str]] = ()  # Metrics of quality and of diversity, to plot.

    def save(self, folder: Path) -> None:
        """Stores what the task has learnt from its data, beyond the vocabulary."""
        return

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        """By name, the scores of ways to answer that need no training."""
        return {}

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        """Shuffled passes over the inputs, or else over the (input, reference) pairs."""

    def word_counts(self) -> np.ndarray:
        """`[vocabulary]` frequencies in the training references."""

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences | None:
        """A sentence for each row, some of them absent, if the task reports their "NLL"."""
        return None

    def groups(self, split: str) -> list[Group]:
        """Every row of the split once, shortest first."""

    def inputs(self, split: str, rows: np.ndarray) -> PyTree: ...

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        """The `metrics` of one decoded sentence for each input, and those sentences as text."""


class ReferenceTask(Task, Protocol):
    """A task whose inputs come with references, which rewards and smoothing compare with."""

    def ngram_table(self) -> NgramTable:
        """Document frequencies of the training references, end marks included."""

    def lexicon(self, by_idf: bool) -> Lexicon:
        """Vectors and masses of every id that a reference may hold."""

    def word_vectors(self) -> np.ndarray:
        """`[vocabulary, dim]`, zero for the marks and for words without a vector."""

    def dangling_words(self) -> np.ndarray:
        """`[vocabulary]`, true on words that cannot end a sentence."""


def usable_inputs(phase: PhaseSettings, count: int) -> int:
    """How many of `count` inputs, each with one reference, a phase trains on."""
    if phase.min_references > 1:
        raise InputError(
            f"A sentence has one reference. Set min_references of the {phase.objective} phase to 1."
        )
    return min(phase.max_inputs or count, count)
