"""A model with its parameters, as the pure core wants it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences
from nwsil.models.generator import Generator
from nwsil.models.layers import fold_seeds
from nwsil.objectives.likelihood import OutputLayer, weighted_nll
from nwsil.objectives.targets import Targets
from nwsil.packing import Packing
from nwsil.sampling.policy import Policy


def initial_parameters(model: Generator, key: Array, inputs: PyTree) -> PyTree:
    def use_every_layer(model: Generator) -> None:
        state = model.start(model.encode(inputs, None), 1)
        model.step(state, jnp.full(len(jax.tree.leaves(inputs)[0]), marks.START))
        model.output_layer()

    return model.init(key, method=use_every_layer)["params"]


class Network(NamedTuple):
    model: Generator
    parameters: PyTree

    def encode(self, inputs: PyTree, seeds: Array | None = None) -> PyTree:
        return self._call("encode", inputs, seeds)

    def start(self, encoded: PyTree, max_length: int, copies: int = 1) -> PyTree:
        """A decoder state with `copies` consecutive rows for each input."""
        return self._call("start", _repeat(encoded, copies), max_length)

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        state, hidden = self._call("step", state, tokens)
        return state, self.output_layer()(hidden)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(*self._call("output_layer"))

    def force(
        self, encoded: PyTree, sequences: Sequences, seeds: Array | None = None
    ) -> tuple[Array, Packing]:
        """Teacher forcing on `[inputs, count, length]` sequences, as packed outputs."""
        _, count, length = sequences.tokens.shape
        packing = Packing.of(sequences.mask.reshape(-1, length))
        tokens = sequences.tokens.reshape(-1, length)
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=marks.START)
        if seeds is not None:
            source, copy = jnp.divmod(packing.row, count)
            seeds = fold_seeds(fold_seeds(seeds[source], copy), packing.time)
        hidden = self._call(
            "force", _repeat(encoded, count), packing.pack(previous), packing, seeds
        )
        return hidden, packing

    def weighted_nll(
        self,
        encoded: PyTree,
        sequences: Sequences,
        weights: Array,
        policy: Policy,
        seeds: Array | None = None,
    ) -> Array:
        """`-sum weight * log p(sequence)` for `[inputs, count]` weights. Zero weights are free."""
        live = sequences._replace(mask=sequences.mask & (weights != 0)[..., None])
        hidden, packing = self.force(encoded, live, seeds)
        tokens = packing.pack(sequences.tokens.reshape(weights.size, -1))
        targets = Targets.one_hot(tokens, weights.ravel()[packing.row])
        return weighted_nll(hidden, self.output_layer(), targets, packing.size, policy)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self.model.apply({"params": self.parameters}, *arguments, method=method)


def _repeat(tree: PyTree, copies: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.repeat(leaf, copies, axis=0), tree)
