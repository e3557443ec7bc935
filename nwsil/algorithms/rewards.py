"""The rewards that algorithms share, for a batch of sentences against their inputs' references."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Groups, Text, Words
from nwsil.algorithms.method import Context
from nwsil.algorithms.text_function import TextFunctionSettings
from nwsil.arrays import LONG_SENTENCE, Metrics, Sequences, divide, is_any, mean, take_rows
from nwsil.errors import InputError
from nwsil.plugins import load_plugin, users_code
from nwsil.rewards.ngrams import NgramTable, bleu_of_prefixes, cider_of_prefixes, ragged_ngram_table
from nwsil.rewards.wasserstein import Lexicon, coverage_rewards, match_sets, pairwise_rewards
from nwsil.schema import added, bounded
from nwsil.transport.solvers import Solver

_USUAL_LENGTH = 64
_NO_TEXT = Text()

SentenceReward = Callable[[Array, Array, Array, Array], Array]
"""One number for a sentence's tokens, its references, and the masks of the two."""


@dataclass(frozen=True)
class RewardSettings(TextFunctionSettings):
    cider: float = bounded(1.0, at_least=0)
    bleu: float = bounded(0.0, at_least=0)
    wasserstein: float = bounded(0.0, at_least=0)
    nested_wasserstein: float = bounded(0.0, at_least=0)
    own: float = bounded(0.0, at_least=0)  # The weight of the user's `function`.
    function: str = ""
    coverage: float = added(0.0, at_least=0)

    def __post_init__(self) -> None:
        if bool(self.own) != bool(self.function):
            raise InputError("{}function names your reward, and {}own is its weight. Set both.")
        if not (self.compares or self.coverage or self.text_function):
            raise InputError("Every reward weighs 0. Give one a weight, such as {}cider=1.")

    @property
    def compares(self) -> bool:
        """Whether some reward takes any sentence as a reference."""
        return any([self.cider, self.bleu, self.wasserstein, self.nested_wasserstein, self.own])

    @property
    def reads_words(self) -> bool:
        """Whether some built-in reward has a weight."""
        return any([self.cider, self.bleu, self.by_meaning])

    @property
    def by_meaning(self) -> bool:
        return any([self.wasserstein, self.nested_wasserstein, self.coverage])


BLEU_ALONE = RewardSettings(cider=0.0, bleu=1.0)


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
    """

    ngrams: NgramTable | None
    lexicon: Lexicon | None
    source_mass: Array | None
    weights: RewardSettings = field(metadata={"static": True})
    solver: Solver = field(metadata={"static": True})
    word_eos: tuple[int, ...] = field(metadata={"static": True})
    token_eos: tuple[int, ...] = field(metadata={"static": True})
    user_reward: SentenceReward | None = field(metadata={"static": True})


class Scores(NamedTuple):
    """`[batch, count]` rewards in each group: the task's weighted sum, and the nested reward."""

    task: Groups
    nested: Groups
    metrics: Metrics


def load_rewards(weights: RewardSettings, context: Context, *, nested: bool = False) -> Rewards:
    """With the tables that `weights` need, and those of the nested reward if asked."""
    text, transport, words = context.text, context.transport, context.text.reward_words
    if weights.coverage and not words:
        raise InputError(
            "reward.coverage compares words with those of a source, so it needs a text-to-text "
            "run with config.reward_units=words. Set it to 0 elsewhere."
        )
    by_meaning = nested or weights.by_meaning
    by_idf, ngrams, lexicon = by_meaning and transport.masses == "idf", None, None
    if (weights.cider or by_idf) and words:
        ngrams = ragged_ngram_table(
            words.references.values, words.references.lengths, words.documents
        )
    elif weights.cider or by_idf:
        ngrams = text.ngram_table
    if by_meaning:
        idf = ngrams.word_idf if ngrams and by_idf else None
        lexicon = Lexicon.of(words.vectors if words else text.word_vectors, idf)
    name, vocabulary = weights.function, context.vocabulary
    return Rewards(
        ngrams if weights.cider else None,
        lexicon,
        jnp.asarray(words.source_mass) if words and weights.coverage else None,
        weights,
        transport.word_solver(),
        (words.vocabulary if words else vocabulary).special.eos,
        vocabulary.special.eos,
        compiled_reward(name, vocabulary.words, context.max_length) if name else None,
    )


