"""RL for style transfer, with or without self-imitation from a pool of successful transfers."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import (
    Algorithm,
    Batch,
    Example,
    Given,
    Groups,
    Lesson,
    Rollouts,
    Text,
    Weighted,
)
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import PolicySettings, advantages_of, roll_out, surrogate_loss
from nwsil.algorithms.pooled_wsil import PoolSettings, PoolState, pool_metrics
from nwsil.algorithms.replay_buffers import empty_pool, pool_sample
from nwsil.algorithms.reward_tables import BLEU_ALONE, load_rewards
from nwsil.algorithms.rewards import score
from nwsil.algorithms.style.autoencoder import style_margins
from nwsil.algorithms.text import read_text
from nwsil.algorithms.text_function import RolloutScorer, TextFunctionSettings
from nwsil.algorithms.wsil import Imitation, Variant, imitate
from nwsil.arrays import Metrics, PyTree, Sequences, is_any, mean, split_keys, take_rows
from nwsil.device_axis import batch_positions
from nwsil.models.style_gru import Restyling
from nwsil.schema import added, bounded


@dataclass(frozen=True)
class TransferSettings(PolicySettings):
    imitation: PoolSettings = PoolSettings()
    anchor_weight: float = bounded(0.0, at_least=0)
    style_temperature: float = bounded(1.0, above=0)
    reward: TextFunctionSettings = added(TextFunctionSettings())


class TransferState(NamedTuple):
    """`imitation` is None without self-imitation."""

    imitation: PoolState | None


def style_transfer(
    variant: Variant | None, settings: TransferSettings, context: Context
) -> Algorithm:
    """The policy gradient of `p(right style) * BLEU(output, source)`.

    That reward alone is highest for a copy that starts with "worst worst". So a sentence also
    loses `anchor_weight` times its NLL under the reference policy.

    A pool's entry is an output with its source and style. The classifier is fixed, so its score
    never goes stale.
    """
    how = Imitation(variant, settings.imitation) if variant else None
    by_nested = bool(variant and variant.nested and variant.direct)
    length = context.max_length

    def init(parameters: PyTree, inputs: int) -> TransferState:
        if not how:
            return TransferState(None)
        pool = empty_pool(settings.imitation.pool_size, length, input_size=length + 1)
        return TransferState(PoolState(pool, how.settings.schedule(settings.steps)))

    def choose_inputs(given: Given) -> Restyling:
        return _replay(how, given)[0] if how else given.batch.inputs

    def sample_and_recall(given: Given) -> Rollouts:
        sampling = given._replace(keys=split_keys(given.keys, 2)[:, 0])
        policy = settings.policy(given.network)
        greedy = settings.baseline == "greedy"
        rollouts = roll_out(sampling, policy, settings.samples, length, greedy=greedy)
        stored = _replay(how, given)[1] if how else None
        return rollouts._replace(sentences=rollouts.sentences._replace(stored=stored))

    def reward(given: Given, rollouts: Rollouts) -> Lesson:
        sentences = rollouts.sentences
        inputs = given.batch.inputs
        present = rollouts.samples.present
        policy = settings.policy(given.network)
        sources = Sequences(inputs.tokens[:, None], inputs.mask[:, None])
        bleu, nested, metrics, _ = score(given.tables, sentences, sources, nested=by_nested)
        margins = style_margins(given.network, sentences.joined(), inputs.style)
        right_style = jax.nn.sigmoid(margins / settings.style_temperature)
        extra, extra_metrics = _further_rewards(settings, given, sentences)
        quality = sentences.split(right_style * bleu.joined())
        scores = sentences.split(quality.joined() + extra)
        advantages, rl_metrics = advantages_of(scores, settings.baseline, present)
        transferred = sentences.split(right_style).samples > 0.5
        metrics |= rl_metrics | extra_metrics
        metrics["transferred"] = mean(transferred, present)
        metrics["source_bleu"] = mean(bleu.samples, present)
        if not how:
            return Lesson(rollouts, policy, Weighted(rollouts.samples, advantages), metrics)

        if by_nested:  # Without the first factor, a copy of the source would beat any transfer.
            scores = sentences.split(right_style * nested.joined() + extra)
        pool, schedule = given.state.imitation
        weighted, imitation_metrics = imitate(
            how,
            schedule,
            given.tables,
            sentences,
            advantages,
            scores=scores,
            quality=quality,
            text=Text(),
        )
        metrics |= imitation_metrics | pool_metrics(pool)
        offered = rollouts.samples, jnp.where(transferred, quality.samples, -jnp.inf), inputs
        return Lesson(rollouts, policy, weighted, metrics, offered)

    def update(state: TransferState, experience: PyTree, parameters: PyTree) -> TransferState:
        if not state.imitation:
            return state
        (pool, schedule), (samples, scores, inputs) = state.imitation, experience
        rows = jnp.repeat(jnp.column_stack([inputs.tokens, inputs.style]), scores.shape[1], 0)
        tokens, mask = (leaf.reshape(-1, length) for leaf in samples)
        pool = pool.add(tokens, mask, scores.ravel(), inputs=rows)
        return state._replace(imitation=PoolState(pool, schedule.advance()))

    def replay_sample(state: TransferState, example: Example) -> dict[str, Any] | None:
        text, imitation = context.detokenize, state.imitation
        return pool_sample(imitation.pool, text, lambda row: text(row[:-1])) if imitation else None

    function = settings.reward.text_function
    return Algorithm(
        surrogate_loss,
        sample_and_recall,
        reward,
        partial(read_text, function=_text_function(settings.reward, context)) if function else None,
        choose_inputs,
        needs_reference=bool(settings.anchor_weight),
        init=init,
        update=update,
        tables=load_rewards(BLEU_ALONE, context, nested=bool(variant and variant.nested)),
        replay_sample=replay_sample,
    )


def _further_rewards(
    settings: TransferSettings, given: Given, sentences: Groups
) -> tuple[Array, Metrics]:
    """The anchor and the user's reward on text, summed, for all groups side by side."""
    total = jnp.float32(0)
    metrics = {}
    present = sentences.samples.present
    if settings.anchor_weight:
        assert given.reference is not None
        encoded = given.reference.encode(given.batch.inputs)
        any_word = given.reference.policy(allow_unknown=True)
        nll = -given.reference.token_log_probs(encoded, sentences.joined(), any_word).sum(-1)
        total -= settings.anchor_weight * nll
        metrics["anchor_surprise"] = mean(sentences.split(nll).samples, present)
    if given.text.scores:
        total += jnp.nan_to_num(given.text.scores.total.joined())
        metrics |= given.text.scores.metrics
    return total, metrics


