"""Self-imitation on top of the policy gradient, from a buffer for each input."""

from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp

from nwsil.arrays import PyTree, Sequences, first_columns, join
from nwsil.errors import InputError
from nwsil.replay.per_input import ReplayBuffer
from nwsil.replay.schedule import ImitationSchedule
from nwsil.training.imitator import Choice, Imitator
from nwsil.training.judge import RewardTables
from nwsil.training.objective import LARGEST_MEMORY, tally
from nwsil.training.reinforce import Reinforce
from nwsil.training.rollouts import sample_advantages
from nwsil.training.stored import buffer_contents
from nwsil.training.task import Batch, Stream


class Memory(NamedTuple):
    buffer: ReplayBuffer
    schedule: ImitationSchedule


class SelfImitation(Reinforce):
    """Judges the stored sentences together with the rollouts, then imitates the better ones.

    One set for each input, stored sentences first, keeps every reward that is compared in one
    transport problem. The buffer is read before this step's samples enter it.
    """

    @cached_property
    def imitator(self) -> Imitator:
        phase, imitation = self.phase, self.phase.imitation
        by_greedy = imitation.baseline == "greedy"
        return Imitator(phase.objective, imitation, phase.reward, imitation.buffer_size, by_greedy)

    @property
    def uses_transport(self) -> bool:
        return self.imitator.nested or super().uses_transport

    @property
    def uses_greedy(self) -> bool:
        as_baseline = self.imitator.direct and self.imitator.by_greedy
        return as_baseline or self.phase.imitation.store_greedy or super().uses_greedy

    def initial_memory(self, inputs: int, parameters: PyTree) -> Memory:
        size = self.phase.imitation.buffer_size
        if (needed := 4 * inputs * size * self.max_length) > LARGEST_MEMORY:
            raise InputError(
                f"The replay buffer of {inputs:,} inputs would take {needed / 1e9:.1f} GB on each "
                "device. Lower imitation.buffer_size, or set max_inputs of the phase."
            )
        buffer = ReplayBuffer.empty(inputs=inputs, size=size, length=self.max_length)
        return Memory(buffer, self.imitator.schedule(self.phase.steps))

    def choose(
        self, tables: RewardTables, memory: Memory, batch: Batch, rollouts: Sequences
    ) -> Choice:
        phase, imitator, size = self.phase, self.imitator, self.imitator.size
        stored = memory.buffer.read(jnp.asarray(batch.ids))
        judge = self.judge(tables, join(stored, rollouts), batch.references)
        # Stored sentences need the task's reward only as their score, or for the gate.
        skip = size if imitator.nested and not phase.imitation.gated else 0
        rewards = judge.mix(phase.reward, skip)
        scores = judge.nested_wasserstein if imitator.nested else rewards
        weights, metrics = sample_advantages(
            rewards[:, size - skip :], phase.samples, phase.baseline
        )
        choice = imitator.choose(memory.schedule, judge, weights, scores, rewards)

        metrics |= judge.metrics | choice.metrics
        metrics["buffer_fill"] = tally(stored.present)
        metrics["buffer_score"] = tally(scores[:, :size], stored.present)
        offered = size + phase.samples + phase.imitation.store_greedy
        lessons = batch.ids, *first_columns((*judge.sentences, scores), offered)
        return choice._replace(metrics=metrics, lessons=lessons)

    def remember(self, memory: Memory, lessons: PyTree, parameters: PyTree) -> Memory:
        return Memory(memory.buffer.add(*lessons), memory.schedule.advance())

    def stored(self, memory: Memory, stream: Stream) -> dict[str, Any]:
        return buffer_contents(memory.buffer, self.task, stream)
