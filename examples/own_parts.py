"""A config with a model, a reward and data of its own. docs/library.md explains each.

nwsil train --config=examples/own_parts.py
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

import nwsil
from nwsil.config import default_config

COLOURS = ("red", "green", "blue", "white")
THINGS = ("kite", "boat", "door", "chair", "lamp")


def toys(split: str) -> Iterator[dict]:
    """The data: noisy one-hot features of a colour and a thing."""
    rng = np.random.default_rng(["train", "val", "test"].index(split))
    pairs = list(itertools.product(COLOURS, THINGS)) * (10 if split == "train" else 1)
    for number, (colour, thing) in enumerate(pairs):
        features = np.isin(COLOURS + THINGS, [colour, thing]) + rng.normal(0, 0.1, 9)
        captions = [f"A {thing}.", f"a {thing}", f"A {thing} that is {colour}."]
        yield {"id": f"{split}-{number}", "captions": captions, "features": features}


class Gru(nwsil.Generator):
    """The model: a GRU that starts from the image."""

    hidden_size: int

    def setup(self) -> None:
        self.image = nn.Dense(self.hidden_size)
        self.words = nn.Embed(self.vocabulary_size, self.hidden_size)
        self.cell = nn.GRUCell(self.hidden_size)
        self.output_bias = self.param("output_bias", nn.initializers.zeros, self.vocabulary_size)

    def encode(self, inputs: Array, seeds: Array | None) -> Array:
        return jnp.tanh(self.image(inputs))

    def step(self, state: Array, tokens: Array) -> tuple[Array, Array]:
        return self.cell(state, self.words(tokens))

    def output_layer(self) -> tuple[Array, Array]:
        return self.words.embedding, self.output_bias


def names_a_colour(words: Sequence[str]) -> Callable[..., Array]:
    """The reward: 1 for a caption with a colour that one of its references has."""
    is_colour = jnp.array([word in COLOURS for word in words])

    def reward(tokens: Array, references: Array, mask: Array, references_mask: Array) -> Array:
        shared = ((tokens[:, None, None] == references) & references_mask).any((1, 2))
        return (is_colour[tokens] & shared & mask).any()

    return reward


def get_config() -> ConfigDict:
    config = default_config("captioning", mle="mle", rl="scst")
    config.max_length = 8
    config.data.loader = f"{__file__}:toys"
    config.model.update(kind=f"{__file__}:Gru", hidden_size=32)
    config.mle.update(
        steps=300, batch_size=32, learning_rate=0.02, final_rate_share=0.1, select_by="last"
    )
    config.rl.update(steps=100, learning_rate=0.003, baseline="leave_one_out", select_by="last")
    config.rl.reward.update(cider=0.1, own=1.0, function=f"{__file__}:names_a_colour")
    return config