def _text_function(settings: TextFunctionSettings, context: Context) -> RolloutScorer:
    """Inputs may come from the pool, so they are read from their tokens."""

    def of_source(tokens: np.ndarray, style: int) -> dict[str, Any]:
        source = context.detokenize(tokens)
        return {"prompts": source, "references": [source], "styles": style}

    def columns(batch: Batch, row: int) -> dict[str, Any]:
        tokens, mask, style = take_rows(batch.inputs, row)
        return of_source(tokens[mask], int(style))

    one_word = of_source(np.array([len(context.vocabulary) - 1]), 0)
    return RolloutScorer(settings, context.detokenize, columns, one_word)


def _replay(how: Imitation, given: Given) -> tuple[Restyling, Sequences]:
    """The inputs of this update, and for each a stored output or an absent one.

    A stored output can only be compared with samples for the same source. So an imitation update
    replaces the batch's inputs by sources from the pool. The summed form replaces every second.
    """
    state: PoolState = given.state.imitation
    keys = split_keys(given.keys, 2)[:, 1]
    slots = jax.vmap(partial(state.pool.draw, count=1))(keys)
    stored, rows = state.pool.read(slots), state.pool.inputs[slots[:, 0]]
    every_second = batch_positions(len(keys)) % 2 == 0
    replayed = state.schedule.imitates if how.settings.form == "alternate" else every_second
    replayed &= stored.present[:, 0] & given.batch.present
    tokens, style = rows[:, :-1], rows[:, -1]
    ends = is_any(tokens, given.network.special.eos)
    sources = Restyling(tokens, jnp.cumsum(ends, 1) == ends, style)
    inputs = jax.vmap(lambda use, *both: jax.tree.map(partial(jnp.where, use), *both))(
        replayed, sources, given.batch.inputs
    )
    return inputs, stored._replace(mask=stored.mask & replayed[:, None, None])
