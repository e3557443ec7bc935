"""What `Trained` asks of each kind of run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from nwsil.arrays import PyTree
from nwsil.training.task import Group, Writer


class Prepared(NamedTuple):
    """Inputs in the model's form: their rows in groups of one shape, and any rows' arrays."""

    groups: Sequence[Group]
    inputs: Callable[[np.ndarray], PyTree]


class Restored(Writer, Protocol):
    """A task as its run's folder knows it."""

    takes_inputs: bool = True
    styles: Sequence[str] = ()  # What it can be asked to write in.

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        """The ids and the inputs in users' files."""

    def prepare(self, inputs: Sequence[Any], style: int) -> Prepared: ...

    def example(self) -> Any:
        """Any one input."""

    def reads_like(self) -> object:
        """Equal for two runs only if they prepare inputs alike."""
