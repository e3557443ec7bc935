"""Sentences near a batch's references, with the weights that sequence smoothing gives them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import Sequences
from nwsil.objectives.token_table import TokenTable
from nwsil.sampling.edit import sample_edit
from nwsil.sampling.hamming import hamming_log_partition, replacement_log_odds, sample_hamming
from nwsil.sampling.similar import sample_similar
from nwsil.training import devices
from nwsil.training.smoothing_settings import Loss, SequenceSettings
from nwsil.training.task import Batch


class Neighbours(NamedTuple):
    """`[batch, samples]` sentences with end marks, their edit counts and log-probabilities."""

    sentences: Sequences
    edits: Array
    log_prob: Array | None


class Neighbourhood:
    """The sampler and the support that a loss names, for one batch."""

    def __init__(
        self, loss: Loss, settings: SequenceSettings, batch: Batch, vocabulary_size: int
    ) -> None:
        self._sampler, self._settings, self._target = loss.sampler, settings, batch.target
        self._tau = getattr(settings, f"tau_{loss.support}")
        self.words = batch.target.mask & (batch.target.tokens != marks.END)

        def used(sentences: Sequences) -> Array:
            tokens = jnp.where(sentences.mask, sentences.tokens, vocabulary_size)
            return jnp.zeros(vocabulary_size, bool).at[tokens].set(True, mode="drop")

        self._support = jnp.arange(vocabulary_size) >= marks.FIRST_WORD
        if loss.support == "batch":
            self._support &= devices.total(used(batch.target).astype(jnp.int32)) > 0
        elif loss.support == "refs":
            self._support &= jax.vmap(used)(batch.references)
        self._support_axis = 0 if loss.support == "refs" else None

    @property
    def supports(self) -> Array:
        """`[batch, vocabulary]`, or one row if the examples share it."""
        return jnp.atleast_2d(self._support)

    def replacement_rates(self) -> Array:
        log_odds = jax.vmap(replacement_log_odds, (0, 0, self._support_axis, None))
        return jax.nn.sigmoid(log_odds(self._target.tokens, self.words, self._support, self._tau))

    def draw(self, keys: Array, similar: TokenTable | None) -> Neighbours:
        def draw_all(key: Array, target: Sequences, words: Array, support: Array) -> Neighbours:
            one = partial(self._draw_one, target, words, support, similar)
            return jax.vmap(one)(jax.random.split(key, self._settings.samples))

        axes = (0, 0, 0, self._support_axis)
        return jax.vmap(draw_all, axes)(keys, self._target, self.words, self._support)

    def _draw_one(
        self,
        target: Sequences,
        words: Array,
        support: Array,
        similar: TokenTable | None,
        key: Array,
    ) -> Neighbours:
        sentence, tau = (target.tokens, words, support), self._tau
        if self._sampler == "edit":
            room = self._settings.max_insertions
            tokens, mask, edits = sample_edit(key, *sentence, tau=tau, max_insertions=room)
            # A reference that was cut short has no end mark, and its neighbours get none.
            end = (jnp.arange(mask.size) == mask.sum()) & (target.mask & ~words).any()
            return Neighbours(Sequences(jnp.where(end, marks.END, tokens), mask | end), edits, None)
        if self._sampler == "similar":
            assert similar is not None and similar.words is not None
            near = similar.words[target.tokens], similar.mass[target.tokens]
            tokens, log_prob = sample_similar(key, *sentence, *near, tau=tau)
            edits = (tokens != target.tokens).sum()
        else:
            tokens = sample_hamming(key, *sentence, tau=tau)
            edits = (tokens != target.tokens).sum()
            log_prob = -edits / tau - hamming_log_partition(*sentence, tau=tau)
        return Neighbours(Sequences(tokens, target.mask), edits, log_prob)
