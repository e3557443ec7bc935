"""Self-imitation on top of the policy gradient: SIL-D, SIL-I, WSIL-D and WSIL-I."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, divide, join, take_rows, true_first
from nwsil.errors import InputError
from nwsil.objectives.self_imitation import direct_imitation_weights, indirect_imitation_bonus
from nwsil.replay.per_input import ReplayBuffer
from nwsil.replay.schedule import ImitationSchedule
from nwsil.training.judge import Judge, RewardTables
from nwsil.training.objective import Metrics, tally
from nwsil.training.reinforce import Choice, Reinforce
from nwsil.training.task import Batch

_LARGEST_BUFFER = 4e9


class Memory(NamedTuple):
    buffer: ReplayBuffer
    schedule: ImitationSchedule


class SelfImitation(Reinforce):
    """Judges the stored sentences together with the rollouts, then imitates the better ones.

    One pool for each input, stored sentences first, keeps every reward that is compared in one
    transport problem. The buffer is read before this step's samples enter it.
    """

    @property
    def nested(self) -> bool:
        return self.phase.objective.startswith("wsil")

    @property
    def direct(self) -> bool:
        return self.phase.objective.endswith("-d")

    @property
    def uses_transport(self) -> bool:
        return self.nested or super().uses_transport

    @property
    def uses_greedy(self) -> bool:
        imitation = self.phase.imitation
        as_baseline = self.direct and imitation.baseline == "greedy"
        return as_baseline or imitation.store_greedy or super().uses_greedy

    def initial_memory(self, inputs: int) -> Memory:
        imitation = self.phase.imitation
        if (size := 4 * inputs * imitation.buffer_size * self.max_length) > _LARGEST_BUFFER:
            raise InputError(
                f"The replay buffer of {inputs:,} inputs would take {size / 1e9:.1f} GB on each "
                "device. Lower imitation.buffer_size, or set max_inputs of the phase."
            )
        return Memory(
            ReplayBuffer.empty(inputs=inputs, size=imitation.buffer_size, length=self.max_length),
            ImitationSchedule.start(
                ramp_steps=max(round(imitation.ramp_share * self.phase.steps), 1),
                first_rate=imitation.first_rate,
                last_rate=imitation.last_rate,
            ),
        )

    def choose(
        self, tables: RewardTables, memory: Memory, batch: Batch, rollouts: Sequences
    ) -> Choice:
        imitation, size, count = (
            self.phase.imitation,
            self.phase.imitation.buffer_size,
            self.phase.samples,
        )
        stored, samples = memory.buffer.read(jnp.asarray(batch.ids)), _first(rollouts, count)
        pool = join(stored, rollouts)
        judge = Judge(tables, self.solver, pool, batch.references)
        # Stored sentences need the task's reward only as their score, or for the gate.
        skip = size if self.nested and not imitation.gated else 0
        rewards = judge.mix(self.phase.reward, skip)
        scores = judge.nested_wasserstein if self.nested else rewards
        weights, metrics = self.advantages(rewards[:, size - skip :])

        alternate = imitation.form == "alternate"
        share = memory.schedule.imitates if alternate else memory.schedule.rate
        if self.direct:
            extra = self._direct_weights(scores, stored)
            sentences = join(samples, stored)
            kept = ~memory.schedule.imitates if alternate else 1
            weights = jnp.concatenate([kept * weights, share * imitation.weight * extra], 1)
            if alternate:  # Only one of the two groups has weight, so half of the rows suffice.
                rows = jax.vmap(true_first)(weights != 0)[:, : max(count, size)]
                sentences, weights = jax.vmap(take_rows)((sentences, weights), rows)
        else:
            extra = jax.lax.cond(
                share > 0,
                lambda: self._bonus(judge.against(samples, stored), rewards),
                lambda: jnp.zeros_like(weights),
            )
            sentences, weights = samples, weights + share * imitation.weight * extra

        metrics |= judge.metrics | _describe(memory.schedule, stored, scores[:, :size])
        metrics["imitation_share"] = tally(share > 0)
        metrics["imitation_weight"] = tally(imitation.weight * jnp.abs(extra), share > 0)
        offers = _first((*pool, scores), size + count + imitation.store_greedy)
        return Choice(sentences, weights, metrics, (batch.ids, *offers))

    def remember(self, memory: Memory, lessons: PyTree) -> Memory:
        return Memory(memory.buffer.add(*lessons), memory.schedule.advance())

    def _direct_weights(self, scores: Array, stored: Sequences) -> Array:
        size, count = self.phase.imitation.buffer_size, self.phase.samples
        by_greedy = self.phase.imitation.baseline == "greedy"
        baseline = scores[:, -1] if by_greedy else scores[:, size : size + count].mean(1)
        return jax.vmap(direct_imitation_weights)(scores[:, :size], stored.present, baseline)

    def _bonus(self, judge: Judge, rewards: Array) -> Array:
        """The indirect bonus, from a judge of the samples against the stored sentences."""
        imitation, size, count = (
            self.phase.imitation,
            self.phase.imitation.buffer_size,
            self.phase.samples,
        )
        gate = None
        if imitation.gated:
            gate = rewards[:, None, :size] > rewards[:, size : size + count, None]
        similarity, shares = (
            (judge.similarity, judge.shares) if self.nested else self._one_by_one(judge)
        )
        bonus = partial(indirect_imitation_bonus, centred=imitation.centred)
        return jax.vmap(bonus)(similarity, shares, gate=gate)

    def _one_by_one(self, judge: Judge) -> tuple[Array, Array]:
        """The task's reward with each stored sentence as the only reference, in equal shares."""

        def against(slot: Sequences) -> Array:
            alone = take_rows(slot, (slice(None), None))
            return judge.against(judge.sentences, alone).mix(self.phase.reward)

        rewards, present = jax.vmap(against, 1, 2)(judge.references), judge.references.present
        shares = divide(present, present.sum(1, keepdims=True))
        return rewards, jnp.broadcast_to(shares[:, None], rewards.shape)


def _first(tree: PyTree, count: int) -> PyTree:
    return take_rows(tree, (slice(None), slice(count)))


def _describe(schedule: ImitationSchedule, stored: Sequences, scores: Array) -> Metrics:
    return {
        "buffer_fill": tally(stored.present),
        "buffer_score": tally(scores, stored.present),
        "imitation_rate": tally(schedule.rate),
    }
