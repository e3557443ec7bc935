"""Self-critical sequence training: rollout, reward, weights, loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences, first_columns
from nwsil.objectives.policy_gradient import merge_copies
from nwsil.sampling.policy import Decoded, Policy
from nwsil.training.imitator import Choice
from nwsil.training.judge import Judge, RewardTables, load_reward
from nwsil.training.network import Network
from nwsil.training.objective import Objective, Report, ratio
from nwsil.training.rollouts import describe, roll_out, sample_advantages
from nwsil.training.settings import ReinforceSettings, RunSettings
from nwsil.training.task import Batch, ReferenceTask


class Constants(NamedTuple):
    tables: RewardTables
    dangling_words: Array


class Reinforce(Objective):
    """The policy gradient, per sample. Dropout is off: it would sample one policy, train another.

    An input's rollouts are its samples, followed by its greedy decode if anything needs that.
    """

    by_input = True

    def __init__(self, task: ReferenceTask, run: RunSettings, phase: ReinforceSettings) -> None:
        self.task, self.phase, self.max_length = task, phase, run.max_length
        name, words = phase.reward.function, task.vocabulary.words
        self._own_reward = load_reward(name, words, run.max_length) if name else None
        self._solver = run.transport.word_solver()
        tables = RewardTables(
            task.ngram_table() if phase.reward.cider else None,
            task.lexicon(run.transport.by_idf) if self.uses_transport else None,
        )
        self.constants = Constants(tables, jnp.asarray(task.dangling_words()))

    @property
    def uses_transport(self) -> bool:
        return bool(self.phase.reward.wasserstein or self.phase.reward.nested_wasserstein)

    @property
    def uses_greedy(self) -> bool:
        return self.phase.baseline == "greedy"

    @property
    def policy(self) -> Policy:
        phase = self.phase
        return self.task.policy(temperature=phase.temperature, allow_unknown=phase.allow_unknown)

    def loss(
        self, network: Network, constants: Constants, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        encoded = network.encode(batch.inputs)
        rollouts = self.roll_out(network, encoded, keys, self.prefix(memory, batch))
        choice = self.choose(constants.tables, memory, batch, rollouts)
        samples = first_columns(rollouts, self.phase.samples)
        return learn_from(choice, network, encoded, self.policy, samples, constants.dangling_words)

    def prefix(self, memory: PyTree, batch: Batch) -> Sequences | None:
        """What each input's rollouts must begin with."""
        return None

    def roll_out(
        self,
        network: Network,
        encoded: PyTree,
        keys: Array,
        prefix: Sequences | None,
    ) -> Decoded:
        return roll_out(
            network,
            encoded,
            self.policy,
            keys,
            samples=self.phase.samples,
            max_length=self.max_length,
            with_greedy=self.uses_greedy,
            prefix=prefix,
        )

    def in_own_ids(self, references: Sequences) -> Sequences:
        """As the model would read them: cut or padded to its length, and with the unknown word."""
        spare = max(self.max_length - references.mask.shape[-1], 0)
        tokens, mask = (
            jnp.pad(leaf, ((0, 0), (0, 0), (0, spare)))[..., : self.max_length]
            for leaf in references
        )
        return Sequences(jnp.where(tokens < len(self.task.vocabulary), tokens, marks.UNKNOWN), mask)

    def judge(self, tables: RewardTables, sentences: Sequences, references: Sequences) -> Judge:
        return Judge(tables, self._solver, sentences, references, self._own_reward)

    def choose(
        self, tables: RewardTables, memory: PyTree, batch: Batch, rollouts: Decoded
    ) -> Choice:
        phase, judge = self.phase, self.judge(tables, rollouts.sequences, batch.references)
        weights, metrics = sample_advantages(judge.mix(phase.reward), phase.samples, phase.baseline)
        samples = first_columns(judge.sentences, phase.samples)
        return Choice(samples, weights, metrics | judge.metrics)


def learn_from(
    choice: Choice,
    network: Network,
    encoded: PyTree,
    policy: Policy,
    samples: Decoded,
    dangling_words: Array | None = None,
) -> tuple[Array, Report]:
    """The weighted likelihood of the chosen sentences, to be divided by the number of samples."""
    weights = jax.vmap(merge_copies)(choice.sentences, choice.weights)
    loss = network.weighted_nll(encoded, choice.sentences, weights, policy)
    learnt = choice.sentences.lengths * (jnp.atleast_3d(weights) != 0).any(-1)
    metrics = choice.metrics | describe(samples, dangling_words)
    metrics["learnt_tokens"] = ratio(learnt.sum(), samples.mask.sum())
    return loss, Report(samples.log_prob.size, metrics, choice.lessons)
