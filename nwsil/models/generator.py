"""What the trainer asks of a model, and the one place that asks it."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, fold_seeds, is_any, repeat_rows, take_rows, true_first
from nwsil.device_axis import gathered
from nwsil.models.text_cnn import TextCnn
from nwsil.objectives.likelihood import (
    OutputLayer,
    Targets,
    merge_prefixes,
    token_log_probs,
    weighted_nll,
)
from nwsil.packing import Packing, is_dense
from nwsil.sampling.policy import Policy, Step, allowed_tokens
from nwsil.sampling.soft_argmax import SoftDecoded, soft_argmax_decode
from nwsil.special_tokens import SpecialTokens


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
        """Teacher forcing: the outputs that `step` would give, for all steps at once.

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


def initial_parameters(model: Generator, key: Array, inputs: PyTree) -> PyTree:
    def use_every_layer(model: Generator) -> None:
        state = model.start(model.encode(inputs, None), 1)
        model.step(state, jnp.zeros(len(jax.tree.leaves(inputs)[0]), jnp.int32))
        model.output_layer()
        if model.critic:
            model.critic(jnp.zeros((1, 1), jnp.int32), jnp.ones((1, 1), bool))

    return model.init(key, method=use_every_layer)["params"]


def split_discriminator(parameters: PyTree) -> tuple[PyTree, PyTree]:
    """The generator's parameters and the discriminator's or classifier's. `|` joins them again."""
    generator = {name: value for name, value in parameters.items() if name != "critic"}
    return generator, {name: parameters[name] for name in parameters.keys() - generator.keys()}


