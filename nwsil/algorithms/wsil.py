"""Nested-Wasserstein self-imitation (Zhang et al., 2020), and SIL, its form with n-gram rewards.

`imitate` is the rule, whichever buffer the stored sentences come from: style transfer and
`pooled_wsil` use it too. `wsil` is the whole method, with a buffer for each input.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import meshes
from nwsil.algorithms.base import (
    Algorithm,
    Batch,
    Example,
    Given,
    Groups,
    Lesson,
    Rollouts,
    Text,
    Weighted,
)
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import (
    ScstSettings,
    advantages_of,
    reward_warnings,
    roll_out,
    surrogate_loss,
)
from nwsil.algorithms.replay_buffers import buffer_sample, empty_buffer
from nwsil.algorithms.reward_tables import Rewards, RewardSettings, load_rewards
from nwsil.algorithms.rewards import resemblance, score
from nwsil.algorithms.text import text_reader
from nwsil.arrays import (
    Metrics,
    PyTree,
    Sequences,
    divide,
    is_any,
    join,
    mean,
    take_rows,
    true_first,
)
from nwsil.errors import InputError
from nwsil.objectives.policy_gradient import (
    Baseline,
    direct_imitation_weights,
    indirect_imitation_bonus,
)
from nwsil.replay.per_input import ReplayBuffer, add_in_rounds
from nwsil.replay.schedule import ImitationSchedule
from nwsil.schema import added, bounded

if TYPE_CHECKING:  # `wsil_step` is part of the library, which loads no Flax.
    from nwsil.models.generator import Network


class Variant(NamedTuple):
    nested: bool  # Stored sentences are compared by the nested reward, not by the task's.
    direct: bool  # They are learnt by likelihood. Else samples get a bonus for resembling them.


VARIANTS = {
    "sil-d": Variant(nested=False, direct=True),
    "sil-i": Variant(nested=False, direct=False),
    "wsil-d": Variant(nested=True, direct=True),
    "wsil-i": Variant(nested=True, direct=False),
}


@dataclass(frozen=True)
class ImitationSettings:
    weight: float = bounded(1.0, at_least=0)
    centred: bool = True
    gated: bool = False
    form: Literal["alternate", "summed"] = "alternate"
    first_rate: float = bounded(0.1, at_least=0)
    last_rate: float = bounded(1.0, above=0)
    ramp_share: float = bounded(1.0, above=0, at_most=1)

    def __post_init__(self) -> None:
        if self.first_rate > self.last_rate:
            raise InputError("{}first_rate is above {}last_rate. The rate can only rise.")

    def schedule(self, steps: int) -> ImitationSchedule:
        ramp = max(round(self.ramp_share * steps), 1)
        return ImitationSchedule.start(
            ramp_steps=ramp, first_rate=self.first_rate, last_rate=self.last_rate
        )


@dataclass(frozen=True)
class BufferSettings(ImitationSettings):
    buffer_size: int = bounded(5, at_least=1)
    store_greedy: bool = False
    store_beams: int = bounded(0, at_least=0)
    store_references: int = bounded(0, at_least=0)
    baseline: Literal["samples", "greedy"] = "samples"
    visits: int = added(0, at_least=0)  # The fewest to each input. The first finds no sample.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.store_references > self.buffer_size:
            raise InputError("{}store_references is above {}buffer_size. Enlarge the buffer.")


@dataclass(frozen=True)
class WsilSettings(ScstSettings):
    imitation: BufferSettings = BufferSettings()

    @property
    def revisited_inputs(self) -> int:
        is_free = self.objective in VARIANTS and not (self.max_inputs or self.epochs)
        if not (is_free and self.imitation.visits):
            return 0
        return max(self.steps // self.imitation.visits, 1) * self.batch_size

    def on_inputs(self, count: int) -> WsilSettings:
        """Without `visits` if `count` inputs get them anyway, so that a run does not record it."""
        if 0 < self.revisited_inputs < count:
            return self
        return replace(self, imitation=replace(self.imitation, visits=0))


class Imitation(NamedTuple):
    """How a phase imitates. With `by_greedy`, `b_s` is the greedy decode's score.

    With `by_checker`, the user's reward ranks the buffer, as no reference can.
    """

    variant: Variant
    settings: ImitationSettings
    by_greedy: bool = False
    stores_greedy: bool = False
    by_checker: bool = False

    @property
    def ranks_by_nesting(self) -> bool:
        return self.variant.nested and not self.by_checker

    @property
    def exclusive(self) -> bool:
        """Whether an update has either the RL term or the lambda term, and never both."""
        return self.variant.direct and self.settings.form == "alternate"

    @property
    def skips_stored(self) -> bool:
        """Whether stored sentences need no task reward, as the nested one alone ranks them."""
        return self.ranks_by_nesting and not self.settings.gated

    def reinforces(self, schedule: ImitationSchedule) -> Array:
        """Whether the coming update has the RL term."""
        return ~(schedule.imitates & self.exclusive)

    def share(self, schedule: ImitationSchedule) -> Array:
        """The factor on the coming update's lambda term."""
        return schedule.imitates if self.settings.form == "alternate" else schedule.rate


