"""The Wasserstein reward as a metric on text."""

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged
from nwsil.evaluation.idf import IdfTable
from nwsil.rewards.word_transport import Lexicon, pairwise_rewards
from nwsil.transport.ipot import stacked_ipot
from nwsil.transport.nested import match_sets

Groups = Sequence[Sequence[Sequence[str]]]
"""For each item, sentences of words."""

_ITEMS_PER_CALL = 128
# Fixed, and more exact than in training, so that scores do not move with a run's settings.
_pairwise = jax.jit(
    partial(pairwise_rewards, solver=partial(stacked_ipot, beta=0.5, iterations=150))
)


def wasserstein_scores(
    names: Collection[str],
    outputs: Groups,
    references: Groups,
    vectors_of: Callable[[list[str]], np.ndarray],
    table: IdfTable,
) -> dict[str, np.ndarray]:
    """Each item's score for the metrics in `names`. docs/scoring.md defines them.

    All items have equally many outputs.
    """
    words = sorted(set().union(*itertools.chain(*outputs, *references)))
    ids = {word: index for index, word in enumerate(words)}
    # Rounded shapes let every validation and the test share one compiled program.
    spare = _rounded(len(words), 16384) - len(words)
    vectors = jnp.asarray(np.pad(vectors_of(words), ((0, spare), (0, 0))))
    uniform, weighted = (
        Lexicon(vectors, jnp.asarray(np.pad(mass, (0, spare)), jnp.float32))
        for mass in (np.ones(len(words)), table.weights(words))
    )
    xs, ys = (_Encoded(groups, ids) for groups in (outputs, references))

    def mean(rewards: np.ndarray) -> np.ndarray:
        return rewards.mean(1).sum(1) / ys.groups.lengths

    scores = {}
    if {"Wasserstein", "Nested-Wasserstein"} & set(names):
        rewards = _rewards(uniform, xs, ys)
        scores["Wasserstein"] = scores["Nested-Wasserstein"] = mean(rewards)
        if "Nested-Wasserstein" in names and rewards.shape[1] > 1:
            # An empty output takes its share of the references, at no reward.
            present = np.arange(rewards.shape[2]) < ys.groups.lengths[:, None]
            sets = rewards, np.ones(rewards.shape[:2], bool), present
            shares, _ = jax.vmap(match_sets)(*map(jnp.asarray, sets))
            scores["Nested-Wasserstein"] = (np.asarray(shares) * rewards).sum(2).mean(1)
    if "Wasserstein-IDF" in names:
        scores["Wasserstein-IDF"] = mean(_rewards(weighted, xs, ys))
    if "Wasserstein-Pooled" in names:
        pooled = _Encoded([[list(itertools.chain(*group))] for group in references], ids)
        scores["Wasserstein-Pooled"] = _rewards(weighted, xs, pooled).mean(1)[:, 0]
    return {name: scores[name] for name in names}


class _Encoded:
    def __init__(self, groups: Groups, ids: dict[str, int]) -> None:
        self.sentences = Ragged.of([[ids[w] for w in words] for one in groups for words in one])
        self.groups = Ragged.ranges([len(group) for group in groups])
        self.longest = np.maximum.reduceat(self.sentences.lengths, self.groups.offsets[:-1])

    def padded(self, items: np.ndarray, real: np.ndarray, count: int, length: int) -> Sequences:
        rows, present = self.groups.padded(items, count, real)
        return Sequences(*self.sentences.padded(rows, length, present))


def _rewards(lexicon: Lexicon, xs: _Encoded, ys: _Encoded) -> np.ndarray:
    """`[items, outputs, references]`. Items go by length, so that a long one slows few others."""
    count, most = xs.groups.lengths.max(), ys.groups.lengths.max()
    rewards = np.zeros((len(xs.longest), count, 1 if most == 1 else _rounded(most, 8)))
    order = np.argsort(np.maximum(xs.longest, ys.longest), kind="stable")
    for first in range(0, len(order), _ITEMS_PER_CALL):
        places = first + np.arange(_ITEMS_PER_CALL)
        real, items = places < len(order), order[np.minimum(places, len(order) - 1)]
        own = xs.padded(items, real, count, _rounded(xs.longest[items].max(), 24))
        others = ys.padded(items, real, rewards.shape[2], _rounded(ys.longest[items].max(), 64))
        rewards[items[real]] = np.asarray(_pairwise(lexicon, own, others)[0])[real]
    return rewards


def _rounded(size: int, least: int) -> int:
    """`least` times a power of two."""
    return least << (max(-(-int(size) // least), 1) - 1).bit_length()