class Network(NamedTuple):
    """A model with its parameters and its tokenizer's special tokens.

    Algorithms reach a model through this alone. Sentences are `[inputs, count, length]`: `count`
    of them for each row of `encoded`. `seeds` are `[inputs]` dropout seeds, or None for no dropout.
    `base` has any frozen weights that the parameters adapt.
    """

    model: Generator
    parameters: PyTree
    special: SpecialTokens = SpecialTokens()
    base: PyTree = None

    def frozen(self) -> "Network":
        return self._replace(parameters=jax.lax.stop_gradient(self.parameters))

    def gathered(self) -> "Network":
        """With whole parameters in place of any shards, ready to run on one device."""
        return self._replace(parameters=gathered(self.parameters))

    def policy(self, *, temperature: float = 1.0, allow_unknown: bool = False) -> Policy:
        allowed = allowed_tokens(self.model.vocabulary_size, self.special, allow_unknown)
        return Policy(allowed, temperature)

    @property
    def bounds(self) -> dict[str, Any]:
        """The `start` and `end` that every decoder takes."""
        return {"start": self.special.start, "end": self.special.eos}

    def count_words(self, sentences: Sequences) -> Array:
        """The lengths without EOS."""
        return (sentences.mask & ~is_any(sentences.tokens, self.special.eos)).sum(-1)

    def as_written(self, references: Sequences, length: int) -> Sequences:
        """As the model would write them: cut or padded to `length`, and with UNK."""
        spare = max(length - references.mask.shape[-1], 0)
        tokens, mask = (jnp.pad(x, ((0, 0), (0, 0), (0, spare)))[..., :length] for x in references)
        if self.special.unk is not None:
            tokens = jnp.where(tokens < self.model.vocabulary_size, tokens, self.special.unk)
        return Sequences(tokens, mask)

    def encode(self, inputs: PyTree, seeds: Array | None = None) -> PyTree:
        return self.call("encode", inputs, seeds)

    def start(self, encoded: PyTree, max_length: int, copies: int = 1) -> PyTree:
        """A decoder state with `copies` consecutive rows for each input."""
        return self.call("start", repeat_rows(encoded, copies), max_length)

    def decoder(
        self, encoded: PyTree, max_length: int, copies: int = 1, *, beams: int = 1
    ) -> tuple[Step, PyTree]:
        """What the samplers and beam search take: a step function, and its first state.

        With `beams`, the state may suit only a search of that width.
        """
        return self.step, self.start(encoded, max_length, copies)

    def for_sentences(self, encoded: PyTree, count: int) -> PyTree:
        """`encoded` as the model's `force` takes it, for `count` sentences of each input."""
        return repeat_rows(encoded, count)

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        """Reads `[rows]` tokens. Returns the next state and `[rows, vocabulary]` logits."""
        state, hidden = self.call("step", state, tokens)
        return state, self.output_layer()(hidden)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(*self.call("output_layer"))

    def teacher_force(
        self, encoded: PyTree, sentences: Sequences, seeds: Array | None = None
    ) -> tuple[Array, Packing]:
        """The packed `[inputs * count * length, dim]` input of the output layer, and its layout."""
        _, count, length = sentences.tokens.shape
        packing = Packing.of(sentences.mask.reshape(-1, length))
        tokens = sentences.tokens.reshape(-1, length)
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=self.special.start)
        if seeds is not None:
            source, copy = jnp.divmod(packing.row, count)
            seeds = fold_seeds(fold_seeds(seeds[source], copy), packing.time)
        hidden = self.call(
            "force", self.for_sentences(encoded, count), packing.pack(previous), packing, seeds
        )
        return hidden, packing

    def weighted_nll(
        self,
        encoded: PyTree,
        sentences: Sequences,
        weights: Array,
        policy: Policy,
        seeds: Array | None = None,
    ) -> Array:
        """`-sum weight * log p(token)`. A sentence whose weights are all 0 costs no time.

        `weights` are `[inputs, count]`, or `[inputs, count, length]` to weigh each token.
        """
        weights = jnp.broadcast_to(jnp.atleast_3d(weights), sentences.mask.shape)
        live = sentences._replace(mask=sentences.mask & (weights != 0).any(-1, keepdims=True))
        hidden, packing = self.teacher_force(encoded, live, seeds)
        if seeds is None and not is_dense():
            hidden, targets, count = _with_merged_prefixes(hidden, live, weights, packing)
        else:
            flat = (jax.lax.collapse(x, 0, 2) for x in (live.tokens, weights * live.mask))
            targets, count = Targets.one_hot(*map(packing.pack, flat)), packing.size
        return weighted_nll(hidden, self.output_layer(), targets, count, policy)

    def token_log_probs(self, encoded: PyTree, sentences: Sequences, policy: Policy) -> Array:
        """`[inputs, count, length]` log-probabilities, 0 on padding. They can be differentiated."""
        hidden, packing = self.teacher_force(encoded, sentences)
        tokens = packing.pack(jax.lax.collapse(sentences.tokens, 0, 2))
        log_probs = token_log_probs(hidden, self.output_layer(), tokens, packing.size, policy)
        return packing.unpack(log_probs).reshape(sentences.mask.shape)

    def soft_decode(
        self, encoded: PyTree, policy: Policy, keys: Array | None, *, max_length: int, beta: float
    ) -> SoftDecoded:
        """`[inputs, count]` soft-argmax decodes: one for each of `keys`, or one without noise."""
        count, key = (1, None) if keys is None else (keys.shape[1], keys.ravel())
        state = self.start(encoded, max_length, count)
        decoded = soft_argmax_decode(
            self.step, state, policy, max_length=max_length, beta=beta, key=key, **self.bounds
        )
        return jax.tree.map(lambda leaf: leaf.reshape(-1, count, *leaf.shape[1:]), decoded)

    def discriminate(self, sentences: Sequences | SoftDecoded, seeds: Array | None = None) -> Array:
        """The discriminator's or classifier's logit for each of `[..., length]` sentences."""
        shape = sentences.mask.shape[:-1]
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :]), (*sentences, seeds))
        return self.call(lambda model: model.critic(*flat)).reshape(shape)

    def call(self, method: str | Callable, *arguments: Any) -> Any:
        variables = {"params": self.parameters} | ({"base": self.base} if self.base else {})
        return self.model.apply(variables, *arguments, method=method)


def _with_merged_prefixes(
    hidden: Array, sentences: Sequences, weights: Array, packing: Packing
) -> tuple[Array, Targets, Array]:
    """The packed places that have targets after `merge_prefixes`, at the front; and their count."""
    merged = packing.pack(jax.lax.collapse(jax.vmap(merge_prefixes)(sentences, weights), 0, 2))
    tokens = jnp.asarray(sentences.tokens)[packing.row // weights.shape[1], :, packing.time]
    needed = packing.mask & (merged != 0).any(1)
    hidden, targets = take_rows((hidden, Targets(tokens, merged)), true_first(needed))
    return hidden, targets, needed.sum()
