"""A model with its tokenizers: what training builds from data, and `nwsil.load` restores."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from nwsil import devices, limits
from nwsil.arrays import PyTree
from nwsil.data.records.columns import Columns
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.models.generator import Generator, Network, initial_parameters
from nwsil.models.pretrained.base import PretrainedNetwork
from nwsil.training import memory
from nwsil.training.pretrained import FineTuning

# The most tokens of one pass, padding included, by the layout.
PASS_TOKENS = {"packed": 16_384, "dense": 65_536}
PRETRAINED_PASS_TOKENS = {"packed": 1024, "dense": 16_384}


class LengthGroup(NamedTuple):
    """Rows to decode whose inputs have one shape, and the most tokens to decode for them."""

    rows: np.ndarray
    max_length: int
    width: int = 0  # Of their sources, in tokens.
    ceiling: int = limits.TOKENS  # The most that the model's context leaves for an output.
    fills_room: bool = False  # Whether `max_length` follows the sources, as a translation's does.


class Prepared(NamedTuple):
    """Inputs in the model's form: every row in one of `groups`, and the arrays of any rows."""

    groups: Sequence[LengthGroup]
    inputs: Callable[[np.ndarray], PyTree]


class Pipeline:
    """A model with its tokenizers and its preprocessing: all of a task that needs no data.

    Training makes one from the data, and `nwsil.load` restores it from what `save` wrote.
    """

    model: Generator
    fine_tuning: FineTuning | None = None  # If the model is pretrained.
    takes_inputs = True
    pass_tokens: Mapping[str, int] = {}  # If its inputs are text.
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
