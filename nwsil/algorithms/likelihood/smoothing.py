"""Loss smoothing: token-level, sequence-level and both (Elbayad et al., 2018)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Given, Groups, Rollouts
from nwsil.algorithms.likelihood import neighbours
from nwsil.algorithms.method import Context
from nwsil.algorithms.reward_tables import BLEU_ALONE, Rewards, RewardSettings, load_rewards
from nwsil.algorithms.rewards import score
from nwsil.algorithms.settings import PhaseSettings
from nwsil.algorithms.text import text_reader
from nwsil.arrays import Metrics, Sequences, join, mean, only_where, ratio, take_rows
from nwsil.device_axis import DEVICE_AXIS
from nwsil.errors import InputError
from nwsil.objectives.likelihood import Targets, weighted_nll
from nwsil.objectives.sequence_smoothing import expected_targets, importance_weights
from nwsil.objectives.token_smoothing import smooth_by_table, smooth_uniformly
from nwsil.objectives.token_table import (
    LARGEST_DENSE_VOCABULARY,
    NEAR_WORDS,
    TokenTable,
    sparse_table_of,
    token_table,
)
from nwsil.packing import Packing
from nwsil.schema import bounded

_REWARDS = {"cider": RewardSettings(), "bleu": BLEU_ALONE}
_SEQUENCE_LOSS = re.compile(
    r"(?:(?P<token>tok|uniform)-)?seq(?:-(?P<form>lazy|closed))?"
    r"(?:-(?P<reward>bleu|cider))?(?:-(?P<sampler>hamming|edit|similar))?"
    r"-(?P<support>all|batch|refs)"
)


class Loss(NamedTuple):
    """The parts of a loss's name. A part that the loss lacks is empty."""

    token: str = ""
    form: str = ""
    reward: str = ""
    sampler: str = ""
    support: str = ""

    @classmethod
    def named(cls, name: str) -> "Loss":
        """
        >>> Loss.named("tok-seq-cider-refs")
        Loss(token='tok', form='', reward='cider', sampler='hamming', support='refs')
        """
        if name in ("mle", "uniform", "tok"):
            return cls(token=name.removeprefix("mle"))
        match = _SEQUENCE_LOSS.fullmatch(name)
        if not match or not (match["reward"] or match["sampler"]):
            raise InputError(
                f"{{}}loss is {name!r}. Write mle, uniform, tok or "
                "[tok-]seq[-lazy|-closed]-DISTANCE-SUPPORT, where DISTANCE is hamming, edit, "
                "similar, bleu or cider and SUPPORT is all, batch or refs: tok-seq-cider-refs."
            )
        return cls(**match.groupdict("") | {"sampler": match["sampler"] or "hamming"})


@dataclass(frozen=True)
class TokenSettings:
    alpha: float = bounded(0.3, at_least=0, at_most=1)
    tau: float = bounded(0.045, above=0)
    rare_weight: float = bounded(1.0, at_least=0)
    top_k: int = bounded(0, at_least=0)
    uniform_alpha: float = bounded(0.1, at_least=0, at_most=1)


@dataclass(frozen=True)
class SmoothingSettings(PhaseSettings):
    objective: str = "smoothed"
    loss: str = "tok"
    token: TokenSettings = TokenSettings()
    sequence: neighbours.SequenceSettings = neighbours.SequenceSettings()

    @property
    def label(self) -> str:
        return self.loss

    @property
    def reads_references(self) -> bool:
        loss = Loss.named(self.loss)
        return bool(loss.reward) or loss.support == "refs"

    @property
    def takes_loss_mask(self) -> bool:
        return not Loss.named(self.loss).sampler

    def for_large_vocabulary(self) -> "SmoothingSettings":
        return replace(self, token=replace(self.token, top_k=self.token.top_k or NEAR_WORDS))

    def __post_init__(self) -> None:
        loss = Loss.named(self.loss)
        if loss.form == "closed" and (loss.reward or loss.sampler != "hamming"):
            raise InputError("Only Hamming distance has a closed form. Write lazy in {}loss.")
        if loss.reward and self.sequence.samples == 1:
            raise InputError(
                f"One sample always weighs 1, so {loss.reward} would change nothing. "
                "Raise {}sequence.samples."
            )
        if loss.reward and loss.sampler == "edit" and self.sequence.weights == "ratio":
            raise InputError(
                "The edit sampler cannot tell a sentence's probability. "
                "Set {}sequence.weights=reward."
            )


class Tables(NamedTuple):
    """The token-level targets, the proposal of the `similar` sampler, and BLEU or CIDEr."""

    token: TokenTable | None
    similar: TokenTable | None
    rewards: Rewards | None


