"""A phase's rewards: their weights, and the tables that they read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import TransportSettings
from nwsil.algorithms.text_function import TextFunctionSettings
from nwsil.data.tokenizers.sentence_splitting import NEGATIONS
from nwsil.errors import InputError
from nwsil.plugins import load_plugin, users_code
from nwsil.rewards.matching import unnormalised_masses
from nwsil.rewards.ngrams import NgramTable, ragged_ngram_table
from nwsil.rewards.wasserstein import Meanings
from nwsil.rewards.wasserstein_f import WordRoles
from nwsil.schema import added, bounded
from nwsil.transport.solvers import Solver

SentenceReward = Callable[[Array, Array, Array, Array], Array]
"""One number for a sentence's tokens, its references, and the masks of the two."""

FROM_THE_DATA = -1  # As the weight of coverage, since 0 turns it off.
# Summaries keep 0.3 of their source's words, and descriptions of fields 0.8 or more.
_KEPT_SHARES, _COVERAGE_WEIGHTS = (0.5, 0.9), (0.0, 6.0)


@dataclass(frozen=True)
class RewardSettings(TextFunctionSettings):
    cider: float = bounded(1.0, at_least=0)
    bleu: float = bounded(0.0, at_least=0)
    wasserstein: float = bounded(0.0, at_least=0)
    nested_wasserstein: float = bounded(0.0, at_least=0)
    own: float = bounded(0.0, at_least=0)  # The weight of the user's `function`.
    function: str = ""
    coverage: float = added(0.0, at_least=FROM_THE_DATA)
    wasserstein_f: float = added(0.0, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.own) != bool(self.function):
            raise InputError("{}function names your reward, and {}own is its weight. Set both.")
        if FROM_THE_DATA < self.coverage < 0:
            raise InputError("{}coverage is negative. Give a weight, or -1 to follow the data.")
        if not (self.compares or self.coverage or self.text_function):
            raise InputError("Every reward weighs 0. Give one a weight, such as {}cider=1.")

    @property
    def compares(self) -> bool:
        """Whether some reward takes any sentence as a reference."""
        by_transport = self.wasserstein, self.wasserstein_f, self.nested_wasserstein
        return any([self.cider, self.bleu, *by_transport, self.own])

    @property
    def text_alone(self) -> RewardSettings:
        """Without any reward but the user's functions on text."""
        own = {one.name: getattr(self, one.name) for one in fields(TextFunctionSettings)}
        return RewardSettings(cider=0.0, **own)

    @property
    def reads_words(self) -> bool:
        """Whether some built-in reward has a weight."""
        return any([self.cider, self.bleu, self.by_meaning])

    @property
    def by_meaning(self) -> bool:
        return any([self.wasserstein, self.wasserstein_f, self.nested_wasserstein, self.coverage])


BLEU_ALONE = RewardSettings(cider=0.0, bleu=1.0)


