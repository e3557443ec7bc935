"""The rewards that algorithms share, for a batch of sentences against their inputs' references."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import meshes
from nwsil.algorithms.base import Groups, Text, Words
from nwsil.algorithms.reward_tables import Rewards, SentenceReward
from nwsil.arrays import LONG_SENTENCE, Metrics, Sequences, divide, is_any, mean, take_rows
from nwsil.data.tokenizers.sentence_splitting import LONGEST
from nwsil.rewards.ngrams import bleu_of_prefixes, cider_of_prefixes
from nwsil.rewards.wasserstein import Meanings, coverage_rewards, match_sets, pairwise_rewards
from nwsil.rewards.wasserstein_f import SentenceCuts, pairwise_f_rewards

_USUAL_LENGTH = 64
_NO_TEXT = Text()
_Counted = tuple[Array, Any, Metrics]


class Scores(NamedTuple):
    """`[batch, count]` rewards in each group: the task's weighted sum, and the nested reward.

    `judged` is false where a sentence is absent, or no reward applies to it. Its `task` reward is
    then the mean of the judged samples', which favours it as little as can be.
    """

    task: Groups
    nested: Groups
    metrics: Metrics
    judged: Groups


def score(
    rewards: Rewards,
    sentences: Groups,
    references: Sequences,
    text: Text = _NO_TEXT,
    *,
    nested: bool = False,
    skip_stored: bool = False,
    known_f: Array | None = None,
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
      known_f: `[batch, count, references]` Wasserstein-F, if the caller has it already.
    """
    weights = rewards.weights
    scored = _without_stored(sentences, skip_stored)
    lexicon, words = _in_word_ids(rewards, sentences, references, text)
    if known_f is None and rewards.roles is not None:
        groups = _without_stored(words.sentences, skip_stored and not rewards.nests_f)
        known_f = _f_rewards(rewards, lexicon, groups.joined(), words.references, text.cuts)
    total, nested_scores, metrics = _by_references(
        rewards, lexicon, words, known_f, nested, skip_stored
    )
    if rewards.user_reward:
        tokens = _one_eos(scored.joined(), rewards.token_eos)
        total += weights.own * _each(rewards.user_reward, tokens, references)
    is_answered = references.present.any(1, keepdims=True)
    if words.source:
        assert lexicon is not None and rewards.source_mass is not None
        covered = coverage_rewards(
            lexicon._replace(mass=rewards.source_mass),
            _without_eos(take_rows(words.source, jnp.s_[:, 0]), rewards),
            _without_eos(_without_stored(words.sentences, skip_stored).joined(), rewards),
        )
        total += weights.coverage * covered * is_answered
        metrics["coverage"] = mean(scored.split(covered).samples, sentences.samples.present)
    judged = scored.joined().present
    if text.scores:
        by_text = text.scores.total.joined()
        judged &= ~jnp.isnan(by_text) | (is_answered & bool(weights.compares or weights.coverage))
        total = jnp.where(judged, total + jnp.nan_to_num(by_text), 0)
        sums, counts = (scored.split(x).samples.sum(1, keepdims=True) for x in (total, judged))
        total = jnp.where(judged, total, divide(sums, counts))
        metrics |= text.scores.metrics
    return Scores(scored.split(total), nested_scores, metrics, scored.split(judged))


def resemblance(
    rewards: Rewards, sentences: Groups, text: Text, counted: Array, *, nested: bool
) -> tuple[Array, Array]:
    """Each sample's reward against each stored sentence, and the shares that average them.

    Both are `[batch, samples, stored]`. If `nested`, they are Wasserstein rewards and the plan
    between the two sets. Else they are the task's rewards, in equal shares. Only the
    `[batch, stored]` sentences that are `counted` get a share.
    """
    lexicon, words = _in_word_ids(rewards, sentences, sentences.stored, text)
    sides = words.sentences.samples, words.sentences.stored
    by_f = partial(_f_rewards, rewards, lexicon, *sides, text.stored_cuts)
    if nested:
        similarity = by_f() if rewards.nests_f else _match(rewards, lexicon, *sides)[0]
        stored = sides[1]._replace(mask=sides[1].mask & counted[..., None])
        return similarity, _nest(rewards, similarity, sides[0], stored)[0]

    def against(tokens: Sequences, as_words: Sequences | None, known_f: Array | None) -> Array:
        tokens, as_words = take_rows((tokens, as_words), jnp.s_[:, None])
        words = text.words and Words(
            Groups(samples=text.words.sentences.samples), as_words, None, text.words.vectors
        )
        known_f = None if known_f is None else known_f[..., None]
        samples = Groups(samples=sentences.samples)
        return score(rewards, samples, tokens, Text(words), known_f=known_f).task.samples

    stored_words = text.words and text.words.sentences.stored
    # The host cut the sentences of all slots at once, so Wasserstein-F takes them so too.
    all_f = None if rewards.roles is None else by_f()
    similarity = jax.vmap(against, (1, 1, 2), 2)(sentences.stored, stored_words, all_f)
    equal = divide(counted, counted.sum(1, keepdims=True))
    return similarity, jnp.broadcast_to(equal[:, None], similarity.shape)


