"""What the trainer asks of a model."""

from typing import ClassVar

import flax.linen as nn
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.text_cnn import TextCnn
from nwsil.packing import Packing


class Generator(nn.Module, kw_only=True):
    """A conditional language model. Every objective and decoder works through these methods.

    A model stops at the input of its output layer, so that the likelihood can run that layer on
    live tokens only. `seeds` are 32-bit dropout seeds, or None for no dropout.

    `critic` is a second network, a discriminator or a classifier. Its parameters are stored with
    the generator's, and have an optimiser of their own. A model that has one must also accept
    soft-argmax's `[rows, vocabulary]` mixtures in `step`.

    A captioner that `attends` encodes a `Source` of regions or frames; any other, their mean.
    """

    attends: ClassVar[bool] = False

    vocabulary_size: int
    critic: TextCnn | None = None

    def encode(self, inputs: PyTree, seeds: Array | None) -> PyTree:
        """What the decoder needs of each input, with inputs on the leading axis."""
        raise NotImplementedError

    def start(self, encoded: PyTree, max_length: int) -> PyTree:
        """The decoder's state before the first token, one row for each row of `encoded`."""
        return encoded

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        """Reads one token in each row; returns the new state and `[rows, dim]` outputs."""
        raise NotImplementedError

    def force(self, encoded: PyTree, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        """The outputs that `step` would give, for all steps at once.

        `tokens`, `seeds` and the result are packed; `encoded` has the rows' original order.
        This version repeats `step`, on padding too.
        """
        padded = packing.unpack(tokens)
        repeat = nn.scan(
            lambda model, state, column: model.step(state, column),
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )
        return packing.pack(repeat(self, self.start(encoded, padded.shape[1]), padded)[1])

    def output_layer(self) -> tuple[Array, Array]:
        """The `[vocabulary, dim]` kernel and the `[vocabulary]` bias.

        A parameter named `output_bias` starts at the log-frequencies of the words.
        """
        raise NotImplementedError