def coverage_weight(kept_share: float) -> float:
    """Leaving out a source's words is a fault only where the references keep most of them.

    >>> [coverage_weight(share) for share in (0.3, 0.7, 0.95)]
    [0.0, 3.0, 6.0]
    """
    return round(float(np.interp(kept_share, _KEPT_SHARES, _COVERAGE_WEIGHTS)), 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rewards:
    """A phase's rewards. The tables are this pytree's leaves, and None if they are not needed.

    The tables are indexed by word id. A model that writes words has those very ids.

    Attributes:
      ngrams: CIDEr's document frequencies.
      lexicon: the words' vectors and masses.
      source_mass: what each word of a source weighs in the coverage.
      weights: of each reward in the sum.
      solver: matches words.
      word_eos: the EOS among word ids.
      token_eos: the EOS among the model's tokens.
      user_reward: a compiled reward of the user's, on the model's tokens.
      roles: what Wasserstein-F knows of each word besides its vector.
      nests_f: whether the nested reward is built on Wasserstein-F.
    """

    ngrams: NgramTable | None
    lexicon: Meanings | None
    source_mass: Array | None
    weights: RewardSettings = field(metadata={"static": True})
    solver: Solver = field(metadata={"static": True})
    word_eos: tuple[int, ...] = field(metadata={"static": True})
    token_eos: tuple[int, ...] = field(metadata={"static": True})
    user_reward: SentenceReward | None = field(metadata={"static": True})
    roles: WordRoles | None = None
    nests_f: bool = field(default=False, metadata={"static": True})


def load_rewards(weights: RewardSettings, context: Context, *, nested: bool = False) -> Rewards:
    """With the tables that `weights` need, and those of the nested reward if asked."""
    text, transport, words = context.text, context.transport, context.text.reward_words
    if weights.coverage and not (words and words.has_sources):
        raise InputError(
            "reward.coverage compares words with those of a source, so it needs a text-to-text "
            "run with config.reward_units=words. Set it to 0 elsewhere."
        )
    by_meaning = nested or weights.by_meaning
    nests_f = nests_by_f(weights, transport, nested)
    by_f = nests_f or bool(weights.wasserstein_f)
    by_idf = by_meaning and transport.masses == "idf"
    ngrams = lexicon = roles = None
    if (weights.cider or by_idf or by_f) and words:
        ngrams = ragged_ngram_table(
            words.references.values, words.references.lengths, words.documents
        )
    elif weights.cider or by_idf or by_f:
        ngrams = text.ngram_table
    if by_meaning:
        idf = ngrams.word_idf if ngrams and by_idf else None
        lexicon = Meanings.of(words.vectors if words else text.word_vectors, idf)
        lexicon = lexicon if words else lexicon.with_table(len(context.vocabulary))
    name, vocabulary = weights.function, context.vocabulary
    if by_f:
        assert ngrams is not None and lexicon is not None
        spellings = (words.vocabulary if words else vocabulary).words
        roles = _word_roles(ngrams, spellings, len(lexicon.vectors))
    return Rewards(
        ngrams if weights.cider else None,
        lexicon,
        jnp.asarray(words.source_mass) if words and weights.coverage else None,
        weights,
        transport.word_solver(),
        (words.vocabulary if words else vocabulary).special.eos,
        vocabulary.special.eos,
        compiled_reward(name, vocabulary.words, context.max_length) if name else None,
        roles,
        nests_f,
    )


def nests_by_f(weights: RewardSettings, transport: TransportSettings, nested: bool) -> bool:
    """Whether a phase takes a nested reward, and builds it on Wasserstein-F."""
    return transport.inner == "wasserstein-f" and (nested or bool(weights.nested_wasserstein))


def _word_roles(ngrams: NgramTable, spellings: Sequence[str], size: int) -> WordRoles:
    unseen = float(ngrams.idf[-1])
    idf = np.pad(ngrams.word_idf, (0, size - len(ngrams.word_idf)), constant_values=unseen)
    # Subwords mark the start of a word.
    negates = [word.lstrip("\u2581\u0120").lower() in NEGATIONS for word in spellings]
    mass = unnormalised_masses(idf, unseen)
    return WordRoles(jnp.asarray(mass), jnp.asarray(np.pad(negates, (0, size - len(negates)))))


def compiled_reward(name: str, words: Sequence[str], length: int) -> SentenceReward:
    """Loads a user's compiled reward, and traces it, so that a fault shows before any training."""
    make = load_plugin(name, "reward.function")
    shapes = [(length,), (2, length + 1)]
    arguments = [jax.ShapeDtypeStruct(x, kind) for kind in (jnp.int32, bool) for x in shapes]
    with users_code(name, "config.reward.function"):
        reward = make(words)
        result = jax.eval_shape(reward, *arguments)
    if getattr(result, "shape", None) != ():
        raise InputError(f"The reward of {name} gives {result}. It must give one number.")
    return lambda *sentences: jnp.asarray(reward(*sentences), jnp.float32)
