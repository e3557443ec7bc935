"""The examples of a phase on inputs that have references, for captions and for text alike."""

from typing import NamedTuple

import numpy as np

from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, evenly_spaced
from nwsil.errors import InputError


class Examples(NamedTuple):
    """A likelihood has an example for each reference, and RL one for each input.

    Attributes:
      starts: input `i` has the rows `starts[i]:starts[i + 1]` of the references.
      inputs: those that the phase trains on. An input's place here is its id in a batch.
      owner: each example's input.
      reference: the row of each example's own reference; in RL, that of its input's first.
    """

    starts: np.ndarray
    inputs: np.ndarray
    owner: np.ndarray
    reference: np.ndarray

    @classmethod
    def of(
        cls,
        starts: np.ndarray,
        phase: PhaseSettings,
        noun: str = "input",
        texts: str = "references",
    ) -> "Examples":
        """`noun` and `texts` are what a message calls an input and its references."""
        counts = np.diff(starts)
        has_checker = getattr(getattr(phase, "reward", None), "text_function", "")
        least = 0 if has_checker and phase.min_references == 1 else phase.min_references
        if least and not counts.any():
            raise InputError(
                f"No training {noun} has {texts}, which the {phase.objective} phase needs. Add "
                "some, or give an RL phase a reward.text_function."
            )
        if counts.max() < least:
            raise InputError(
                f"No training {noun} has {phase.min_references} {texts}. Lower min_references of "
                f"the {phase.objective} phase to {counts.max()}."
            )
        inputs = np.flatnonzero(counts >= least)[: phase.max_inputs or None]
        if phase.revisited_inputs:  # Not the first ones, as files are often sorted.
            inputs = np.array(evenly_spaced(inputs.tolist(), phase.revisited_inputs))
        owner = inputs if phase.on_policy else np.repeat(inputs, counts[inputs])
        within_input = np.arange(len(owner)) - np.searchsorted(owner, owner)
        return cls(starts, inputs, owner, starts[owner] + within_input)

    def ids(self, chosen: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.inputs, self.owner[chosen]).astype(np.int32)

    def references(self, texts: Ragged, chosen: np.ndarray, count: int, length: int) -> Sequences:
        """`[examples, count, length]`: the first references of each chosen example's input."""
        owners = self.owner[chosen, None]
        rows = self.starts[owners] + np.arange(count)
        present = rows < self.starts[owners + 1]
        texts = texts if len(texts.lengths) else Ragged.of([[]])
        return Sequences(*texts.padded(np.where(present, rows, 0), length, present))