def smoothing(settings: SmoothingSettings, context: Context) -> Algorithm:
    parts, token, size = Loss.named(settings.loss), settings.token, len(context.vocabulary)
    if parts.token == "tok" and not token.top_k and size > LARGEST_DENSE_VOCABULARY:
        raise InputError(
            f"Dense token smoothing over {size:,} words needs {4 * size**2 / 1e9:.1f} GB. "
            f"Set token.top_k of the {settings.loss} phase to {NEAR_WORDS}, for the sparse form."
        )

    @cache  # The target and the proposal often want the same table.
    def table(top_k: int) -> TokenTable:
        vectors = jnp.asarray(context.text.word_vectors[:size])
        counts = jnp.asarray(context.text.word_counts())
        words, any_word = (
            context.text.target_tokens(),
            parts.token == "tok" and parts.support == "all",
        )
        build = (
            token_table
            if words is None or any_word
            else partial(sparse_table_of, jnp.asarray(words))
        )
        return build(
            vectors, tau=token.tau, counts=counts, rare_weight=token.rare_weight, top_k=top_k
        )

    tables = Tables(
        table(token.top_k) if parts.token == "tok" else None,
        table(token.top_k or NEAR_WORDS) if parts.sampler == "similar" else None,
        load_rewards(_REWARDS[parts.reward], context) if parts.reward else None,
    )

    def loss(given: Given, lesson: None = None) -> tuple[Array, Aux]:
        return smoothed_loss(settings, given)

    def roll_out(given: Given) -> Rollouts:
        """Draws the neighbours that the loss will draw again, for the host to cut into words."""
        how: Any = {"ends": given.network.special.eos, "axis_name": DEVICE_AXIS}
        drawn = draw_neighbours(settings, _originals(given), given.tables.similar, **how)
        return Rollouts(Groups(samples=drawn.sentences))

    read_text = text_reader(_REWARDS[parts.reward], context) if parts.reward else None
    return Algorithm(loss, roll_out if read_text else None, read_text=read_text, tables=tables)


def smoothed_loss(settings: SmoothingSettings, given: Given) -> tuple[Array, Aux]:
    """Eq. 14 of the slides of Elbayad et al. (2018), per token of the references `y*`:

        loss = a1 E_y[tok(y)] + (1 - a1) tok(y*),  where  tok(y) = a2 KL(y) + (1 - a2) NLL(y)

    It is linear in the targets. So `a1`, `sequence.alpha`, first shares the weight among `y*` and
    its neighbours `y`, and `a2`, `token.alpha`, then spreads each of their words over similar
    ones. A loss without one of the two levels is eq. 12 or 13, and without both it is MLE.
    """
    network, tables, _, batch, keys, *_ = given
    policy = network.policy(allow_unknown=True)

    def rewards_of(samples: Sequences) -> Array:
        scores = score(tables.rewards, Groups(samples=samples), batch.references, given.text)
        return scores.task.samples

    forced, targets, metrics = sequence_targets(
        settings,
        _originals(given),
        batch.loss_mask,
        tables.similar,
        rewards_of if tables.rewards else None,
        ends=network.special.eos,
        axis_name=DEVICE_AXIS,
    )
    targets, entropy = token_targets(settings, targets, tables.token, policy.allowed)
    if table := tables.token:
        tokens = batch.target.tokens
        smoothed = batch.loss_mask & (table.entropy[tokens] > 0)
        # Both are shares of the whole row. The sparse form's own share is of the words it keeps.
        own = table.own_share * (1 if table.words is None else table.near_share)
        metrics["own_share"] = mean(own[tokens], smoothed)
        metrics["near_share"] = mean(table.near_share[tokens], smoothed)

    seeds = jax.vmap(jax.random.bits)(keys)
    hidden, packing = network.teacher_force(network.encode(batch.inputs, seeds), forced, seeds)
    cross_entropy = weighted_nll(hidden, network.output_layer(), targets, packing.size, policy)
    return cross_entropy - entropy, Aux(batch.loss_mask.sum(), metrics)


def _originals(given: Given) -> neighbours.Originals:
    batch, allowed = given.batch, given.network.policy().allowed
    return neighbours.Originals(batch.target, batch.references, allowed, batch.present, given.keys)


def token_targets(
    settings: SmoothingSettings,
    targets: Targets,
    table: TokenTable | None,
    allowed: Array,
    usable: Array | None = None,
) -> tuple[Targets, Array]:
    """The token level: the smoothed targets, and the entropy that makes their loss a KL.

    Uniform smoothing spreads over `allowed`. `usable` is as in `smooth_by_table`.
    """
    kind = Loss.named(settings.loss).token
    if kind == "tok":
        assert table is not None
        return smooth_by_table(targets, table, settings.token.alpha, usable)
    if kind == "uniform":
        targets = smooth_uniformly(targets, allowed, settings.token.uniform_alpha)
    return targets, jnp.float32(0)


