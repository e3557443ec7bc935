"""MIXER (Ranzato et al., 2016): likelihood on the start of a sentence, and RL on the rest."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Rollout, Weighted
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import ScstSettings, advantages_of, roll_out, surrogate_loss
from nwsil.algorithms.rewards import Rewards, load_rewards, score
from nwsil.arrays import Sequences, mean, take_rows
from nwsil.models.generator import Network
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
    shape, greedy = (settings.samples, context.max_length), settings.baseline == "greedy"

    def loss(
        network: Network, rewards: Rewards, updates: Array, batch: Batch, keys: Array
    ) -> tuple[Array, Aux]:
        encoded, policy = network.encode(batch.inputs), settings.policy(network)
        references = network.as_written(batch.references, context.max_length)
        prefix = reference_prefix(settings, updates, references)
        samples, sentences = roll_out(
            network, encoded, policy, keys, shape, greedy=greedy, prefix=prefix
        )
        scores = score(rewards, sentences, batch.references, batch.inputs, batch.ids)
        advantages, metrics = advantages_of(scores.task, settings.baseline)
        forced = prefix.mask[:, None]
        # A reference may hold UNK, which is read but cannot be learnt if the policy bans it.
        weights = jnp.where(forced, 1, advantages[..., None]) * policy.allowed[samples.tokens]
        metrics |= scores.metrics | {"prefix": mean(prefix.lengths)}
        rollout = Rollout(batch.inputs, policy, samples, forced)
        weighted = Weighted(sentences.samples, weights)
        return surrogate_loss(network, encoded, rollout, weighted, metrics)

    return Algorithm(
        loss,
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
