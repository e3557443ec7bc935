"""Loss smoothing: token-level, sequence-level and both (Elbayad et al., 2018)."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, join, take_rows
from nwsil.errors import InputError
from nwsil.objectives.likelihood import Targets, weighted_nll
from nwsil.objectives.sequence_smoothing import expected_targets, importance_weights
from nwsil.objectives.token_smoothing import smooth_by_table, smooth_uniformly
from nwsil.objectives.token_table import NEAR_WORDS, TokenTable, token_table
from nwsil.packing import Packing
from nwsil.sampling.policy import Policy
from nwsil.training.judge import Judge, RewardTables
from nwsil.training.neighbours import Neighbourhood
from nwsil.training.network import Network
from nwsil.training.objective import Metrics, Objective, Report, ratio, tally
from nwsil.training.settings import RunSettings
from nwsil.training.smoothing_settings import Loss, SmoothingSettings
from nwsil.training.task import Batch, ReferenceTask

_LARGEST_DENSE_VOCABULARY = 25_000  # Its table takes 2.5 GB, on the host and on each device.


class Constants(NamedTuple):
    smoothing: TokenTable | None
    similar: TokenTable | None
    rewards: RewardTables


class Smoothing(Objective):
    """The smoothed loss, per token of the references.

    Sequence smoothing chooses the words to predict, and token smoothing then spreads each of them.
    """

    def __init__(self, task: ReferenceTask, run: RunSettings, phase: SmoothingSettings) -> None:
        self.phase, self.parts = phase, Loss.named(phase.loss)
        self.vocabulary_size, self.solver = len(task.vocabulary), run.transport.word_solver()
        token, size = phase.token, self.vocabulary_size
        if self.parts.token == "tok" and not token.top_k and size > _LARGEST_DENSE_VOCABULARY:
            raise InputError(
                f"Dense token smoothing over {size:,} words needs {4 * size**2 / 1e9:.1f} GB. "
                f"Set token.top_k of the {phase.loss} phase to {NEAR_WORDS}, for the sparse form."
            )

        @cache  # The target and the proposal often want the same table.
        def table(top_k: int) -> TokenTable:
            vectors, counts = jnp.asarray(task.word_vectors()), jnp.asarray(task.word_counts())
            return token_table(
                vectors, tau=token.tau, counts=counts, rare_weight=token.rare_weight, top_k=top_k
            )

        self.constants = Constants(
            table(token.top_k) if self.parts.token == "tok" else None,
            table(token.top_k or NEAR_WORDS) if self.parts.sampler == "similar" else None,
            RewardTables(task.ngram_table() if self.parts.reward == "cider" else None, None),
        )

    def loss(
        self, network: Network, constants: Constants, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        policy = Policy.over_words(self.vocabulary_size, allow_unknown=True)
        forced, targets, metrics = self._sequence_targets(constants, batch, keys)
        entropy, token = jnp.float32(0), self.phase.token
        if (table := constants.smoothing) is not None:
            targets, entropy = smooth_by_table(targets, table, token.alpha)
            tokens, smoothed = batch.target.tokens, table.entropy[batch.target.tokens] > 0
            metrics["own_share"] = tally(table.own_share[tokens], smoothed)
            metrics["near_share"] = tally(table.near_share[tokens], smoothed)
        elif self.parts.token == "uniform":
            targets = smooth_uniformly(targets, policy.allowed, token.uniform_alpha)

        seeds = jax.vmap(jax.random.bits)(keys)
        hidden, packing = network.force(network.encode(batch.inputs, seeds), forced, seeds)
        loss = weighted_nll(hidden, network.output_layer(), targets, packing.size, policy)
        return loss - entropy, Report(batch.target.mask.sum(), metrics)

    def _sequence_targets(
        self, constants: Constants, batch: Batch, keys: Array
    ) -> tuple[Sequences, Targets, Metrics]:
        """The `[batch, count]` sentences to feed the decoder, and the targets of its outputs."""
        reference, alpha = take_rows(batch.target, (slice(None), None)), self.phase.sequence.alpha
        packing = Packing.of(batch.target.mask)
        tokens = packing.pack(batch.target.tokens)
        if not self.parts.sampler:
            return reference, Targets.one_hot(tokens, packing.mask), {}

        around = Neighbourhood(self.parts, self.phase.sequence, batch, self.vocabulary_size)
        if self.parts.form == "closed":
            rates, rows = around.replacement_rates(), packing.row % len(around.supports)
            packed = alpha * packing.pack(rates)
            targets = expected_targets(tokens, packing.mask, packed, around.supports, rows)
            return reference, targets, {"replaced": tally(rates, around.words)}

        samples, weights, metrics = self._draw(around, constants, batch, keys)
        spare = samples.mask.shape[-1] - reference.mask.shape[-1]
        longer = jax.tree.map(lambda leaf: jnp.pad(leaf, ((0, 0), (0, 0), (0, spare))), reference)
        sentences = join(longer, samples)
        weights = jnp.pad(alpha * weights, ((0, 0), (1, 0)), constant_values=1 - alpha)
        weights = weights[..., None] * sentences.mask
        if self.parts.form == "lazy":
            places = packing.row, slice(None), packing.time
            targets = Targets(sentences.tokens[places], weights[places] * packing.mask[:, None])
            return reference, targets, metrics

        sentences = sentences._replace(mask=sentences.mask & (weights != 0))
        tokens, mask, weights = (jax.lax.collapse(x, 0, 2) for x in (*sentences, weights))
        packing = Packing.of(mask)
        targets = Targets.one_hot(packing.pack(tokens), packing.pack(weights) * packing.mask)
        return sentences, targets, metrics

    def _draw(
        self, around: Neighbourhood, constants: Constants, batch: Batch, keys: Array
    ) -> tuple[Sequences, Array, Metrics]:
        settings = self.phase.sequence
        # The examples' own keys seed dropout.
        drawn = around.draw(jax.vmap(jax.random.fold_in, (0, None))(keys, 1), constants.similar)
        metrics = {"replaced": ratio(drawn.edits.sum(), settings.samples * around.words.sum())}
        if not self.parts.reward:
            return drawn.sentences, jnp.full(drawn.edits.shape, 1 / settings.samples), metrics
        judge = Judge(constants.rewards, self.solver, drawn.sentences, batch.references)
        rewards = getattr(judge, self.parts.reward)
        weights = jax.vmap(
            lambda own, log_q: importance_weights(own, tau=settings.reward_tau, log_proposal=log_q)
        )(rewards, drawn.log_prob if settings.weights == "ratio" else None)
        metrics |= {"reward": tally(rewards), "effective_samples": tally(1 / (weights**2).sum(1))}
        return drawn.sentences, weights, metrics
