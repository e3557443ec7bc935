"""The trainer's smoothed losses, as one function for a user's own model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import Groups
from nwsil.algorithms.likelihood import smoothing
from nwsil.algorithms.likelihood.neighbours import Neighbours, Originals, SequenceSettings
from nwsil.algorithms.likelihood.smoothing import Loss, SmoothingSettings, TokenSettings
from nwsil.algorithms.reward_tables import Rewards
from nwsil.arrays import (
    Sequences,
    as_floats,
    as_mask,
    check_shapes,
    check_share,
    divide,
    padding_last,
    row_keys,
    take_rows,
)
from nwsil.errors import InputError
from nwsil.library.lexicon import Lexicon
from nwsil.library.whole_words import REWARDS, compiled_score
from nwsil.meshes import on_any_mesh
from nwsil.objectives.likelihood import Spread, Targets, nan_if_unusable, under_policy
from nwsil.objectives.token_table import TokenTable
from nwsil.packing import use_layout
from nwsil.rewards.ngrams import NgramTable
from nwsil.rewards.wasserstein import WORD_SOLVER
from nwsil.sampling.policy import usable_tokens


def tok_seq_loss(
    key: Array,
    logits_of: Callable[[Array], Array],
    tokens: Array,
    mask: Array,
    lexicon: Lexicon,
    table: TokenTable | None = None,
    *,
    loss: str = "tok-seq-hamming-refs",
    references: tuple | None = None,
    token_alpha: float | None = None,
    sequence_alpha: float = 0.4,
    samples: int | Neighbours = 2,
    tau: float | None = None,
    ngrams: NgramTable | None = None,
    rewards: Array | None = None,
    reward_tau: float = 0.5,
    weights: Literal["reward", "ratio"] = "reward",
    axis_name: str | None = None,
) -> Array:
    """Tok-Seq (Elbayad et al., 2018, eq. 14) of a batch, per real token, as the trainer has it.

    No mass goes to a token that the policy bans, or whose logit is about -1e9 or less. A target of
    that kind gives NaN.

    Args:
      key: one key, or `[batch]` keys.
      logits_of: from `[batch, length]` tokens to the `[batch, length, vocabulary]` logits that
        predict them, by teacher forcing. It is called on `tokens` and, unless the loss is lazy or
        closed, on each set of samples. Those of the `edit` distance are up to 8 tokens longer.
      tokens: `[batch, length]` targets, with their EOS.
      mask: like `tokens`. A token where it is false, such as a prompt's, is neither replaced nor
        learnt. The `edit` distance drops those, and moves the others to the front.
      lexicon: from `lexicon`.
      table: from `token_table`, for a `tok` loss. The `similar` distance needs its sparse form.
      loss: as in a config, `[tok-|uniform-]seq[-lazy|-closed]-DISTANCE-SUPPORT`; or `tok`,
        `uniform` or `mle`. DISTANCE is `hamming`, `edit`, `similar`, `bleu` or `cider`, and SUPPORT
        is `all`, `batch` or `refs`.
      references: `(tokens, mask)`, each `[batch, count, any length]`, for `refs`, `bleu` and
        `cider`. By default each target is its own only reference.
      token_alpha: the share of the token level: by default 0.3, or 0.1 if it is uniform.
      sequence_alpha: the share of the samples.
      samples: how many to draw for each target; or what `tok_seq_samples` drew.
      tau: the sampler's temperature: by default 0.1, 0.17 or 0.3, by the support. A token is
        replaced at odds of `(support - 1) exp(-1 / tau)`, so lower it for a large support.
      ngrams: from `ngram_table`, for `cider`.
      rewards: `[batch, samples]`, in place of `bleu` or `cider` on tokens, for samples that were
        given. `WholeWords.rewards` has those on whole words.
      reward_tau: the reward's temperature.
      weights: as the config field `sequence.weights`.
      axis_name: an axis of devices that share the batch, for the `batch` support and for the mean.
    """
    drawn = samples if isinstance(samples, Neighbours) else None
    count = samples.edits.shape[1] if isinstance(samples, Neighbours) else samples
    check_share(sequence_alpha=sequence_alpha, token_alpha=token_alpha or 0)
    sequence = SequenceSettings(sequence_alpha, count, reward_tau=reward_tau, weights=weights)
    settings = _settings(loss, sequence, tau, token_alpha)
    parts = Loss.named(loss)
    _check_tables(parts, lexicon, table, needs_ngrams=ngrams is None and rewards is None)
    originals = _originals(parts, key, tokens, mask, lexicon, references)
    if drawn is not None:
        check_shapes(tokens=(tokens, "batch n"), samples=(drawn.edits, "batch count"))
    if rewards is not None:
        if drawn is None or not parts.sampler or parts.form == "closed":
            raise ValueError("`rewards` weigh given samples. Pass `tok_seq_samples` as `samples`.")
        check_shapes(samples=(drawn.edits, "batch count"), rewards=(rewards, "batch count"))

    def checked_logits(tokens: Array) -> Array:
        logits = logits_of(tokens)
        check_shapes(
            tokens=(tokens, "batch length"),
            lexicon=(lexicon.masses, "vocabulary"),
            logits=(logits, "batch length vocabulary"),
        )
        return logits

    logits = [checked_logits(originals.target.tokens)]
    given = lexicon, originals, logits[0], table, drawn, ngrams, rewards
    forced, targets = _sequence_targets(settings, axis_name, *given)
    logits += [checked_logits(forced.tokens[:, x]) for x in range(1, forced.tokens.shape[1])]
    return _loss(settings, axis_name, lexicon, originals.target, table, forced, targets, logits)


def tok_seq_samples(
    key: Array,
    tokens: Array,
    mask: Array,
    lexicon: Lexicon,
    table: TokenTable | None = None,
    *,
    loss: str = "tok-seq-hamming-refs",
    references: tuple | None = None,
    samples: int = 2,
    tau: float | None = None,
    axis_name: str | None = None,
) -> Neighbours:
    """The samples that `tok_seq_loss`, whose arguments these are, would draw.

    Reward the result's `sentences`, a `(tokens, mask)` of `[batch, samples, length]`, as you like.
    Then give that loss the result as `samples`, with those `rewards`.
    """
    settings = _settings(loss, SequenceSettings(samples=samples), tau, None)
    parts = Loss.named(loss)
    if not parts.sampler or parts.form == "closed":
        raise ValueError(f"The loss {loss} draws no samples.")
    _check_tables(parts._replace(token=""), lexicon, table, needs_ngrams=False)
    originals = _originals(parts, key, tokens, mask, lexicon, references)
    draw = partial(smoothing.draw_neighbours, settings, ends=_ends(lexicon), axis_name=axis_name)
    return on_any_mesh(draw)(originals, table)


def _settings(
    loss: str, sequence: SequenceSettings, tau: float | None, token_alpha: float | None
) -> SmoothingSettings:
    if sequence.samples < 1 or sequence.weights not in ("reward", "ratio"):
        raise ValueError("`samples` must be at least 1, and `weights` 'reward' or 'ratio'.")
    if tau is not None:
        sequence = replace(sequence, tau_all=tau, tau_batch=tau, tau_refs=tau)
    token = TokenSettings()
    if token_alpha is not None:
        token = TokenSettings(alpha=token_alpha, uniform_alpha=token_alpha)
    try:
        return SmoothingSettings(loss=loss, token=token, sequence=sequence)
    except InputError as error:  # Its message names the fields of a config.
        raise InputError(str(error).replace("{}sequence.", "").replace("{}", "")) from None


def _check_tables(
    parts: Loss, lexicon: Lexicon, table: TokenTable | None, *, needs_ngrams: bool
) -> None:
    if not isinstance(lexicon, Lexicon):
        raise ValueError("`lexicon` must be what `nwsil.lexicon(tokenizer)` returns.")
    lexicon.policy.check(lexicon.end)
    if parts.token == "tok" or parts.sampler == "similar":
        if table is None or (parts.sampler == "similar" and table.words is None):
            raise ValueError(
                "This loss needs `table=nwsil.token_table(lexicon.vectors, tau=..., top_k=64)`."
            )
        check_shapes(lexicon=(lexicon.masses, "vocabulary"), table=(table.entropy, "vocabulary"))
    if parts.reward == "cider" and needs_ngrams:
        raise ValueError("A `cider` loss needs `ngrams`, from `nwsil.ngram_table`, or `rewards`.")


@on_any_mesh
def _originals(
    parts: Loss, key: Array, tokens: Array, mask: Array, lexicon: Lexicon, references: tuple | None
) -> Originals:
    check_shapes(tokens=(tokens, "batch length"), mask=(mask, "batch length"))
    target = Sequences(jnp.asarray(tokens), as_mask(mask))
    others = take_rows(target, np.s_[:, None]) if references is None else references
    check_shapes(
        tokens=(tokens, "batch length"),
        references=(others[0], "batch count words"),
        references_mask=(others[1], "batch count words"),
    )
    target = padding_last(*target) if parts.sampler == "edit" else target
    keys = row_keys(key, len(tokens))
    return Originals(
        target, padding_last(*others[:2]), lexicon.policy.allowed, target.present, keys
    )


@on_any_mesh
def _sequence_targets(
    settings: SmoothingSettings,
    axis_name: str | None,
    lexicon: Lexicon,
    originals: Originals,
    logits: Array,
    table: TokenTable | None,
    drawn: Neighbours | None,
    ngrams: NgramTable | None,
    rewards: Array | None,
) -> tuple[Sequences, Targets]:
    parts, ends, mask = Loss.named(settings.loss), _ends(lexicon), originals.target.mask
    # A token whose logit is masked anywhere in a sentence is not drawn for it.
    allowed = (usable_tokens(logits, lexicon.policy) | ~mask[..., None]).all(1)

    def rewards_of(samples: Sequences) -> Array:
        if rewards is not None:
            return as_floats(rewards)
        tables = Rewards(ngrams, None, None, REWARDS[parts.reward], WORD_SOLVER, ends, ends, None)
        sentences = Groups(samples=padding_last(*samples))
        return compiled_score(tables, sentences, originals.references).task.samples

    with use_layout("dense"):  # Every token keeps its place.
        forced, targets, _ = smoothing.sequence_targets(
            settings,
            originals._replace(allowed=allowed),
            mask,
            table,
            rewards_of if parts.reward or rewards is not None else None,
            ends=ends,
            axis_name=axis_name,
            drawn=drawn,
        )
    return forced, targets


@on_any_mesh
def _loss(
    settings: SmoothingSettings,
    axis_name: str | None,
    lexicon: Lexicon,
    target: Sequences,
    table: TokenTable | None,
    forced: Sequences,
    targets: Targets,
    logits: list[Array],
) -> Array:
    spare = forced.mask.shape[-1] - target.mask.shape[-1]
    each = jnp.stack([jnp.pad(logits[0], ((0, 0), (0, spare), (0, 0))), *logits[1:]], 1)
    packed, usable = under_policy(jax.lax.collapse(each, 0, 3), forced.mask.ravel(), lexicon.policy)

    def by_sentence(by_step: Array) -> Array:  # Reordering the logits would copy them.
        steps = by_step.reshape(forced.mask.shape[-1], -1, by_step.shape[1])
        return jax.lax.collapse(steps.swapaxes(0, 1), 0, 2)

    spreads = (
        Spread(x.table, *jax.tree.map(by_sentence, (x.rows, x.weights))) for x in targets.spreads
    )
    targets = Targets(by_sentence(targets.tokens), by_sentence(targets.weights), tuple(spreads))
    known = jax.vmap(nan_if_unusable, (1, 1, None))(targets.tokens, targets.weights != 0, usable)
    targets, entropy = smoothing.token_targets(settings, targets, table, usable, usable)
    sums = (targets.cross_entropy(packed).sum() - entropy) * known.prod(), target.mask.sum()
    return divide(*(sums if axis_name is None else jax.lax.psum(sums, axis_name)))


def _ends(lexicon: Lexicon) -> tuple[int, ...]:
    return tuple(np.ravel(lexicon.end).tolist())
