"""Sequence-level loss smoothing: RAML (Norouzi et al., 2016) as Elbayad et al. (2018) extend it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import as_floats, as_mask, check_shapes, check_share, divide
from nwsil.meshes import on_any_mesh
from nwsil.objectives.likelihood import (
    Spread,
    Targets,
    evenly,
    nan_if_unusable,
    sums_and_sizes,
    under_policy,
)
from nwsil.sampling.hamming import check_sampler_arguments, log_odds_among
from nwsil.sampling.policy import Policy


@on_any_mesh
def importance_weights(rewards: Array, *, tau: float, log_proposal: Array | None = None) -> Array:
    """Weights that sum to 1 over one example's samples, for the target `exp(reward / tau)`.

    The effective sample size is `1 / sum(weights**2)`.

    Args:
      rewards: `[samples]`, such as BLEU or CIDEr against the references.
      tau: the reward's temperature.
      log_proposal: `[samples]` log-probabilities under the sampler, for the true ratio `r / q`.
        Without them the weights follow `r` alone, as in the authors' code. The true ratio favours
        the most corrupted samples, since the true target is close to uniform noise.

    >>> importance_weights(jnp.array([0.5, 0.5]), tau=0.5).tolist()
    [0.5, 0.5]
    """
    check_shapes(rewards=(rewards, "samples"))
    if isinstance(tau, int | float) and not tau > 0:
        raise ValueError(f"`tau` must be above 0, not {tau}.")
    rewards = as_floats(rewards)
    logits = (rewards - rewards.max()) / tau
    if log_proposal is not None:
        check_shapes(rewards=(rewards, "samples"), log_proposal=(log_proposal, "samples"))
        logits -= log_proposal
    return jax.lax.stop_gradient(jax.nn.softmax(logits))


@on_any_mesh
def lazy_hamming_loss(
    logits: Array,
    tokens: Array,
    mask: Array,
    support: Array,
    *,
    tau: float,
    alpha: float = 1.0,
    policy: Policy | None = None,
) -> Array:
    """The expected NLL of `sample_hamming`'s sentences under fixed logits, in closed form.

    Args:
      logits: `[length, vocabulary]`, from teacher forcing on `tokens`.
      tokens: `[length]` targets.
      mask: `[length]`, true on real tokens. The last of them, EOS, is never replaced.
      support: `[vocabulary]`, true on the words that may be drawn.
      tau: the temperature.
      alpha: the smoothed loss's share; 0 is maximum likelihood.
      policy: the one that the model will be sampled with. A token that it bans is not drawn, nor
        is one where its logit is about -1e9 or less.
    """
    check_shapes(logits=(logits, "n vocabulary"), tokens=(tokens, "n"), mask=(mask, "n"))
    check_shapes(logits=(logits, "n vocabulary"), support=(support, "vocabulary"))
    check_sampler_arguments(tokens, mask, support, tau)
    check_share(alpha=alpha)
    mask = as_mask(mask)
    logits, usable = under_policy(logits, mask, policy)
    supports = usable & support
    real = jnp.where(mask, tokens, 0)
    replaceable = mask & (jnp.cumsum(mask) < mask.sum())
    sizes, inside = sums_and_sizes(logits, supports)[1], supports[jnp.arange(len(real)), real]
    rates = alpha * jax.nn.sigmoid(log_odds_among(jnp.where(replaceable, sizes - inside, 0), tau))
    targets = _replaced(real, mask, rates, partial(Spread, supports, None), sizes, inside)
    return targets.cross_entropy(logits).sum() * nan_if_unusable(tokens, mask, usable)


def expected_targets(
    tokens: Array, mask: Array, rates: Array, supports: Array, rows: Array
) -> Targets:
    """Targets of `[n]` places, each replaced at its rate by another word of `supports[row]`."""
    table, sizes = evenly(supports)
    spread = partial(Spread, table, rows[:, None])
    return _replaced(tokens, mask, rates, spread, sizes[rows], supports[rows, tokens])


def _replaced(
    tokens: Array,
    mask: Array,
    rates: Array,
    spread: Callable[[Array], Spread],
    sizes: Array,
    inside: Array,
) -> Targets:
    """`spread` puts weights on the places' supports. `inside` says if they hold the `tokens`."""
    each = divide(rates * mask, sizes - inside)
    # The spread covers the whole support, so the token's own part of it is taken back.
    kept = Targets.one_hot(tokens, mask * (1 - rates) - inside * each)
    return kept._replace(spreads=(spread((each * sizes)[:, None]),))