def score(
    rewards: Rewards,
    sentences: Groups,
    references: Sequences,
    text: Text = _NO_TEXT,
    *,
    nested: bool = False,
    skip_stored: bool = False,
) -> Scores:
    """Rewards each input's sentences against its references.

    A nested reward depends on the set that it is taken in, so all groups share one transport
    problem for each input. Only then can their rewards be compared.

    Args:
      rewards: from `load_rewards`.
      sentences: groups of `[batch, count, length]` sentences, in the model's tokens.
      references: `[batch, count, length]`, likewise.
      text: the same in word ids, if the tokens are not words; and the user's scores of the text.
      nested: whether the nested reward is wanted apart from the task's.
      skip_stored: spares the stored sentences the task's reward.
    """
    weights = rewards.weights
    scored = _without_stored(sentences, skip_stored)
    lexicon, words = _in_word_ids(rewards, sentences, references, text)
    task, nested_scores, metrics = _by_references(
        rewards, lexicon, words.sentences, words.references, nested, skip_stored
    )
    total = task.joined()
    if rewards.user_reward:
        tokens = _one_eos(scored.joined(), rewards.token_eos)
        total += weights.own * _each(rewards.user_reward, tokens, references)
    if text.scores:
        total += weights.text_weight * text.scores.joined()
        metrics["text_reward"] = mean(text.scores.samples, sentences.samples.present)
    if words.source:
        assert lexicon is not None and rewards.source_mass is not None
        covered = coverage_rewards(
            lexicon._replace(mass=rewards.source_mass),
            _without_eos(take_rows(words.source, jnp.s_[:, 0]), rewards),
            _without_eos(_without_stored(words.sentences, skip_stored).joined(), rewards),
        )
        total += weights.coverage * covered
        metrics["coverage"] = mean(scored.split(covered).samples, sentences.samples.present)
    return Scores(scored.split(total), nested_scores, metrics)


def resemblance(
    rewards: Rewards, sentences: Groups, text: Text, *, nested: bool
) -> tuple[Array, Array]:
    """Each sample's reward against each stored sentence, and the shares that average them.

    Both are `[batch, samples, stored]`. If `nested`, they are Wasserstein rewards and the plan
    between the two sets. Else they are the task's rewards, in equal shares.
    """
    stored_words = text.words and text.words.sentences.stored
    if nested:
        lexicon, words = _in_word_ids(rewards, sentences, sentences.stored, text)
        samples, stored = words.sentences.samples, words.sentences.stored
        similarity, shares, _ = _match(rewards, lexicon, samples, stored, nested=True)
        assert shares is not None
        return similarity, shares

    def against(slot: tuple[Sequences, Sequences | None]) -> Array:
        tokens, as_words = take_rows(slot, jnp.s_[:, None])
        words = text.words and Words(
            Groups(samples=text.words.sentences.samples), as_words, None, text.words.vectors
        )
        return score(rewards, Groups(samples=sentences.samples), tokens, Text(words)).task.samples

    similarity = jax.vmap(against, 1, 2)((sentences.stored, stored_words))
    present = sentences.stored.present
    equal = divide(present, present.sum(1, keepdims=True))
    return similarity, jnp.broadcast_to(equal[:, None], similarity.shape)


def _in_word_ids(
    rewards: Rewards, sentences: Groups, references: Sequences, text: Text
) -> tuple[Lexicon | None, Words]:
    """The lexicon with the vectors of this batch's new words, and the ids that index it."""
    if text.words is None:
        return rewards.lexicon, Words(sentences, references, None, jnp.zeros(0))
    if rewards.lexicon is None:
        return None, text.words
    inputs, slots, size = text.words.vectors.shape
    known = len(rewards.lexicon.vectors)

    def renumbered(group: Sequences) -> Sequences:
        """The host numbers each input's new words from `known`. Only `slots` have a vector."""
        slot = group.tokens - known
        block = jnp.where(slot < slots, jnp.arange(inputs)[:, None, None], inputs)
        return group._replace(tokens=group.tokens + jnp.where(slot < 0, 0, block * slots))

    groups = jax.tree.map(renumbered, text.words[:3], is_leaf=lambda x: isinstance(x, Sequences))
    lexicon = rewards.lexicon._replace(further=jnp.reshape(text.words.vectors, (-1, size)))
    return lexicon, Words._make([*groups, text.words.vectors])


