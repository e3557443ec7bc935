"""Self-critical sequence training (Rennie et al., 2017), in the parts that all RL here shares.

The stages are `roll_out`; `rewards.score`, with the method's weights; and `surrogate_loss`. Dropout
is off throughout, as it would sample one policy and train another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Given, Groups, Lesson, Rollouts, Weighted
from nwsil.algorithms.method import Context
from nwsil.algorithms.reward_tables import RewardSettings, load_rewards
from nwsil.algorithms.rewards import Scores, score
from nwsil.algorithms.settings import PhaseSettings
from nwsil.algorithms.text import text_reader
from nwsil.arrays import (
    Metrics,
    Sequences,
    mean,
    only_where,
    ratio,
    repeat_rows,
    split_keys,
    take_rows,
    true_first,
)
from nwsil.errors import InputError
from nwsil.objectives.policy_gradient import Baseline, advantages, merge_copies
from nwsil.sampling.beam import beam_search
from nwsil.sampling.policy import Policy
from nwsil.sampling.rollout import sample
from nwsil.schema import added, bounded

if TYPE_CHECKING:  # `wsil_step` is part of the library, which loads no Flax.
    from nwsil.models.generator import Network


@dataclass(frozen=True)
class PolicySettings(PhaseSettings):
    on_policy = True

    objective: str = "scst"
    batch_size: int = bounded(16, at_least=1)
    samples: int = bounded(5, at_least=1)
    baseline: Baseline = "greedy"
    temperature: float = bounded(1.0, above=0)
    allow_unknown: bool = False

    def __post_init__(self) -> None:
        if self.samples == 1 and self.baseline in ("leave_one_out", "group"):
            raise InputError(
                f"The {self.baseline} baseline compares samples with each other, but {{}}samples "
                "is 1. Raise it, or set {}baseline=greedy."
            )

    def policy(self, network: Network) -> Policy:
        return network.policy(temperature=self.temperature, allow_unknown=self.allow_unknown)


@dataclass(frozen=True)
class ScstSettings(PolicySettings):
    reward: RewardSettings = RewardSettings()
    sample_length: int = added(0, at_least=0)  # 0 is the run's `max_length`.

    def sample_room(self, max_length: int) -> int:
        return self.sample_length or max_length


def scst(settings: ScstSettings, context: Context) -> Algorithm:
    """`sum_k (r(Y_k) - b) grad log p(Y_k)`, with any of the baselines."""

    def weigh(scores: Scores, rollouts: Rollouts) -> tuple[Array, Metrics]:
        return advantages_of(scores.task, settings.baseline, scores.judged.samples)

    return policy_gradient(settings, context, weigh, greedy=settings.baseline == "greedy")


def policy_gradient(
    settings: ScstSettings,
    context: Context,
    weigh: Callable[[Scores, Rollouts], tuple[Array, Metrics]],
    *,
    greedy: bool = False,
) -> Algorithm:
    """The method whose `[batch, samples]` weights are `weigh(scores, rollouts)`."""

    def sample_sentences(given: Given) -> Rollouts:
        policy = settings.policy(given.network)
        return roll_out(given, policy, settings.samples, context.max_length, greedy=greedy)

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        scores = score(given.tables, rollouts.sentences, given.batch.references, given.text)
        weights, metrics = weigh(scores, rollouts)
        weighted = Weighted(rollouts.samples, weights)
        return Lesson(rollouts, settings.policy(given.network), weighted, metrics | scores.metrics)

    return Algorithm(
        surrogate_loss,
        sample_sentences,
        reward,
        text_reader(settings.reward, context),
        tables=load_rewards(settings.reward, context),
        warnings=reward_warnings,
    )


def reward_warnings(means: Mapping[str, float]) -> dict[str, str]:
    if means.get("advantage_size", 1):
        return {}
    message = (
        "No input's samples have differed in reward since the log's last line, so RL learnt "
        "nothing. Check the reward, ease the task, or raise the phase's samples or temperature."
    )
    return {"equal_rewards": message}


def check_several_samples(settings: PolicySettings) -> None:
    if settings.samples == 1:
        raise InputError(f"{settings.objective} compares samples. Raise {{}}samples above 1.")


def roll_out(
    given: Given,
    policy: Policy,
    count: int,
    length: int,
    *,
    greedy: bool = False,
    beams: int = 0,
    prefix: Sequences | None = None,
) -> Rollouts:
    """Lets the policy write for each of the encoded inputs.

    Args:
      given: the network, the encoded inputs and their keys.
      policy: the banned tokens and the temperature.
      count: the samples of each input.
      length: the most tokens of a sentence.
      greedy: whether to add each input's greedy decode. It shares the samples' batch.
      beams: the width of a beam search to add.
      prefix: `[batch, length]` tokens that the samples and the greedy decode must begin with.
    """
    network = given.network
    is_greedy = Groups(
        samples=jnp.zeros((len(given.keys), count), bool),
        greedy=jnp.ones((len(given.keys), 1), bool) if greedy else None,
    )
    copies = count + greedy
    decoded = sample(
        split_keys(given.keys, copies).ravel(),
        *network.decoder(given.encoded, length, copies),
        policy,
        max_length=length,
        greedy=is_greedy.joined().ravel(),
        prefix=repeat_rows(prefix, copies),
        per_token=True,
        **network.bounds,
    )
    decoded = jax.tree.map(lambda leaf: leaf.reshape(-1, copies, length), decoded)
    sentences = is_greedy.split(decoded.sequences)
    if beams:
        decoder = *network.decoder(given.encoded, length, beams=beams), policy
        found = beam_search(*decoder, max_length=length, beam_size=beams, **network.bounds)
        sentences = sentences._replace(beams=found.sequences)
    forced = None if prefix is None else prefix.mask[:, None]
    rollouts = Rollouts(sentences, is_greedy.split(decoded.log_prob).samples, forced)
    return only_where(given.batch.present, rollouts)


def advantages_of(rewards: Groups, baseline: Baseline, present: Array) -> tuple[Array, Metrics]:
    """The advantages `r(Y_k) - b`, as `[batch, samples]`. Only `present` samples count."""

    def of_input(samples: Array, greedy: Array | None, present: Array) -> Array:
        return advantages(samples, baseline=baseline, greedy_reward=greedy, present=present)

    weights = jax.vmap(of_input)(rewards.samples, take_rows(rewards.greedy, jnp.s_[:, 0]), present)
    return weights, {
        "reward": mean(rewards.samples, present),
        "baseline": mean(rewards.samples - weights, present),
        "advantage": mean(weights, present),
        "advantage_size": mean(jnp.abs(weights), present),
    }


def surrogate_loss(given: Given, lesson: Lesson) -> tuple[Array, Aux]:
    """`-sum weight * log p`, whose gradient is the method's. It is divided by the samples."""
    sentences, weights = _with_weight(lesson.weighted)
    weights = jax.vmap(merge_copies)(sentences, weights)
    loss = given.network.weighted_nll(given.encoded, sentences, weights, lesson.policy)
    samples = lesson.rollouts.samples
    learnt = sentences.lengths * (jnp.atleast_3d(weights) != 0).any(-1)
    metrics = sample_metrics(given.network, lesson.rollouts)
    metrics["learnt_tokens"] = ratio(learnt.sum(), samples.mask.sum())
    return loss, Aux(samples.present.sum(), metrics)


def sample_metrics(network: Network, rollouts: Rollouts) -> Metrics:
    samples = rollouts.samples
    assert rollouts.log_probs is not None
    # The samples' mean NLL is an estimate of the entropy that costs nothing.
    entropy = ratio(-rollouts.log_probs.sum(), samples.mask.sum())
    return {"entropy": entropy, "length": mean(network.count_words(samples), samples.present)}


def _with_weight(weighted: Weighted) -> tuple[Sequences, Array]:
    """Drops the sentences that cannot have a weight, so that teacher forcing has fewer rows."""
    both = weighted.sentences, weighted.weights
    if weighted.most is None:
        return both
    used = jnp.atleast_3d(weighted.weights != 0).any(-1)
    return jax.vmap(take_rows)(both, jax.vmap(true_first)(used)[:, : weighted.most])
