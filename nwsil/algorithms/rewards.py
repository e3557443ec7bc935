"""The rewards that algorithms share, for a batch of sentences against their inputs' references."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.algorithms.base import Groups
from nwsil.algorithms.method import Context
from nwsil.algorithms.text_function import TextFunction, TextFunctionSettings
from nwsil.arrays import LONG_SENTENCE, Metrics, Sequences, divide, is_any, mean, take_rows
from nwsil.data.reward_words import RewardWords, room
from nwsil.errors import InputError
from nwsil.host_call import on_host
from nwsil.plugins import load_plugin, users_code
from nwsil.rewards.ngrams import NgramTable, bleu_of_prefixes, cider_of_prefixes, ragged_ngram_table
from nwsil.rewards.wasserstein import Lexicon, coverage_rewards, match_sets, pairwise_rewards
from nwsil.schema import added, bounded
from nwsil.transport.solvers import Solver

if TYPE_CHECKING:  # `wsil_step` is part of the library, which loads no Flax.
    from nwsil.models.source import Source

_USUAL_LENGTH = 48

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


BLEU_ALONE = RewardSettings(cider=0.0, bleu=1.0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rewards:
    """A phase's rewards. The tables are this pytree's leaves, and None if they are not needed."""

    ngrams: NgramTable | None
    lexicon: Lexicon | None
    source_mass: Array | None
    weights: RewardSettings = field(metadata={"static": True})
    solver: Solver = field(metadata={"static": True})
    eos: tuple[int, ...] = field(metadata={"static": True})
    user_reward: SentenceReward | None = field(metadata={"static": True})
    words: RewardWords | None = field(metadata={"static": True})  # If so, the tables are theirs.
    text_function: TextFunction | None = field(default=None, metadata={"static": True})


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
    by_meaning = nested or weights.wasserstein or weights.nested_wasserstein or weights.coverage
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
        vocabulary.special.eos,
        compiled_reward(name, vocabulary.words, context.max_length) if name else None,
        words,
        _text_function(weights, context) if weights.text_function else None,
    )


def score(
    rewards: Rewards,
    sentences: Groups,
    references: Sequences,
    sources: Source | None = None,
    ids: ArrayLike | None = None,
    *,
    nested: bool = False,
    skip_stored: bool = False,
) -> Scores:
    """Rewards each input's sentences against its references.

    A nested reward depends on the set that it is taken in, so all groups share one transport
    problem for each input. Only then can their rewards be compared.

    Args:
      rewards: from `load_rewards`.
      sentences: groups of `[batch, count, length]` sentences.
      references: `[batch, count, length]`.
      sources: the batch's inputs. Without them, coverage is left out.
      ids: the batch's. Without them, the user's reward on text is left out.
      nested: whether the nested reward is wanted apart from the task's.
      skip_stored: spares the stored sentences the task's reward.
    """

    def scored(groups: Groups) -> Groups:
        return groups._replace(stored=None) if skip_stored else groups

    weights, terms, source, more = rewards.weights, [], None, {}
    if rewards.user_reward:  # It is written for the model's tokens.
        tokens = _one_eos(rewards, scored(sentences).joined())
        terms.append(weights.own * _each(rewards.user_reward, tokens, references))
    if (function := rewards.text_function) and ids is not None:
        by_text = function(scored(sentences).joined(), ids)
        terms.append(function.weight * by_text)
        more["text_reward"] = mean(scored(sentences).split(by_text).samples)
    if weights.coverage and sources:
        source = Sequences(jnp.asarray(sources.tokens)[:, None], sources.mask[:, None])
    if rewards.words:
        rewards, (words, references, source) = _in_words(
            rewards, sentences.joined(), references, source
        )
        sentences = sentences.split(words)
    if source:
        assert rewards.lexicon is not None and rewards.source_mass is not None
        lexicon = rewards.lexicon._replace(mass=rewards.source_mass)
        source, words = (_words(rewards, x) for x in (source, scored(sentences).joined()))
        covered = coverage_rewards(lexicon, take_rows(source, jnp.s_[:, 0]), words)
        terms.append(weights.coverage * covered)
        more["coverage"] = mean(scored(sentences).split(covered).samples)
    task, nested_scores, metrics = _by_references(
        rewards, sentences, references, nested, skip_stored
    )
    return Scores(task.split(sum(terms, task.joined())), nested_scores, metrics | more)


def _by_references(
    rewards: Rewards, sentences: Groups, references: Sequences, nested: bool, skip_stored: bool
) -> Scores:
    of_batch = partial(_score, rewards, nested=nested, skip_stored=skip_stored)
    if references.mask.shape[-1] <= LONG_SENTENCE:
        return of_batch(sentences, references)

    # One very long reference pads all others of its batch. They are spared that, input by input.
    def of_input(both: tuple[Groups, Sequences]) -> Scores:
        sentences, references = take_rows(both, None)
        return jax.lax.cond(
            references.mask[..., _USUAL_LENGTH:].any(),
            lambda: of_batch(sentences, references),
            lambda: of_batch(sentences, take_rows(references, jnp.s_[..., :_USUAL_LENGTH])),
        )

    task, nested_scores, metrics = jax.lax.map(of_input, (sentences, references))
    task, nested_scores = take_rows((task, nested_scores), jnp.s_[:, 0])
    return Scores(task, nested_scores, {name: pairs.sum(0) for name, pairs in metrics.items()})


def _score(
    rewards: Rewards, sentences: Groups, references: Sequences, *, nested: bool, skip_stored: bool
) -> Scores:
    weights, nested_scores = rewards.weights, Groups()
    metrics: Metrics = {}
    scored = sentences._replace(stored=None) if skip_stored else sentences
    each = partial(_each, sentences=_one_eos(rewards, scored.joined()), references=references)

    def of_scored(groups: Groups) -> Array:
        return (groups._replace(stored=None) if skip_stored else groups).joined()

    terms = [jnp.zeros(scored.joined().present.shape)]
    if weights.cider:
        assert rewards.ngrams is not None
        terms.append(weights.cider * each(partial(cider_of_prefixes, table=rewards.ngrams)))
    if weights.bleu:
        terms.append(weights.bleu * each(partial(bleu_of_prefixes, smooth=True)))
    nested = nested or bool(weights.nested_wasserstein)
    if nested or weights.wasserstein:
        similarity, shares, metrics = match(rewards, sentences.joined(), references, nested=nested)
        if weights.wasserstein:
            plain = divide(similarity.sum(-1), _words(rewards, references).present.sum(-1)[:, None])
            terms.append(weights.wasserstein * of_scored(sentences.split(plain)))
        if nested:
            nested_scores = sentences.split((shares * similarity).sum(-1))
        if weights.nested_wasserstein:
            terms.append(weights.nested_wasserstein * of_scored(nested_scores))
    return Scores(scored.split(sum(terms[1:], terms[0])), nested_scores, metrics)


def match(
    rewards: Rewards, sentences: Sequences, references: Sequences, *, nested: bool
) -> tuple[Array, Any, Metrics]:
    """Transport between each input's `[batch, count, length]` sentences and its references.

    Returns:
      `[batch, count, references]` Wasserstein rewards; if `nested`, the plan between the two sets
      in the same shape, with rows that sum to 1; and the solvers' residuals.
    """
    if rewards.words:
        rewards, (sentences, references, _) = _in_words(rewards, sentences, references)
    assert rewards.lexicon is not None
    xs, ys = _words(rewards, sentences), _words(rewards, references)
    similarity, errors = pairwise_rewards(rewards.lexicon, xs, ys, solver=rewards.solver)
    metrics = {"transport_residual": mean(errors, xs.present[..., None] & ys.present[:, None])}
    if not nested:
        return similarity, None, metrics
    shares, errors = jax.vmap(match_sets)(similarity, xs.present, ys.present)
    solved = xs.present.any(-1) & ys.present.any(-1)
    return similarity, shares, metrics | {"nested_residual": mean(errors, solved)}


def _in_words(
    rewards: Rewards, sentences: Sequences, references: Sequences, source: Sequences | None = None
) -> tuple[Rewards, list[Any]]:
    """The rewards of word ids, and the three groups as such. The step waits for the host here."""
    words, lexicon, sources = rewards.words, rewards.lexicon, [source] if source else []
    assert words is not None
    inputs, _, length = sentences.mask.shape
    slots, width = (length, lexicon.vectors.shape[1]) if lexicon else (0, 0)

    def shapes(group: Sequences) -> tuple[jax.ShapeDtypeStruct, ...]:
        shape = *group.mask.shape[:-1], room(group.mask.shape[-1])
        return tuple(jax.ShapeDtypeStruct(shape, kind) for kind in (jnp.int32, bool))

    found, further = on_host(
        partial(words.convert, slots),
        (
            list(map(shapes, [sentences, references, *sources])),
            jax.ShapeDtypeStruct((inputs * slots, width), jnp.float32),
        ),
        [sentences, references],
        sources,
    )
    lexicon = lexicon and lexicon._replace(further=further)
    rewards = replace(rewards, lexicon=lexicon, eos=words.vocabulary.special.eos, words=None)
    return rewards, [Sequences(*group) for group in found] + [None] * (not source)


def _each(reward: SentenceReward, sentences: Sequences, references: Sequences) -> Array:
    of_input = jax.vmap(reward, (0, None, 0, None))
    return jax.vmap(of_input)(sentences.tokens, references.tokens, sentences.mask, references.mask)


def _words(rewards: Rewards, sentences: Sequences) -> Sequences:
    return sentences._replace(mask=sentences.mask & ~is_any(sentences.tokens, rewards.eos))


def _one_eos(rewards: Rewards, sentences: Sequences) -> Sequences:
    """N-grams count EOS as a word, so every sentence must end as the references do."""
    for other in rewards.eos[1:]:
        tokens = jnp.where(sentences.tokens == other, rewards.eos[0], sentences.tokens)
        sentences = sentences._replace(tokens=tokens)
    return sentences


def _text_function(settings: RewardSettings, context: Context) -> TextFunction:
    def columns(number: int) -> dict[str, Any]:
        assert context.example is not None
        source, references = context.example(int(number))
        return {"prompts": source, "references": list(references)}

    return TextFunction(settings, context.detokenize, columns, 0)


def compiled_reward(name: str, words: Sequence[str], length: int) -> SentenceReward:
    """It is tried on shapes alone, so that a fault shows before any training."""
    make = load_plugin(name, "reward.function")
    shapes = [(length,), (2, length + 1)]
    arguments = [jax.ShapeDtypeStruct(x, kind) for kind in (jnp.int32, bool) for x in shapes]
    with users_code(name, "config.reward.function"):
        reward = make(words)
        result = jax.eval_shape(reward, *arguments)
    if getattr(result, "shape", None) != ():
        raise InputError(f"The reward of {name} gives {result}. It must give one number.")
    return lambda *sentences: jnp.asarray(reward(*sentences), jnp.float32)
