"""Self-critical sequence training: rollout, reward, weights, loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences, take_rows
from nwsil.objectives.policy_gradient import advantages, merge_copies
from nwsil.sampling.policy import Decoded, Policy
from nwsil.sampling.rollout import sample
from nwsil.training.judge import Judge, RewardTables
from nwsil.training.network import Network
from nwsil.training.objective import Metrics, Objective, Report, ratio, tally
from nwsil.training.settings import ReinforceSettings, RunSettings
from nwsil.training.task import Batch, Task


class Constants(NamedTuple):
    tables: RewardTables
    dangling_words: Array


class Choice(NamedTuple):
    """The `[inputs, count]` sentences to learn from and their weights, with what led to them."""

    sentences: Sequences
    weights: Array
    metrics: Metrics
    lessons: PyTree = None


class Reinforce(Objective):
    """The policy gradient, per sample. Dropout is off: it would sample one policy, train another.

    An input's rollouts are its samples, followed by its greedy decode if anything needs that.
    """

    by_input = True

    def __init__(self, task: Task, run: RunSettings, phase: ReinforceSettings) -> None:
        self.phase, self.max_length = phase, run.max_length
        self.vocabulary_size, self.solver = len(task.vocabulary), run.transport.word_solver()
        tables = RewardTables(
            task.ngram_table() if phase.reward.cider else None,
            task.lexicon() if self.uses_transport else None,
        )
        self.constants = Constants(tables, jnp.asarray(task.dangling_words()))

    @property
    def uses_transport(self) -> bool:
        return bool(self.phase.reward.wasserstein or self.phase.reward.nested_wasserstein)

    @property
    def uses_greedy(self) -> bool:
        return self.phase.baseline == "greedy"

    def loss(
        self, network: Network, constants: Constants, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        phase = self.phase
        policy = Policy.over_words(
            self.vocabulary_size, temperature=phase.temperature, allow_unknown=phase.allow_unknown
        )
        encoded = network.encode(batch.inputs)
        frozen, context = jax.lax.stop_gradient((network.parameters, encoded))
        rollouts = self._roll_out(Network(network.model, frozen), context, policy, keys)
        choice = self.choose(constants.tables, memory, batch, rollouts.sequences)
        weights = jax.vmap(merge_copies)(choice.sentences, choice.weights)
        loss = network.weighted_nll(encoded, choice.sentences, weights, policy)

        samples = take_rows(rollouts, (slice(None), slice(phase.samples)))
        metrics = choice.metrics | _describe(samples, constants.dangling_words)
        return loss, Report(samples.log_prob.size, metrics, choice.lessons)

    def choose(
        self, tables: RewardTables, memory: PyTree, batch: Batch, rollouts: Sequences
    ) -> Choice:
        judge = Judge(tables, self.solver, rollouts, batch.references)
        weights, metrics = self.advantages(judge.mix(self.phase.reward))
        samples = take_rows(rollouts, (slice(None), slice(self.phase.samples)))
        return Choice(samples, weights, metrics | judge.metrics)

    def advantages(self, rollout_rewards: Array) -> tuple[Array, Metrics]:
        rewards, baseline = rollout_rewards[:, : self.phase.samples], self.phase.baseline
        weights = jax.vmap(
            lambda own, last: advantages(own, baseline=baseline, greedy_reward=last)
        )(rewards, rollout_rewards[:, -1])
        return weights, {
            "reward": tally(rewards),
            "baseline": tally(rewards - weights),
            "advantage": tally(weights),
            "advantage_size": tally(jnp.abs(weights)),
        }

    def _roll_out(self, network: Network, encoded: PyTree, policy: Policy, keys: Array) -> Decoded:
        copies = jnp.arange(self.phase.samples + self.uses_greedy)
        row_keys = jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)), (0, None))(keys, copies)
        decoded = sample(
            row_keys.ravel(),
            network.step,
            network.start(encoded, self.max_length, copies.size),
            policy,
            max_length=self.max_length,
            greedy=jnp.tile(copies == self.phase.samples, len(keys)),
        )
        return jax.tree.map(lambda leaf: leaf.reshape(*row_keys.shape, *leaf.shape[1:]), decoded)


def _describe(samples: Decoded, dangling_words: Array) -> Metrics:
    words = (samples.mask & (samples.tokens != marks.END)).sum(-1)
    last_word = jnp.take_along_axis(samples.tokens, jnp.maximum(words - 1, 0)[..., None], -1)[
        ..., 0
    ]
    unfinished = words == samples.mask.shape[-1]
    return {
        # The mean surprisal of the samples: an estimate of the entropy that costs nothing.
        "entropy": ratio(-samples.log_prob.sum(), samples.mask.sum()),
        "length": tally(words),
        "cut_off": tally(dangling_words[last_word] | (words == 0) | unfinished),
    }
