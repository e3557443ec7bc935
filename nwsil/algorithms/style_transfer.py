"""RL for style transfer, with or without self-imitation from a pool of successful transfers."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.autoencoder import style_margins
from nwsil.algorithms.base import Algorithm, Aux, Batch, Example, Rollout, Weighted, batch_positions
from nwsil.algorithms.method import Context
from nwsil.algorithms.policy_gradient import PolicySettings, advantages_of, roll_out, surrogate_loss
from nwsil.algorithms.pooled_wsil import PoolSettings, PoolState, pool_metrics
from nwsil.algorithms.replay_buffers import empty_pool, pool_sample
from nwsil.algorithms.rewards import BLEU_ALONE, Rewards, load_rewards, score
from nwsil.algorithms.text_function import TextFunction, TextFunctionSettings
from nwsil.algorithms.wsil import Imitation, Variant, imitate
from nwsil.arrays import PyTree, Sequences, is_any, mean, split_keys
from nwsil.models.generator import Network, split_discriminator
from nwsil.models.style_gru import Restyling
from nwsil.schema import added, bounded


@dataclass(frozen=True)
class TransferSettings(PolicySettings):
    imitation: PoolSettings = PoolSettings()
    anchor_weight: float = bounded(0.0, at_least=0)
    style_temperature: float = bounded(1.0, above=0)
    reward: TextFunctionSettings = added(TextFunctionSettings())


class TransferState(NamedTuple):
    """`reference_policy` is the generator at the phase's start. What is not used is None."""

    reference_policy: PyTree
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
    by_nested, length = bool(variant and variant.nested and variant.direct), context.max_length
    shape, greedy = (settings.samples, length), settings.baseline == "greedy"
    by_text = _text_function(settings.reward, context) if settings.reward.text_function else None

    def init(parameters: PyTree, inputs: int) -> TransferState:
        reference = split_discriminator(parameters)[0] if settings.anchor_weight else None
        if not how:
            return TransferState(reference, None)
        pool = empty_pool(settings.imitation.pool_size, length, input_size=length + 1)
        return TransferState(reference, PoolState(pool, how.settings.schedule(settings.steps)))

    def loss(
        network: Network, rewards: Rewards, state: TransferState, batch: Batch, keys: Array
    ) -> tuple[Array, Aux]:
        inputs, stored, (sample_keys, pool_keys) = batch.inputs, None, split_keys(keys, 2).T
        if how and state.imitation:
            inputs, stored = _replay(how, state.imitation, inputs, rewards.eos, pool_keys)
        encoded, policy = network.encode(inputs), settings.policy(network)
        samples, sentences = roll_out(network, encoded, policy, sample_keys, shape, greedy=greedy)
        sentences, rollout = sentences._replace(stored=stored), Rollout(inputs, policy, samples)

        sources = Sequences(inputs.tokens[:, None], inputs.mask[:, None])
        joined = sentences.joined()
        bleu, nested, metrics = score(rewards, sentences, sources, nested=by_nested)
        margins = style_margins(network.frozen(), joined, inputs.style)
        right_style, nll = jax.nn.sigmoid(margins / settings.style_temperature), jnp.float32(0)
        if state.reference_policy:
            reference = network._replace(parameters=state.reference_policy)
            any_word = reference.policy(allow_unknown=True)
            nll = -reference.token_log_probs(reference.encode(inputs), joined, any_word).sum(-1)
            metrics["anchor_surprise"] = mean(sentences.split(nll).samples)
        extra = -settings.anchor_weight * nll
        if by_text:
            extra += by_text.weight * (of_text := by_text(joined, inputs))
            metrics["text_reward"] = mean(sentences.split(of_text).samples)
        quality = sentences.split(right_style * bleu.joined())
        scores = sentences.split(quality.joined() + extra)
        advantages, rl_metrics = advantages_of(scores, settings.baseline)
        transferred = sentences.split(right_style).samples > 0.5
        metrics |= rl_metrics
        metrics |= {"transferred": mean(transferred), "source_bleu": mean(bleu.samples)}
        if not (how and state.imitation):
            weighted = Weighted(sentences.samples, advantages)
            return surrogate_loss(network, encoded, rollout, weighted, metrics)

        if by_nested:  # Without the first factor, a copy of the source would beat any transfer.
            scores = sentences.split(right_style * nested.joined() + extra)
        pool, schedule = state.imitation
        weighted, imitation_metrics = imitate(
            how, schedule, rewards, sentences, advantages, scores=scores, quality=quality
        )
        metrics |= imitation_metrics | pool_metrics(pool)
        offered = sentences.samples, jnp.where(transferred, quality.samples, -jnp.inf), inputs
        return surrogate_loss(network, encoded, rollout, weighted, metrics, offered)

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

    rewards = load_rewards(BLEU_ALONE, context, nested=bool(variant and variant.nested))
    return Algorithm(loss, init, update, rewards, replay_sample=replay_sample)


def _text_function(settings: TextFunctionSettings, context: Context) -> TextFunction:
    """Inputs may come from the pool, so they are read from their tokens."""

    def columns(one: Restyling) -> dict[str, Any]:
        source = context.detokenize(np.asarray(one.tokens[one.mask]))
        return {"prompts": source, "references": [source], "styles": int(one.style)}

    word: Any = np.array([len(context.vocabulary) - 1])
    return TextFunction(
        settings, context.detokenize, columns, Restyling(word, word > 0, word[0] * 0)
    )


def _replay(
    how: Imitation, state: PoolState, inputs: Restyling, eos: tuple[int, ...], keys: Array
) -> tuple[Restyling, Sequences]:
    """The inputs of this update, and for each a stored output or an absent one.

    A stored output can only be compared with samples for the same source. So an imitation update
    replaces the batch's inputs by sources from the pool. The summed form replaces every second.
    """
    slots = jax.vmap(partial(state.pool.draw, count=1))(keys)
    stored, rows = state.pool.read(slots), state.pool.inputs[slots[:, 0]]
    every_second = batch_positions(len(keys)) % 2 == 0
    replayed = state.schedule.imitates if how.settings.form == "alternate" else every_second
    replayed &= stored.present[:, 0]
    tokens, style = rows[:, :-1], rows[:, -1]
    ends = is_any(tokens, eos)
    sources = Restyling(tokens, jnp.cumsum(ends, 1) == ends, style)
    inputs = jax.vmap(lambda use, *both: jax.tree.map(partial(jnp.where, use), *both))(
        replayed, sources, inputs
    )
    return inputs, stored._replace(mask=stored.mask & replayed[:, None, None])