def sequence_targets(
    settings: SmoothingSettings,
    originals: neighbours.Originals,
    loss_mask: Array,
    similar: TokenTable | None,
    rewards_of: Callable[[Sequences], Array] | None,
    *,
    ends: Sequence[int],
    axis_name: str | None,
    drawn: neighbours.Neighbours | None = None,
) -> tuple[Sequences, Targets, Metrics]:
    """The `[batch, count]` sentences to feed the decoder, and the targets of its packed outputs.

    Args:
      settings: the loss.
      originals: the batch.
      loss_mask: `[batch, length]`, for a loss without a sequence level.
      similar: the table of the sampler of that name.
      rewards_of: gives `[batch, samples]` rewards, if the loss has any.
      ends: the EOS ids.
      axis_name: that of the devices which share the batch.
      drawn: the neighbours, if they have been drawn already.
    """
    parts, sequence, alpha = Loss.named(settings.loss), settings.sequence, settings.sequence.alpha
    target, present = originals.target, originals.present
    reference, packing = take_rows(target, jnp.s_[:, None]), Packing.of(target.mask)
    tokens = packing.pack(target.tokens)
    if not parts.sampler:
        return reference, Targets.one_hot(tokens, packing.mask & packing.pack(loss_mask)), {}

    around = neighbours.neighbourhood(parts.support, sequence, originals, ends, axis_name)
    if parts.form == "closed":
        rates, supports = neighbours.replacement_rates(around), jnp.atleast_2d(around.support)
        packed, rows = alpha * packing.pack(rates), packing.row % len(supports)
        targets = expected_targets(tokens, packing.mask, packed, supports, rows)
        return reference, targets, {"replaced": mean(rates, around.words)}

    samples, edits, log_q = drawn or _draw(settings, around, originals, similar)
    weights = jnp.full(edits.shape, 1 / sequence.samples)
    metrics = {"replaced": ratio(edits.sum(), sequence.samples * around.words.sum())}
    if rewards_of:
        rewards = rewards_of(samples)
        weights = jax.vmap(
            lambda r, log_q: importance_weights(r, tau=sequence.reward_tau, log_proposal=log_q)
        )(rewards, log_q if sequence.weights == "ratio" else None)
        metrics["reward"] = mean(rewards, present[:, None])
        metrics["effective_samples"] = mean(1 / (weights**2).sum(1), present)

    spare = samples.mask.shape[-1] - reference.mask.shape[-1]
    longer = jax.tree.map(lambda leaf: jnp.pad(leaf, ((0, 0), (0, 0), (0, spare))), reference)
    sentences = join(longer, samples)
    weights = jnp.hstack([jnp.full((len(present), 1), 1 - alpha), alpha * weights])
    weights = jnp.where(sentences.mask, weights[..., None], 0)
    if parts.form == "lazy":  # The decoder reads the reference alone.
        places = packing.row, slice(None), packing.time
        targets = Targets(sentences.tokens[places], weights[places] * packing.mask[:, None])
        return reference, targets, metrics

    sentences = sentences._replace(mask=sentences.mask & (weights != 0))
    tokens, mask, weights = (jax.lax.collapse(x, 0, 2) for x in (*sentences, weights))
    packing = Packing.of(mask)
    targets = Targets.one_hot(packing.pack(tokens), packing.pack(weights) * packing.mask)
    return sentences, targets, metrics


def draw_neighbours(
    settings: SmoothingSettings,
    originals: neighbours.Originals,
    similar: TokenTable | None,
    *,
    ends: Sequence[int],
    axis_name: str | None,
) -> neighbours.Neighbours:
    """Those that `sequence_targets`, whose arguments these are, would draw."""
    support = Loss.named(settings.loss).support
    around = neighbours.neighbourhood(support, settings.sequence, originals, ends, axis_name)
    return _draw(settings, around, originals, similar)


def _draw(
    settings: SmoothingSettings,
    around: neighbours.Neighbourhood,
    originals: neighbours.Originals,
    similar: TokenTable | None,
) -> neighbours.Neighbours:
    keys = jax.vmap(jax.random.fold_in, (0, None))(
        originals.keys, 1
    )  # Unfolded, they seed dropout.
    drawn = neighbours.draw(
        Loss.named(settings.loss).sampler, settings.sequence, around, similar, keys
    )
    return only_where(originals.present, drawn)