def _in_word_ids(
    rewards: Rewards, sentences: Groups, references: Sequences, text: Text
) -> tuple[Meanings | None, Words]:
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
    lexicon: Meanings | None,
    words: Words,
    by_f: Array | None,
    nested: bool,
    skip_stored: bool,
) -> tuple[Array, Groups, Metrics]:
    """The built-in rewards' weighted sum for the scored groups, joined; and the nested rewards."""
    weights, sentences, references = rewards.weights, words.sentences, words.references
    nested = nested or bool(weights.nested_wasserstein)
    nests_f = nested and rewards.nests_f

    def of_scored(groups: Groups, values: Array) -> Array:
        return _without_stored(groups.split(values), skip_stored).joined()

    def mean_over_references(values: Array) -> Array:
        present = _without_eos(references, rewards).present
        return divide(values.sum(-1), present.sum(-1, keepdims=True))

    matches = bool(weights.wasserstein) or (nested and not nests_f)
    total, similarity, metrics = _by_length(
        partial(_count_and_match, rewards, lexicon, matches=matches, skip_stored=skip_stored),
        sentences,
        references,
    )
    if weights.wasserstein:
        total += weights.wasserstein * of_scored(sentences, mean_over_references(similarity))
    if by_f is not None:
        groups = _without_stored(sentences, skip_stored and not rewards.nests_f)
        total += weights.wasserstein_f * of_scored(groups, mean_over_references(by_f))
        similarity = by_f if nests_f else similarity
    if not nested:
        return total, Groups(), metrics
    shares, residual = _nest(rewards, similarity, sentences.joined(), references)
    by_nesting = (shares * similarity).sum(-1)
    if weights.nested_wasserstein:
        total += weights.nested_wasserstein * of_scored(sentences, by_nesting)
    return total, sentences.split(by_nesting), metrics | residual


def _by_length(
    of_batch: Callable[[Groups, Sequences], _Counted], sentences: Groups, references: Sequences
) -> _Counted:
    if max(references.mask.shape[-1], sentences.samples.mask.shape[-1]) <= LONG_SENTENCE:
        return of_batch(sentences, references)

    # Room for long text would slow all short text. So each input is scored at its own length.
    def of_input(texts: tuple[Groups, Sequences]) -> _Counted:
        texts = take_rows(texts, None)
        longest = jnp.maximum(texts[0].joined().lengths.max(), texts[1].lengths.max())
        return meshes.cond(
            longest > _USUAL_LENGTH,
            lambda: of_batch(*texts),
            lambda: of_batch(*take_rows(texts, jnp.s_[..., :_USUAL_LENGTH])),
        )

    total, similarity, metrics = jax.lax.map(of_input, (sentences, references))
    total, similarity = take_rows((total, similarity), jnp.s_[:, 0])
    return total, similarity, {name: pairs.sum(0) for name, pairs in metrics.items()}


def _count_and_match(
    rewards: Rewards,
    lexicon: Meanings | None,
    sentences: Groups,
    references: Sequences,
    *,
    matches: bool,
    skip_stored: bool,
) -> _Counted:
    """The weighted n-gram rewards of the scored groups; and if it `matches`, `_match` of all."""
    weights = rewards.weights
    ended = _one_eos(_without_stored(sentences, skip_stored).joined(), rewards.word_eos)
    total = jnp.zeros(ended.present.shape)
    if weights.cider:
        assert rewards.ngrams is not None
        cider = partial(cider_of_prefixes, table=rewards.ngrams)
        total += weights.cider * _each(cider, ended, references)
    if weights.bleu:
        total += weights.bleu * _each(partial(bleu_of_prefixes, smooth=True), ended, references)
    if not matches:
        return total, None, {}
    return total, *_match(rewards, lexicon, sentences.joined(), references)


def _match(
    rewards: Rewards, lexicon: Meanings | None, sentences: Sequences, references: Sequences
) -> tuple[Array, Metrics]:
    """`[batch, count, references]` Wasserstein rewards, and the solver's residual."""
    assert lexicon is not None
    xs = _without_eos(sentences, rewards)
    ys = _without_eos(references, rewards)
    similarity, errors = pairwise_rewards(lexicon, xs, ys, solver=rewards.solver)
    solved = xs.present[..., None] & ys.present[:, None]
    return similarity, {"transport_residual": mean(errors, solved)}


def _f_rewards(
    rewards: Rewards,
    lexicon: Meanings | None,
    sentences: Sequences,
    references: Sequences,
    cuts: SentenceCuts | None,
) -> Array:
    """`[batch, count, references]` Wasserstein-F."""
    assert lexicon is not None and rewards.roles is not None
    sides = _without_eos(sentences, rewards), _without_eos(references, rewards)
    longest = None if cuts is None else LONGEST
    return pairwise_f_rewards(lexicon, rewards.roles, *sides, cuts, longest=longest)


def _nest(
    rewards: Rewards, similarity: Array, sentences: Sequences, references: Sequences
) -> tuple[Array, Metrics]:
    """The plan between each input's two sets, with rows that sum to 1; and its residual."""
    x_present = _without_eos(sentences, rewards).present
    y_present = _without_eos(references, rewards).present
    shares, errors = jax.vmap(match_sets)(similarity, x_present, y_present)
    return shares, {"nested_residual": mean(errors, x_present.any(-1) & y_present.any(-1))}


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