class WsilState(NamedTuple):
    buffer: ReplayBuffer
    schedule: ImitationSchedule


def direct_weights(
    how: Imitation, schedule: ImitationSchedule, advantages: Array, scores: Groups, present: Array
) -> Groups:
    """Eq. 12 of Zhang et al. (2020): the weights on log p of samples and of stored sentences.

        grad J = sum_k (r(Y_k) - b) grad log p(Y_k)
                 + lambda sum_j max(r_ns(B_j, R) - b_s, 0) grad log p(B_j)

    Args:
      how: lambda, and the choice of `b_s`.
      schedule: says which of the two terms this update has, or how much of the second.
      advantages: `r(Y_k) - b`, as `[batch, samples]` or, to weigh each token, with a length.
      scores: `r_ns` of every group, from one transport problem. SIL has `r` in its place.
      present: `[batch, stored]`, false on the buffer's empty slots.
    """
    b_s = scores.greedy[:, 0] if how.by_greedy else scores.samples.mean(1)
    gains = jax.vmap(direct_imitation_weights)(scores.stored, present, b_s)
    return Groups(
        samples=how.reinforces(schedule) * advantages,
        stored=how.share(schedule) * how.settings.weight * gains,
    )


def indirect_bonus(
    how: Imitation, rewards: Rewards, sentences: Groups, text: Text, quality: Groups
) -> Array:
    """WSIL-I's `r_ns(Y_k, B)`, as `[batch, samples]`. SIL-I takes the mean of `r(Y_k, B_j)`."""
    counted = sentences.stored.present
    if how.by_checker:  # Until a success comes, the buffer holds failures, which are no model.
        counted &= (quality.stored[..., None] - quality.samples[:, None]).sum(-1) > 0
    similarity, shares = resemblance(rewards, sentences, text, counted, nested=how.variant.nested)
    gate = quality.stored[:, None] > quality.samples[..., None] if how.settings.gated else None
    bonus = partial(indirect_imitation_bonus, centred=how.settings.centred)
    return jax.vmap(bonus)(similarity, shares, gate=gate)


def imitate(
    how: Imitation,
    schedule: ImitationSchedule,
    rewards: Rewards,
    sentences: Groups,
    advantages: Array,
    *,
    scores: Groups,
    quality: Groups,
    text: Text,
) -> tuple[Weighted, Metrics]:
    """Adds the lambda term to a policy gradient.

    Args:
      how: the variant and its settings.
      schedule: the state of the alternation between RL and imitation.
      rewards: what the indirect form compares the samples and the stored sentences by.
      sentences: `stored` and `samples`, each `[batch, count, length]`.
      advantages: `[batch, samples]`, or `[batch, samples, length]` to weigh each token.
      scores: what the direct form compares, as in `direct_weights`.
      quality: what the indirect form's gate compares. It counts only better stored sentences.
      text: the words of `sentences`, if the rewards need them.
    """
    share = how.share(schedule)

    def like_advantages(term: Array) -> Array:
        per_token = advantages.shape[2:]
        return jnp.broadcast_to(term[..., None], term.shape + per_token) if per_token else term

    if how.variant.direct:
        weights = direct_weights(how, schedule, advantages, scores, sentences.stored.present)
        term = weights.stored
        # An exclusive update weighs only one of the two groups, so half the rows suffice.
        weighted = Weighted(
            join(sentences.samples, sentences.stored),
            jnp.concatenate([weights.samples, like_advantages(term)], 1),
            max(advantages.shape[1], term.shape[1]) if how.exclusive else None,
        )
    else:
        bonus = partial(indirect_bonus, how, rewards, sentences, text, quality)
        nothing = partial(jnp.zeros, advantages.shape[:2])
        term = share * how.settings.weight * meshes.cond(share > 0, bonus, nothing)
        weighted = Weighted(sentences.samples, advantages + like_advantages(term))
    imitating = (share > 0) & sentences.samples.present.any(1, keepdims=True)
    return weighted, {
        "imitation_rate": mean(schedule.rate),
        "imitation_share": mean(share > 0),
        "imitation_weight": mean(divide(jnp.abs(term), share), imitating),
    }


class Offered(NamedTuple):
    """What a batch offers the buffer: `[batch, count]` sentences, with their scores."""

    ids: Array
    sentences: Groups
    scores: Groups

    def added_to(self, buffer: ReplayBuffer, repeats: int | None) -> ReplayBuffer:
        joined = self.sentences.joined(), self.scores.joined()
        return add_in_rounds(buffer, self.ids, *joined, repeats=repeats)


