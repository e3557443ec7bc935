"""What the trainer asks of a task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jax import Array

from nwsil.arrays import PyTree, Sequences
from nwsil.data.vocabulary import Vocabulary
from nwsil.models.generator import Generator
from nwsil.rewards.ngrams import NgramTable
from nwsil.rewards.word_transport import Lexicon
from nwsil.training.settings import PhaseSettings


class Batch(NamedTuple):
    """One step's examples, on the leading axis.

    Attributes:
      ids: the input's row in the replay buffer.
      inputs: what the model encodes.
      references: `[batch, count, length]`, whole and with end marks. A word outside the
        vocabulary has an id of its own, past the model's last.
      target: `[batch, max_length]`, the reference to learn by likelihood, in the model's ids.
    """

    ids: Array
    inputs: PyTree
    references: Sequences
    target: Sequences


class Stream(NamedTuple):
    """A phase's data: the number of distinct inputs, and the batch of any step."""

    inputs: int
    batch: Callable[[int], Batch]


class Output(NamedTuple):
    """A decoded sentence as people read it, beside its input's name and references."""

    id: str
    text: str
    references: Sequence[str]


class Task(Protocol):
    """Data, model and evaluation. Splits are "val" and "test"."""

    data_name: str
    notice: str  # Printed beside the scores.
    fingerprint: str  # Changes when the training data does.
    metrics: Sequence[str]
    vocabulary: Vocabulary
    model: Generator

    def stream(self, phase: PhaseSettings, seed: int, *, by_input: bool) -> Stream:
        """Shuffled passes over the inputs, or else over the (input, reference) pairs."""

    def ngram_table(self) -> NgramTable:
        """Document frequencies of the training references, end marks included."""

    def lexicon(self) -> Lexicon:
        """Vectors and masses of every id that a reference may hold."""

    def dangling_words(self) -> np.ndarray:
        """`[vocabulary]`, true on words that cannot end a sentence."""

    def size(self, split: str) -> int: ...

    def inputs(self, split: str, rows: np.ndarray) -> PyTree: ...

    def score(self, split: str, tokens: np.ndarray) -> tuple[dict[str, float], list[Output]]:
        """The `metrics` of one decoded sentence for each input, and those sentences as text."""
