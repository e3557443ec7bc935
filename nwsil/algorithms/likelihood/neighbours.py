"""Sentences near a batch's targets, which sequence-level smoothing learns in their place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import Sequences, is_any
from nwsil.objectives.token_table import TokenTable
from nwsil.sampling.edit import sample_edit
from nwsil.sampling.hamming import hamming_log_partition, replacement_log_odds, sample_hamming
from nwsil.sampling.similar import sample_similar
from nwsil.schema import bounded


@dataclass(frozen=True)
class SequenceSettings:
    alpha: float = bounded(0.4, at_least=0, at_most=1)
    samples: int = bounded(2, at_least=1)
    tau_all: float = bounded(0.10, above=0)
    tau_batch: float = bounded(0.17, above=0)
    tau_refs: float = bounded(0.30, above=0)
    reward_tau: float = bounded(0.5, above=0)
    weights: Literal["reward", "ratio"] = "reward"
    max_insertions: int = bounded(8, at_least=0)


class Originals(NamedTuple):
    """What a batch's neighbours are drawn from, in the trainer or in a user's loop.

    Attributes:
      target: `[batch, length]`.
      references: `[batch, count, length]`.
      allowed: the tokens that the model may write: `[vocabulary]`, or `[batch, vocabulary]`.
      present: `[batch]`, false on rows of padding.
      keys: `[batch]`.
    """

    target: Sequences
    references: Sequences
    allowed: Array
    present: Array
    keys: Array


class Neighbourhood(NamedTuple):
    """Where the neighbours of a batch's targets come from.

    Attributes:
      target: `[batch, length]`.
      words: like its mask, but false on EOS, which is never replaced.
      support: the words that may be drawn: `[vocabulary]`, or `[batch, vocabulary]`.
      tau: the temperature for that support.
    """

    target: Sequences
    words: Array
    support: Array
    tau: float

    @property
    def support_axis(self) -> int | None:
        return 0 if self.support.ndim == 2 else None


class Neighbours(NamedTuple):
    """`[batch, samples]` sentences with EOS, their edit counts and their log-probabilities."""

    sentences: Sequences
    edits: Array
    log_prob: Array | None


def neighbourhood(
    kind: str,
    settings: SequenceSettings,
    originals: Originals,
    ends: Sequence[int],
    axis_name: str | None,
) -> Neighbourhood:
    """With the slides' reduced support: all words, the batch's, or those of the references."""
    size, target = originals.allowed.shape[-1], originals.target

    def used(sentences: Sequences) -> Array:
        tokens = jnp.where(sentences.mask, sentences.tokens, size)
        return jnp.zeros(size, bool).at[tokens].set(True, mode="drop")

    support = originals.allowed & ~is_any(jnp.arange(size), ends)
    if kind == "batch":
        counts = used(target).astype(jnp.int32)
        is_alone = axis_name is None or jax.lax.axis_size(axis_name) == 1
        support &= (counts if is_alone else jax.lax.psum(counts, axis_name)) > 0
    elif kind == "refs":
        support &= jax.vmap(used)(originals.references)
    words = target.mask & ~is_any(target.tokens, ends)
    return Neighbourhood(target, words, support, getattr(settings, f"tau_{kind}"))


def replacement_rates(around: Neighbourhood) -> Array:
    """`[batch, length]`: how likely Hamming sampling is to replace each token."""
    log_odds = jax.vmap(replacement_log_odds, (0, 0, around.support_axis, None))
    return jax.nn.sigmoid(log_odds(around.target.tokens, around.words, around.support, around.tau))


def draw(
    sampler: str,
    settings: SequenceSettings,
    around: Neighbourhood,
    similar: TokenTable | None,
    keys: Array,
) -> Neighbours:
    """`keys` are `[batch]`. `similar` is the sparse table of the sampler of that name."""

    def one(key: Array, target: Sequences, words: Array, support: Array) -> Neighbours:
        sentence, tau = (target.tokens, words, support), around.tau
        if sampler == "edit":
            room = settings.max_insertions
            tokens, mask, edits = sample_edit(key, *sentence, tau=tau, max_insertions=room)
            # A reference that was cut short has no EOS, and its neighbours get none.
            end = (jnp.arange(mask.size) == mask.sum()) & (target.mask & ~words).any()
            tokens = jnp.where(end, target.tokens[target.lengths - 1], tokens)
            return Neighbours(Sequences(tokens, mask | end), edits, None)
        if sampler == "similar":
            assert similar is not None and similar.words is not None
            near = (jnp.asarray(x)[target.tokens] for x in (similar.words, similar.mass))
            tokens, log_prob = sample_similar(key, *sentence, *near, tau=tau)
            edits = (tokens != target.tokens).sum()
        else:
            tokens = sample_hamming(key, *sentence, tau=tau)
            edits = (tokens != target.tokens).sum()
            log_prob = -edits / tau - hamming_log_partition(*sentence, tau=tau)
        return Neighbours(Sequences(tokens, target.mask), edits, log_prob)

    keys = jax.vmap(lambda key: jax.random.split(key, settings.samples))(keys)
    each = jax.vmap(jax.vmap(one, (0, None, None, None)), (0, 0, 0, around.support_axis))
    return each(keys, around.target, around.words, around.support)
