"""RL for style transfer, with or without self-imitation from a pool of successful transfers."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, first_columns, join
from nwsil.models.style_gru import Restyling
from nwsil.sampling.prefixes import followed_log_probs
from nwsil.training import devices
from nwsil.training.autoencoder import StyleTask, style_margins
from nwsil.training.critic_settings import TransferSettings
from nwsil.training.imitator import Choice, Imitator
from nwsil.training.judge import Judge, RewardTables
from nwsil.training.network import Network, split_critic
from nwsil.training.objective import Objective, Report, tally
from nwsil.training.pool_imitation import PoolMemory
from nwsil.training.reinforce import learn_from
from nwsil.training.rollouts import copy_keys, roll_out, sample_advantages
from nwsil.training.settings import BLEU_ALONE, RunSettings
from nwsil.training.stored import pool_contents
from nwsil.training.task import Batch, Stream


class Memory(NamedTuple):
    """`anchor` is the generator as the phase found it. What a method does not use is None."""

    anchor: PyTree
    imitation: PoolMemory | None


class Transfer(Objective):
    """The policy gradient of `p(right style) * BLEU(output, source)`, per sample.

    That reward alone is highest for a copy that starts with "worst worst". So a sentence also pays
    for the surprise of the policy that the phase started from.

    To imitate, an input gives way to the source of a stored transfer, so that the stored output is
    compared with samples for the same sentence. The classifier is fixed, so no score goes stale.
    """

    by_input = True

    def __init__(self, task: StyleTask, run: RunSettings, phase: TransferSettings) -> None:
        self.task, self.phase, self.max_length = task, phase, run.max_length
        self.solver, imitates = run.transport.word_solver(), "sil" in phase.objective
        self.imitator = (
            Imitator(phase.objective, phase.imitation, BLEU_ALONE, 1) if imitates else None
        )
        nested = self.imitator and self.imitator.nested
        self.constants = RewardTables(None, task.lexicon(run.transport.by_idf) if nested else None)

    def initial_memory(self, inputs: int, parameters: PyTree) -> Memory:
        anchor = split_critic(parameters)[0] if self.phase.anchor_weight else None
        if not self.imitator:
            return Memory(anchor, None)
        size, schedule = self.phase.imitation.pool_size, self.imitator.schedule(self.phase.steps)
        return Memory(
            anchor, PoolMemory.empty(size, self.max_length, self.max_length + 1, schedule)
        )

    def loss(
        self,
        network: Network,
        constants: RewardTables,
        memory: Memory,
        batch: Batch,
        keys: Array,
    ) -> tuple[Array, Report]:
        phase, (sample_keys, pool_keys) = self.phase, copy_keys(keys, 2).T
        inputs, stored = self._recall(memory.imitation, batch.inputs, pool_keys)
        policy = self.task.policy(temperature=phase.temperature, allow_unknown=phase.allow_unknown)
        encoded = network.encode(inputs)
        rollouts = roll_out(
            network,
            encoded,
            policy,
            sample_keys,
            samples=phase.samples,
            max_length=self.max_length,
            with_greedy=phase.baseline == "greedy",
        )
        choice = self.choose(
            network.frozen(), constants, memory, inputs, stored, rollouts.sequences
        )
        return learn_from(choice, network, encoded, policy, first_columns(rollouts, phase.samples))

    def choose(
        self,
        network: Network,
        tables: RewardTables,
        memory: Memory,
        inputs: Restyling,
        stored: Sequences,
        rollouts: Sequences,
    ) -> Choice:
        count, sources = self.phase.samples, Sequences(inputs.tokens[:, None], inputs.mask[:, None])
        judge = Judge(tables, self.solver, join(stored, rollouts), sources)
        margins = style_margins(network, judge.sentences, inputs.style)
        right_style = jax.nn.sigmoid(margins / self.phase.style_temperature)
        rewards, own = right_style * judge.bleu, (slice(None), slice(1, 1 + count))
        surprise = jnp.zeros_like(rewards)
        if memory.anchor:
            surprise = self._surprise(
                network._replace(parameters=memory.anchor), inputs, judge.sentences
            )
        penalty = self.phase.anchor_weight * surprise
        advantages, metrics = sample_advantages(
            (rewards - penalty)[:, 1:], count, self.phase.baseline
        )
        transferred, samples = right_style[own] > 0.5, first_columns(rollouts, count)
        metrics |= {"transferred": tally(transferred), "source_bleu": tally(judge.bleu[own])}
        metrics |= {"anchor_surprise": tally(surprise[own])} if memory.anchor else {}
        if not (self.imitator and memory.imitation):
            return Choice(samples, advantages, metrics)

        scores = rewards
        if self.imitator.nested and self.imitator.direct:
            # Alone, the nested reward against the source would favour a copy over any transfer.
            scores = right_style * judge.nested_wasserstein
        choice = self.imitator.choose(
            memory.imitation.schedule, judge, advantages, scores - penalty, rewards
        )
        metrics |= choice.metrics | judge.metrics | memory.imitation.describe()
        lessons = samples, jnp.where(transferred, rewards[own], -jnp.inf), inputs
        return choice._replace(metrics=metrics, lessons=lessons)

    def remember(self, memory: Memory, lessons: PyTree, parameters: PyTree) -> Memory:
        if not memory.imitation:
            return memory
        (pool, schedule), (samples, scores, inputs) = memory.imitation, lessons
        rows = jnp.repeat(jnp.column_stack([inputs.tokens, inputs.style]), scores.shape[1], 0)
        tokens, mask = (leaf.reshape(-1, self.max_length) for leaf in samples)
        pool = pool.add(tokens, mask, scores.ravel(), inputs=rows)
        return memory._replace(imitation=PoolMemory(pool, schedule.advance()))

    def stored(self, memory: Memory, stream: Stream) -> dict[str, Any] | None:
        if not memory.imitation:
            return None
        return pool_contents(memory.imitation.pool, self.task, lambda row: self.task.text(row[:-1]))

    def _surprise(self, anchor: Network, inputs: Restyling, sentences: Sequences) -> Array:
        """`[inputs, count]` nats that the phase's first policy gives each sentence."""
        state = anchor.start(anchor.encode(inputs), self.max_length, sentences.mask.shape[1])
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, self.max_length), sentences)
        policy = self.task.policy(allow_unknown=True)
        return -followed_log_probs(anchor.step, state, policy, flat).reshape(len(inputs.style), -1)

    def _recall(
        self, memory: PoolMemory | None, inputs: Restyling, keys: Array
    ) -> tuple[Restyling, Sequences]:
        """The inputs of this update, and for each a stored output or an absent one."""
        if not (self.imitator and memory):
            nothing = jnp.zeros_like(inputs.tokens[:, None])
            return inputs, Sequences(nothing, nothing > 0)
        slots = jax.vmap(partial(memory.pool.draw, count=1))(keys)
        stored, rows = memory.pool.read(slots), memory.pool.inputs[slots[:, 0]]
        every_second = devices.batch_positions(len(keys)) % 2 == 0
        replayed = memory.schedule.imitates if self.imitator.alternates else every_second
        replayed &= stored.present[:, 0]
        tokens = jnp.where(replayed[:, None], rows[:, :-1], inputs.tokens)
        inputs = Restyling(tokens, tokens > 0, jnp.where(replayed, rows[:, -1], inputs.style))
        return inputs, stored._replace(mask=stored.mask & replayed[:, None, None])
