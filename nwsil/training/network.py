"""A model with its parameters, as the pure core wants it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences, fold_seeds, repeat_rows
from nwsil.models.generator import Generator
from nwsil.objectives.likelihood import OutputLayer, Targets, weighted_nll
from nwsil.packing import Packing
from nwsil.sampling.policy import Policy
from nwsil.sampling.soft_argmax import SoftDecoded, soft_argmax_decode


def initial_parameters(model: Generator, key: Array, inputs: PyTree) -> PyTree:
    def use_every_layer(model: Generator) -> None:
        state = model.start(model.encode(inputs, None), 1)
        model.step(state, jnp.full(len(jax.tree.leaves(inputs)[0]), marks.START))
        model.output_layer()
        if model.critic:
            model.critic(jnp.full((1, 1), marks.END), jnp.ones((1, 1), bool))

    return model.init(key, method=use_every_layer)["params"]


def split_critic(parameters: PyTree) -> tuple[PyTree, PyTree]:
    """The generator's parameters and the second network's, which `|` joins again."""
    generator = {name: value for name, value in parameters.items() if name != "critic"}
    return generator, {name: parameters[name] for name in parameters.keys() - generator.keys()}


class Network(NamedTuple):
    model: Generator
    parameters: PyTree

    def frozen(self) -> "Network":
        return self._replace(parameters=jax.lax.stop_gradient(self.parameters))

    def encode(self, inputs: PyTree, seeds: Array | None = None) -> PyTree:
        return self.call("encode", inputs, seeds)

    def start(self, encoded: PyTree, max_length: int, copies: int = 1) -> PyTree:
        """A decoder state with `copies` consecutive rows for each input."""
        return self.call("start", repeat_rows(encoded, copies), max_length)

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        state, hidden = self.call("step", state, tokens)
        return state, self.output_layer()(hidden)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(*self.call("output_layer"))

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
        hidden = self.call(
            "force", repeat_rows(encoded, count), packing.pack(previous), packing, seeds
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
        """`-sum weight * log p(token)`. A sentence whose weights are all 0 is free.

        `weights` are `[inputs, count]`, or `[inputs, count, length]` to weigh each token.
        """
        weights = jnp.broadcast_to(jnp.atleast_3d(weights), sequences.mask.shape)
        live = sequences._replace(mask=sequences.mask & (weights != 0).any(-1, keepdims=True))
        hidden, packing = self.force(encoded, live, seeds)
        flat = (leaf.reshape(-1, leaf.shape[-1]) for leaf in (sequences.tokens, weights))
        targets = Targets.one_hot(*map(packing.pack, flat))
        return weighted_nll(hidden, self.output_layer(), targets, packing.size, policy)

    def soft_decode(
        self,
        encoded: PyTree,
        policy: Policy,
        keys: Array | None,
        *,
        max_length: int,
        **options: Any,
    ) -> SoftDecoded:
        """`[inputs, count]` soft-argmax decodes: one for each of `keys`, or one without noise."""
        count, key = (1, None) if keys is None else (keys.shape[1], keys.ravel())
        state = self.start(encoded, max_length, count)
        decoded = soft_argmax_decode(
            self.step, state, policy, max_length=max_length, key=key, **options
        )
        return jax.tree.map(lambda leaf: leaf.reshape(-1, count, *leaf.shape[1:]), decoded)

    def criticise(self, sentences: Sequences | SoftDecoded, seeds: Array | None = None) -> Array:
        """The second network's logit for each of `[..., length]` sentences."""
        shape = sentences.mask.shape[:-1]
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :]), (*sentences, seeds))
        return self.call(lambda model: model.critic(*flat)).reshape(shape)

    def call(self, method: str | Callable, *arguments: Any) -> Any:
        return self.model.apply({"params": self.parameters}, *arguments, method=method)