def wsil_weights(
    how: Imitation,
    baseline: Baseline,
    schedule: ImitationSchedule,
    rewards: Rewards,
    sentences: Groups,
    batch: Batch,
    text: Text,
    sample_rewards: Array | None = None,
) -> tuple[Weighted, Offered, Metrics]:
    """From a batch's rollouts and stored sentences to the weights on their log-probabilities.

    `sample_rewards` are `[batch, samples]`, in place of the task's.
    """
    nests = how.ranks_by_nesting
    stored = sentences.stored
    task, nested, metrics, judged = score(
        rewards, sentences, batch.references, text, nested=nests, skip_stored=how.skips_stored
    )
    task = task if sample_rewards is None else task._replace(samples=sample_rewards)
    scores = nested if nests else task
    advantages, rl_metrics = advantages_of(task, baseline, judged.samples)
    weighted, imitation_metrics = imitate(
        how, schedule, rewards, sentences, advantages, scores=scores, quality=task, text=text
    )
    metrics |= rl_metrics | imitation_metrics
    metrics["buffer_fill"] = mean(stored.present, batch.present[:, None])
    metrics["buffer_score"] = mean(scores.stored, stored.present)
    if not nests:
        scores = jax.tree.map(lambda x, counts: jnp.where(counts, x, jnp.nan), scores, judged)
    # Nested scores go stale, so the stored sentences are offered again with their new ones.
    if not how.stores_greedy:
        sentences, scores = sentences._replace(greedy=None), scores._replace(greedy=None)
    return weighted, Offered(jnp.asarray(batch.ids), sentences, scores), metrics


def wsil(variant: Variant, settings: WsilSettings, context: Context) -> Algorithm:
    """Self-imitation from each input's buffer, which is read before the samples enter it."""
    imitation = settings.imitation
    by_greedy = variant.direct and imitation.baseline == "greedy"
    weights = settings.reward
    by_checker = bool(weights.text_function) and (
        context.text.has_unanswered or not weights.compares
    )
    how = Imitation(variant, imitation, by_greedy, imitation.store_greedy, by_checker)
    nested = how.ranks_by_nesting or (variant.nested and not variant.direct)
    greedy = settings.baseline == "greedy" or how.by_greedy or imitation.store_greedy

    def init(parameters: PyTree, inputs: int) -> WsilState:
        buffer = empty_buffer(inputs, imitation.buffer_size, context.max_length)
        return WsilState(buffer, imitation.schedule(settings.steps))

    def sample_and_recall(given: Given) -> Rollouts:
        policy = settings.policy(given.network)
        shape = settings.samples, context.max_length
        rollouts = roll_out(given, policy, *shape, greedy=greedy, beams=imitation.store_beams)
        stored = given.state.buffer.read(jnp.asarray(given.batch.ids))
        if count := imitation.store_references:
            stored = _seeded(given.network, stored, given.batch.references, count)
        return rollouts._replace(sentences=rollouts.sentences._replace(stored=stored))

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        weighted, offered, metrics = wsil_weights(
            how,
            settings.baseline,
            given.state.schedule,
            given.tables,
            rollouts.sentences,
            given.batch,
            given.text,
        )
        return Lesson(rollouts, settings.policy(given.network), weighted, metrics, offered)

    def update(state: WsilState, offered: Offered, parameters: PyTree) -> WsilState:
        # A batch is a stretch of shuffled passes, and an input comes once in each that it touches.
        passes = 1 + math.ceil((len(offered.ids) - 1) / len(state.buffer.scores))
        return WsilState(offered.added_to(state.buffer, passes), state.schedule.advance())

    def replay_sample(state: WsilState, example: Example) -> dict:
        return buffer_sample(state.buffer, context.detokenize, example)

    return Algorithm(
        surrogate_loss,
        sample_and_recall,
        reward,
        text_reader(
            settings.reward,
            context,
            nested=nested,
            skip_stored=how.skips_stored,
            resembles=not variant.direct,
        ),
        init=init,
        update=update,
        tables=load_rewards(settings.reward, context, nested=nested),
        replay_sample=replay_sample,
        warnings=reward_warnings,
    )


def _seeded(network: Network, stored: Sequences, references: Sequences, count: int) -> Sequences:
    """An empty buffer starts with the first `count` references that the policy can write whole."""
    _, size, length = stored.tokens.shape
    tokens, mask = network.as_written(references, length)
    known = network.policy(allow_unknown=False).allowed[tokens] | ~mask
    usable = known.all(-1) & (mask & is_any(tokens, network.special.eos)).any(-1)
    usable &= (jnp.cumsum(usable, 1) <= count) & ~stored.present.any(1, keepdims=True)
    both = join(stored, Sequences(tokens, mask & usable[..., None]))
    return jax.vmap(take_rows)(both, jax.vmap(true_first)(both.present)[:, :size])


def check_bonus(variant: Variant, settings: WsilSettings) -> None:
    reward = settings.reward
    if variant == VARIANTS["sil-i"] and isinstance(reward, RewardSettings) and not reward.compares:
        raise InputError(
            "sil-i compares samples with stored sentences, which none of these rewards can do. "
            "Give {}reward.cider a weight, or choose wsil-i."
        )
    if settings.samples == 1 and not variant.direct and settings.imitation.centred:
        raise InputError(
            "A centred bonus is always 0 when {}samples is 1. "
            "Raise it, or set {}imitation.centred=False."
        )
