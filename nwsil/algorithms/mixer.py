"""MIXER (Ranzato et al., 2016): likelihood on the start of a sentence, and RL on the rest."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Given, Lesson, Rollouts, Weighted
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import ScstSettings, advantages_of, roll_out, surrogate_loss
from nwsil.algorithms.reward_tables import load_rewards
from nwsil.algorithms.rewards import score
from nwsil.algorithms.text import text_reader
from nwsil.arrays import Sequences, mean, take_rows
from nwsil.schema import bounded


@dataclass(frozen=True)
class PrefixSettings:
    prefix: int = bounded(8, at_least=0)
    ramp_share: float = bounded(0.5, above=0, at_most=1)


@dataclass(frozen=True)
class MixerSettings(ScstSettings):
    mixer: PrefixSettings = PrefixSettings()


def mixer(settings: MixerSettings, context: Context) -> Algorithm:
    """The state counts the updates. The paper learns its baseline; this uses the phase's."""
    length = context.max_length
    greedy = settings.baseline == "greedy"

    def continue_references(given: Given) -> Rollouts:
        references = given.network.as_written(given.batch.references, length)
        prefix = reference_prefix(settings, given.state, references)
        policy = settings.policy(given.network)
        return roll_out(given, policy, settings.samples, length, greedy=greedy, prefix=prefix)

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        assert rollouts.forced is not None
        policy = settings.policy(given.network)
        scores = score(given.tables, rollouts.sentences, given.batch.references, given.text)
        samples = rollouts.samples
        advantages, metrics = advantages_of(scores.task, settings.baseline, scores.judged.samples)
        weights = jnp.where(rollouts.forced, 1, advantages[..., None])
        # A reference may hold UNK, which is read but cannot be learnt if the policy bans it.
        weights *= policy.allowed[samples.tokens]
        metrics["prefix"] = mean(rollouts.forced.sum((1, 2)), given.batch.present)
        return Lesson(rollouts, policy, Weighted(samples, weights), metrics | scores.metrics)

    return Algorithm(
        surrogate_loss,
        continue_references,
        reward,
        text_reader(settings.reward, context),
        init=lambda parameters, inputs: jnp.int32(0),
        update=lambda updates, experience, parameters: updates + 1,
        tables=load_rewards(settings.reward, context),
    )


def reference_prefix(settings: MixerSettings, updates: Array, references: Sequences) -> Sequences:
    """`[batch, length]`: the first tokens of each reference in turn, fewer as the phase goes on."""
    progress = updates / (settings.mixer.ramp_share * settings.steps)
    length = jnp.ceil(settings.mixer.prefix * (1 - progress))
    turn = updates % references.present.sum(1)
    tokens, mask = take_rows(references, (jnp.arange(len(turn)), turn))
    return Sequences(tokens, mask & (jnp.arange(mask.shape[1]) < length))
