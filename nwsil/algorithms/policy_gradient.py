"""Self-critical sequence training (Rennie et al., 2017), in the parts that all RL here shares.

An update has four: `roll_out`, `rewards.score`, some weights, and `surrogate_loss`. Dropout is
off throughout, as it would sample one policy and train another.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Groups, Rollout, Weighted
from nwsil.algorithms.method import Context
from nwsil.algorithms.rewards import Rewards, RewardSettings, load_rewards, score
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree, Sequences, mean, ratio, repeat_rows, split_keys, take_rows
from nwsil.errors import InputError
from nwsil.objectives.policy_gradient import Baseline, advantages, merge_copies
from nwsil.sampling.beam import beam_search
from nwsil.sampling.policy import Decoded, Policy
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

    def weigh(rewards: Groups, samples: Decoded) -> tuple[Array, Metrics]:
        return advantages_of(rewards, settings.baseline)

    return policy_gradient(settings, context, weigh, greedy=settings.baseline == "greedy")


def policy_gradient(
    settings: ScstSettings,
    context: Context,
    weigh: Callable[[Groups, Decoded], tuple[Array, Metrics]],
    *,
    greedy: bool = False,
) -> Algorithm:
    """The method whose `[batch, samples]` weights are `weigh(rewards, samples)`."""

    def loss(
        network: Network, rewards: Rewards, state: None, batch: Batch, keys: Array
    ) -> tuple[Array, Aux]:
        encoded, policy = network.encode(batch.inputs), settings.policy(network)
        samples, sentences = roll_out(
            network, encoded, policy, keys, (settings.samples, context.max_length), greedy=greedy
        )
        scores = score(rewards, sentences, batch.references, batch.inputs, batch.ids)
        weights, metrics = weigh(scores.task, samples)
        rollout = Rollout(batch.inputs, policy, samples)
        weighted = Weighted(sentences.samples, weights)
        return surrogate_loss(network, encoded, rollout, weighted, metrics | scores.metrics)

    return Algorithm(loss, tables=load_rewards(settings.reward, context))


def check_several_samples(settings: PolicySettings) -> None:
    if settings.samples == 1:
        raise InputError(f"{settings.objective} compares samples. Raise {{}}samples above 1.")


def roll_out(
    network: Network,
    encoded: PyTree,
    policy: Policy,
    keys: Array,
    shape: tuple[int, int],
    *,
    greedy: bool = False,
    beams: int = 0,
    prefix: Sequences | None = None,
) -> tuple[Decoded, Groups]:
    """Lets the policy write, without a gradient.

    Args:
      network: the generator.
      encoded: the batch's inputs, encoded.
      policy: the banned tokens and the temperature.
      keys: `[batch]`.
      shape: the number of samples of each input, and their greatest length.
      greedy: whether to add each input's greedy decode. It shares the samples' batch.
      beams: the width of a beam search to add.
      prefix: `[batch, length]` tokens that the samples and the greedy decode must begin with.

    Returns:
      The samples with their log-probabilities, and every group as `Sequences`.
    """
    network, encoded = network.frozen(), jax.lax.stop_gradient(encoded)
    count, length = shape
    rows = Groups(
        samples=jnp.zeros((len(keys), count), bool),
        greedy=jnp.ones((len(keys), 1), bool) if greedy else None,
    )
    copies = count + greedy
    decoded = sample(
        split_keys(keys, copies).ravel(),
        *network.decoder(encoded, length, copies),
        policy,
        max_length=length,
        greedy=rows.joined().ravel(),
        prefix=repeat_rows(prefix, copies),
        **network.bounds,
    )
    decoded = jax.tree.map(lambda leaf: leaf.reshape(-1, copies, *leaf.shape[1:]), decoded)
    sentences = rows.split(decoded.sequences)
    if beams:
        decoder = *network.decoder(encoded, length), policy
        found = beam_search(*decoder, max_length=length, beam_size=beams, **network.bounds)
        sentences = sentences._replace(beams=found.sequences)
    return rows.split(decoded).samples, sentences


def advantages_of(rewards: Groups, baseline: Baseline) -> tuple[Array, Metrics]:
    """The batched `advantages`: `r(Y_k) - b` as `[batch, samples]`."""
    weights = jax.vmap(lambda r, greedy: advantages(r, baseline=baseline, greedy_reward=greedy))(
        rewards.samples, take_rows(rewards.greedy, jnp.s_[:, 0])
    )
    return weights, {
        "reward": mean(rewards.samples),
        "baseline": mean(rewards.samples - weights),
        "advantage": mean(weights),
        "advantage_size": mean(jnp.abs(weights)),
    }


def surrogate_loss(
    network: Network,
    encoded: PyTree,
    rollout: Rollout,
    weighted: Weighted,
    metrics: Metrics,
    experience: PyTree = None,
) -> tuple[Array, Aux]:
    """`-sum weight * log p`, whose gradient is the method's. It is divided by the samples."""
    sentences, samples = weighted.sentences, rollout.samples
    weights = jax.vmap(merge_copies)(*weighted)
    loss = network.weighted_nll(encoded, sentences, weights, rollout.policy)
    learnt = sentences.lengths * (jnp.atleast_3d(weights) != 0).any(-1)
    metrics = metrics | sample_metrics(network, samples)
    metrics["learnt_tokens"] = ratio(learnt.sum(), samples.mask.sum())
    return loss, Aux(samples.log_prob.size, metrics, experience, rollout)


def sample_metrics(network: Network, samples: Decoded) -> Metrics:
    # The samples' mean NLL is an estimate of the entropy that costs nothing.
    entropy = ratio(-samples.log_prob.sum(), samples.mask.sum())
    return {"entropy": entropy, "length": mean(network.count_words(samples.sequences))}
