"""The rewards of a batch of sentences, by name."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import Sequences, divide, take_rows
from nwsil.errors import InputError
from nwsil.plugins import load_plugin, users_code
from nwsil.rewards.ngrams import NgramTable, bleu_reward, cider_reward
from nwsil.rewards.wasserstein import Lexicon, match_sets, pairwise_rewards
from nwsil.training.objective import Metrics, tally
from nwsil.training.settings import RewardSettings
from nwsil.transport.solvers import Solver

Reward = Callable[[Array, Array, Array, Array], Array]
"""One number for a sentence's tokens, its references, and the masks of the two."""


class RewardTables(NamedTuple):
    """What rewards look up. A table that the phase does not use is None."""

    ngrams: NgramTable | None
    lexicon: Lexicon | None


class Judge:
    """Rewards `[inputs, count]` of sentences against their input's references.

    It lives only while a step is traced, so that rewards which need the same transport problems
    share them. Each weight of `RewardSettings` names a property here.
    """

    def __init__(
        self,
        tables: RewardTables,
        solver: Solver,
        sentences: Sequences,
        references: Sequences,
        own_reward: Reward | None = None,
    ) -> None:
        self.tables, self.solver, self._own_reward = tables, solver, own_reward
        self.sentences, self.references = sentences, references
        self.metrics: Metrics = {}

    def against(self, sentences: Sequences, references: Sequences) -> "Judge":
        return Judge(self.tables, self.solver, sentences, references, self._own_reward)

    def mix(self, weights: RewardSettings, skip: int = 0) -> Array:
        """The weighted sum for all but each input's first `skip` sentences."""
        rest = slice(None), slice(skip, None)
        alone = self.against(take_rows(self.sentences, rest), self.references)

        def reward(name: str) -> Array:
            # Only transport is shared between sentences. Elsewhere the skipped ones cost nothing.
            return getattr(self, name)[rest] if "wasserstein" in name else getattr(alone, name)

        terms = (weight * reward(name) for name, weight in weights.weights.items())
        return reduce(operator.add, terms)

    @cached_property
    def cider(self) -> Array:
        assert self.tables.ngrams is not None
        return self._each(partial(cider_reward, table=self.tables.ngrams))

    @cached_property
    def bleu(self) -> Array:
        return self._each(partial(bleu_reward, smooth=True))

    @cached_property
    def own(self) -> Array:
        assert self._own_reward is not None
        return self._each(self._own_reward)

    @cached_property
    def wasserstein(self) -> Array:
        return divide(self.similarity.sum(-1), _words(self.references).present.sum(-1)[:, None])

    @cached_property
    def nested_wasserstein(self) -> Array:
        return (self.shares * self.similarity).sum(-1)

    @cached_property
    def similarity(self) -> Array:
        """`[inputs, count, references]` Wasserstein rewards."""
        assert self.tables.lexicon is not None
        xs, ys = _words(self.sentences), _words(self.references)
        rewards, errors = pairwise_rewards(self.tables.lexicon, xs, ys, solver=self.solver)
        self.metrics["transport_residual"] = tally(
            errors, xs.present[..., None] & ys.present[:, None]
        )
        return rewards

    @cached_property
    def shares(self) -> Array:
        """`[inputs, count, references]` nested plans, with rows that sum to 1."""
        xs, ys = _words(self.sentences).present, _words(self.references).present
        shares, errors = jax.vmap(match_sets)(self.similarity, xs, ys)
        self.metrics["nested_residual"] = tally(errors, xs.any(-1) & ys.any(-1))
        return shares

    def _each(self, reward: Reward) -> Array:
        (tokens, mask), (references, references_mask) = self.sentences, self.references
        return jax.vmap(jax.vmap(reward, (0, None, 0, None)))(
            tokens, references, mask, references_mask
        )


def load_reward(name: str, words: Sequence[str], length: int) -> Reward:
    """The user's reward, tried on shapes alone so that a fault shows before any training."""
    make = load_plugin(name, "reward.function")
    shapes = [(length,), (2, length + 1)]
    arguments = [jax.ShapeDtypeStruct(x, kind) for kind in (jnp.int32, bool) for x in shapes]
    with users_code(name, "config.reward.function"):
        reward = make(words)
        result = jax.eval_shape(reward, *arguments)
    if getattr(result, "shape", None) != ():
        raise InputError(f"The reward of {name} gives {result}. It must give one number.")
    return lambda *sentences: jnp.asarray(reward(*sentences), jnp.float32)


def _words(sentences: Sequences) -> Sequences:
    return sentences._replace(mask=sentences.mask & (sentences.tokens != marks.END))
