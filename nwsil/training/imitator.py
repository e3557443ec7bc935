"""The weights of SIL-D, SIL-I, WSIL-D and WSIL-I, whichever buffer the sentences come from."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, divide, first_columns, join, take_rows, true_first
from nwsil.objectives.policy_gradient import direct_imitation_weights, indirect_imitation_bonus
from nwsil.replay.schedule import ImitationSchedule
from nwsil.training.judge import Judge
from nwsil.training.objective import Metrics, tally
from nwsil.training.settings import ImitationSettings, RewardSettings


class Choice(NamedTuple):
    """The `[inputs, count]` sentences to learn from and their weights, with what led to them."""

    sentences: Sequences
    weights: Array
    metrics: Metrics
    lessons: PyTree = None


class Imitator(NamedTuple):
    """Adds the lambda term to a policy gradient.

    Attributes:
      method: a name that ends in "sil-d" or "sil-i", with a "w" in front for nested rewards.
      settings: lambda, the form and the schedule.
      ngram_reward: what SIL uses in place of the nested reward.
      size: how many stored sentences an input has.
      by_greedy: whether the direct form's baseline is the last rollout, not the samples' mean.
    """

    method: str
    settings: ImitationSettings
    ngram_reward: RewardSettings
    size: int
    by_greedy: bool = False

    @property
    def nested(self) -> bool:
        return "wsil" in self.method

    @property
    def direct(self) -> bool:
        return self.method.endswith("-d")

    @property
    def alternates(self) -> bool:
        return self.settings.form == "alternate"

    def schedule(self, steps: int) -> ImitationSchedule:
        return ImitationSchedule.start(
            ramp_steps=max(round(self.settings.ramp_share * steps), 1),
            first_rate=self.settings.first_rate,
            last_rate=self.settings.last_rate,
        )

    def reinforces(self, schedule: ImitationSchedule) -> Array:
        """Whether the coming update has the policy gradient's own term."""
        return ~(schedule.imitates & (self.direct and self.alternates))

    def choose(
        self,
        schedule: ImitationSchedule,
        judge: Judge,
        advantages: Array,
        scores: Array,
        rewards: Array,
    ) -> Choice:
        """The sentences and weights of one update.

        Args:
          schedule: says whether, or how much, this update imitates.
          judge: of each input's stored sentences, followed by its rollouts.
          advantages: `[inputs, samples]`, or `[inputs, samples, length]` to weigh each token.
          scores: of the judge's sentences, for the direct form.
          rewards: of the same, for the indirect form's gate.
        """
        size, count, weight = self.size, advantages.shape[1], self.settings.weight
        stored = first_columns(judge.sentences, size)
        samples = take_rows(judge.sentences, (slice(None), slice(size, size + count)))
        share = schedule.imitates if self.alternates else schedule.rate

        def like_advantages(extra: Array) -> Array:
            term = (share * weight * extra).reshape(*extra.shape, *[1] * (advantages.ndim - 2))
            return jnp.broadcast_to(term, extra.shape + advantages.shape[2:])

        if self.direct:
            baseline = scores[:, -1] if self.by_greedy else scores[:, size : size + count].mean(1)
            extra = jax.vmap(direct_imitation_weights)(scores[:, :size], stored.present, baseline)
            sentences = join(samples, stored)
            terms = [self.reinforces(schedule) * advantages, like_advantages(extra)]
            weights = jnp.concatenate(terms, 1)
            if self.alternates:  # Only one of the two groups has weight, so half the rows suffice.
                used = (weights != 0).reshape(*weights.shape[:2], -1).any(-1)
                rows = jax.vmap(true_first)(used)[:, : max(count, size)]
                sentences, weights = jax.vmap(take_rows)((sentences, weights), rows)
        else:
            extra = jax.lax.cond(
                share > 0,
                lambda: self._bonus(judge.against(samples, stored), rewards),
                lambda: jnp.zeros(samples.present.shape),
            )
            sentences, weights = samples, advantages + like_advantages(extra)
        metrics = {
            "imitation_rate": tally(schedule.rate),
            "imitation_share": tally(share > 0),
            "imitation_weight": tally(weight * jnp.abs(extra), share > 0),
        }
        return Choice(sentences, weights, metrics)

    def _bonus(self, judge: Judge, rewards: Array) -> Array:
        """The indirect bonus, from a judge of the samples against the stored sentences."""
        size, count, gate = self.size, judge.sentences.tokens.shape[1], None
        if self.settings.gated:
            gate = rewards[:, None, :size] > rewards[:, size : size + count, None]
        similarity, shares = (
            (judge.similarity, judge.shares) if self.nested else self._one_by_one(judge)
        )
        bonus = partial(indirect_imitation_bonus, centred=self.settings.centred)
        return jax.vmap(bonus)(similarity, shares, gate=gate)

    def _one_by_one(self, judge: Judge) -> tuple[Array, Array]:
        """The n-gram reward with each stored sentence as the only reference, in equal shares."""

        def against(slot: Sequences) -> Array:
            alone = take_rows(slot, (slice(None), None))
            return judge.against(judge.sentences, alone).mix(self.ngram_reward)

        rewards, present = jax.vmap(against, 1, 2)(judge.references), judge.references.present
        shares = divide(present, present.sum(1, keepdims=True))
        return rewards, jnp.broadcast_to(shares[:, None], rewards.shape)