def _by_references(
    rewards: Rewards,
    lexicon: Lexicon | None,
    sentences: Groups,
    references: Sequences,
    nested: bool,
    skip_stored: bool,
) -> Scores:
    of_batch = partial(_score, rewards, lexicon, nested=nested, skip_stored=skip_stored)
    if max(references.mask.shape[-1], sentences.samples.mask.shape[-1]) <= LONG_SENTENCE:
        return of_batch(sentences, references)

    # Room for long text would slow all short text. So each input is scored at its own length.
    def of_input(texts: tuple[Groups, Sequences]) -> Scores:
        texts = take_rows(texts, None)
        longest = jnp.maximum(texts[0].joined().lengths.max(), texts[1].lengths.max())
        return jax.lax.cond(
            longest > _USUAL_LENGTH,
            lambda: of_batch(*texts),
            lambda: of_batch(*take_rows(texts, jnp.s_[..., :_USUAL_LENGTH])),
        )

    task, nested_scores, metrics = jax.lax.map(of_input, (sentences, references))
    task, nested_scores = take_rows((task, nested_scores), jnp.s_[:, 0])
    return Scores(task, nested_scores, {name: pairs.sum(0) for name, pairs in metrics.items()})


def _score(
    rewards: Rewards,
    lexicon: Lexicon | None,
    sentences: Groups,
    references: Sequences,
    *,
    nested: bool,
    skip_stored: bool,
) -> Scores:
    weights = rewards.weights
    scored = _without_stored(sentences, skip_stored)
    ended = _one_eos(scored.joined(), rewards.word_eos)

    def of_scored(values: Array) -> Array:
        return _without_stored(sentences.split(values), skip_stored).joined()

    total = jnp.zeros(ended.present.shape)
    if weights.cider:
        assert rewards.ngrams is not None
        cider = partial(cider_of_prefixes, table=rewards.ngrams)
        total += weights.cider * _each(cider, ended, references)
    if weights.bleu:
        total += weights.bleu * _each(partial(bleu_of_prefixes, smooth=True), ended, references)
    nested = nested or bool(weights.nested_wasserstein)
    if not (nested or weights.wasserstein):
        return Scores(scored.split(total), Groups(), {})

    similarity, shares, metrics = _match(
        rewards, lexicon, sentences.joined(), references, nested=nested
    )
    if weights.wasserstein:
        count = _without_eos(references, rewards).present.sum(-1, keepdims=True)
        total += weights.wasserstein * of_scored(divide(similarity.sum(-1), count))
    if shares is None:
        return Scores(scored.split(total), Groups(), metrics)
    by_nesting = (shares * similarity).sum(-1)
    if weights.nested_wasserstein:
        total += weights.nested_wasserstein * of_scored(by_nesting)
    return Scores(scored.split(total), sentences.split(by_nesting), metrics)


def _match(
    rewards: Rewards,
    lexicon: Lexicon | None,
    sentences: Sequences,
    references: Sequences,
    *,
    nested: bool,
) -> tuple[Array, Array | None, Metrics]:
    """Transport between each input's `[batch, count, length]` sentences and its references.

    Returns:
      `[batch, count, references]` Wasserstein rewards; if `nested`, the plan between the two sets
      in the same shape, with rows that sum to 1; and the solvers' residuals.
    """
    assert lexicon is not None
    xs = _without_eos(sentences, rewards)
    ys = _without_eos(references, rewards)
    similarity, errors = pairwise_rewards(lexicon, xs, ys, solver=rewards.solver)
    metrics = {"transport_residual": mean(errors, xs.present[..., None] & ys.present[:, None])}
    if not nested:
        return similarity, None, metrics
    shares, errors = jax.vmap(match_sets)(similarity, xs.present, ys.present)
    solved = xs.present.any(-1) & ys.present.any(-1)
    return similarity, shares, metrics | {"nested_residual": mean(errors, solved)}


def _each(reward: SentenceReward, sentences: Sequences, references: Sequences) -> Array:
    """`[batch, count]` rewards. An input without references, which pads its batch, gets 0."""
    of_input = jax.vmap(reward, (0, None, 0, None))
    found = jax.vmap(of_input)(sentences.tokens, references.tokens, sentences.mask, references.mask)
    return jnp.where(references.present.any(1, keepdims=True), found, 0)


def _without_stored(groups: Groups, skip: bool) -> Groups:
    return groups._replace(stored=None) if skip else groups


def _without_eos(sentences: Sequences, rewards: Rewards) -> Sequences:
    return sentences._replace(mask=sentences.mask & ~is_any(sentences.tokens, rewards.word_eos))


def _one_eos(sentences: Sequences, eos: tuple[int, ...]) -> Sequences:
    """N-grams count EOS as a word, so every sentence must end as the references do."""
    for other in eos[1:]:
        tokens = jnp.where(sentences.tokens == other, eos[0], sentences.tokens)
        sentences = sentences._replace(tokens=tokens)
    return sentences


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
