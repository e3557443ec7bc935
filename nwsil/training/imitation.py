"""Self-imitation on top of the policy gradient, from a buffer for each input."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences, first_columns, join, take_rows, true_first
from nwsil.errors import InputError
from nwsil.replay.per_input import ReplayBuffer
from nwsil.replay.schedule import ImitationSchedule
from nwsil.sampling.beam import beam_search
from nwsil.sampling.policy import Decoded
from nwsil.training.imitator import Choice, Imitator
from nwsil.training.judge import RewardTables
from nwsil.training.network import Network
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

    def roll_out(
        self, network: Network, encoded: PyTree, keys: Array, prefix: Sequences | None
    ) -> Decoded:
        """Any beam's sentences stand between the samples and the greedy decode."""
        rollouts, count = super().roll_out(network, encoded, keys, prefix), self.phase.samples
        if not (width := self.phase.imitation.store_beams):
            return rollouts
        network, length = network.frozen(), self.max_length
        state = network.start(jax.lax.stop_gradient(encoded), length)
        beams = beam_search(network.step, state, self.policy, max_length=length, beam_size=width)
        return jax.tree.map(
            lambda own, more: jnp.concatenate([own[:, :count], more, own[:, count:]], 1),
            rollouts,
            beams,
        )

    def choose(
        self, tables: RewardTables, memory: Memory, batch: Batch, rollouts: Decoded
    ) -> Choice:
        phase, imitator, size = self.phase, self.imitator, self.imitator.size
        stored = memory.buffer.read(jnp.asarray(batch.ids))
        if phase.imitation.store_references:
            stored = self._seeded(stored, batch.references)
        judge = self.judge(tables, join(stored, rollouts.sequences), batch.references)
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
        offered = size + phase.samples + phase.imitation.store_beams + phase.imitation.store_greedy
        lessons = batch.ids, *first_columns((*judge.sentences, scores), offered)
        return choice._replace(metrics=metrics, lessons=lessons)

    def _seeded(self, stored: Sequences, references: Sequences) -> Sequences:
        """An empty buffer starts with the first references that the policy can write whole."""
        size, (tokens, mask) = self.imitator.size, self.in_own_ids(references)
        known = (self.policy.allowed[tokens] & (tokens != marks.UNKNOWN)) | ~mask
        usable = known.all(-1) & (mask & (tokens == marks.END)).any(-1)
        usable &= jnp.cumsum(usable, 1) <= self.phase.imitation.store_references
        usable &= ~stored.present.any(1, keepdims=True)
        both = join(stored, Sequences(tokens, mask & usable[..., None]))
        return jax.vmap(take_rows)(both, jax.vmap(true_first)(both.present)[:, :size])

    def remember(self, memory: Memory, lessons: PyTree, parameters: PyTree) -> Memory:
        return Memory(memory.buffer.add(*lessons), memory.schedule.advance())

    def stored(self, memory: Memory, stream: Stream) -> dict[str, Any]:
        return buffer_contents(memory.buffer, self.task, stream)
