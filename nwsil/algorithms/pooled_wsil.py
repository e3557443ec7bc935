"""Self-imitation for a generator without inputs, from one pool of its best sentences.

A batch's rows are groups of samples. Each group meets as many stored sentences, and as many real
ones, which serve as the references of both.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Given, Groups, Text, Weighted
from nwsil.algorithms.reward_tables import Rewards
from nwsil.algorithms.rewards import score
from nwsil.algorithms.wsil import Imitation, ImitationSettings, imitate
from nwsil.arrays import Metrics, PyTree, Sequences, mean, only_where
from nwsil.device_axis import batch_positions, gather_from_devices
from nwsil.models.generator import Network
from nwsil.replay.pool import ReplayPool
from nwsil.replay.schedule import ImitationSchedule
from nwsil.rewards.corpus_bleu import CorpusTable, corpus_bleu_reward, f1_bleu, self_bleu_reward
from nwsil.rewards.wasserstein import Meanings
from nwsil.schema import bounded


@dataclass(frozen=True)
class PoolSettings(ImitationSettings):
    pool_size: int = bounded(10_000, at_least=1)


class PoolState(NamedTuple):
    pool: ReplayPool
    schedule: ImitationSchedule


class PoolTables(NamedTuple):
    """With a `corpus` the pool ranks its entries by F1-BLEU, and without by the discriminator."""

    rewards: Rewards
    corpus: CorpusTable | None


def weights(
    how: Imitation,
    given: Given,
    groups: int,
    samples: Sequences,
    advantages: Array,
    keys: Array,
) -> tuple[Weighted, Metrics, PyTree]:
    """Adds the lambda term to `advantages`. The last result is the experience for `update_pool`.

    The discriminator keeps training and Self-BLEU depends on the batch, so stored scores go stale.
    The entries that are drawn, and those that the samples could replace, are scored again.

    `samples` and `advantages` are `[batch, count, length]`, and `keys` `[batch]`. `groups` is the
    size of the global batch, without its padding.
    """
    network, tables, _, batch, *_ = given
    state: PoolState = given.state.imitation
    pool = state.pool
    count = advantages.shape[1]
    weakest = pool.weakest(groups * count).reshape(-1, count)
    slots = Groups(
        stored=jax.vmap(partial(pool.draw, count=count))(keys),
        weakest=weakest[batch_positions(len(keys))],
    )
    ranked = only_where(batch.present, jax.tree.map(pool.read, slots))._replace(samples=samples)
    sentences = ranked._replace(weakest=None)
    if tables.corpus:
        quality = ranked.split(_f1_bleu(ranked.joined(), tables.corpus))
    else:
        quality = ranked.split(jax.nn.sigmoid(network.discriminate(ranked.joined())))

    rewards = replace(tables.rewards, lexicon=_embedding_lexicon(network))
    by_nested = how.variant.nested and how.variant.direct
    bleu, nested, residuals, _ = score(rewards, sentences, batch.references, nested=by_nested)
    scores = nested if by_nested else bleu
    weighted, metrics = imitate(
        how,
        state.schedule,
        rewards,
        sentences,
        advantages,
        scores=scores,
        quality=quality,
        text=Text(),
    )
    metrics |= residuals | pool_metrics(pool)
    metrics["sample_score"] = mean(quality.samples, samples.present)
    return weighted, metrics, (samples, slots, quality)


def update_pool(state: PoolState, experience: PyTree) -> PoolState:
    samples, slots, quality = experience
    renewed = quality._replace(samples=None)
    pool = state.pool.rescore(slots.joined().ravel(), renewed.joined().ravel())
    tokens, mask = (jax.lax.collapse(leaf, 0, 2) for leaf in samples)
    pool = pool.add(tokens, mask, quality.samples.ravel(), rivals=slots.weakest.ravel())
    return PoolState(pool, state.schedule.advance())


def pool_metrics(pool: ReplayPool) -> Metrics:
    present = pool.lengths > 0
    return {"buffer_fill": mean(present), "buffer_score": mean(pool.scores, present)}


def _embedding_lexicon(network: Network) -> Meanings:
    """As in the paper, words are compared by the generator's embedding."""
    vectors = network.parameters["words"]["embedding"]
    norms = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    return Meanings.of(vectors / jnp.maximum(norms, 1e-12))


def _f1_bleu(sentences: Sequences, corpus: CorpusTable) -> Array:
    """Quality against the training text, and diversity among all that this step scores."""
    everyone = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), gather_from_devices(sentences))

    def one(sentence: Sequences) -> Array:
        return f1_bleu(corpus_bleu_reward(sentence, corpus), self_bleu_reward(sentence, everyone))

    return jax.vmap(jax.vmap(one))(sentences)
