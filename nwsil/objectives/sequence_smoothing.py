"""Sequence-level loss smoothing: RAML (Norouzi et al., 2016) as Elbayad et al. (2018) extend it."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import as_floats, as_mask, check_shapes, divide, nan_if_unknown
from nwsil.objectives.likelihood import Spread, Targets
from nwsil.sampling.hamming import replacement_log_odds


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
    rewards = as_floats(rewards)
    logits = (rewards - rewards.max()) / tau
    if log_proposal is not None:
        check_shapes(rewards=(rewards, "samples"), log_proposal=(log_proposal, "samples"))
        logits -= log_proposal
    return jax.lax.stop_gradient(jax.nn.softmax(logits))


def lazy_hamming_loss(
    logits: Array, tokens: Array, mask: Array, support: Array, *, tau: float, alpha: float = 1.0
) -> Array:
    """The expected NLL of `sample_hamming`'s sentences under fixed logits, in closed form.

    Args:
      logits: `[length, vocabulary]`, from teacher forcing on `tokens`.
      tokens: `[length]` targets.
      mask: `[length]`, true on real tokens. The last of them, EOS, is never replaced.
      support: `[vocabulary]`, true on the words that may be drawn.
      tau: the temperature.
      alpha: the smoothed loss's share; 0 is maximum likelihood.
    """
    check_shapes(logits=(logits, "n vocabulary"), tokens=(tokens, "n"), mask=(mask, "n"))
    check_shapes(logits=(logits, "n vocabulary"), support=(support, "vocabulary"))
    mask = as_mask(mask)
    tokens, replaceable = jnp.where(mask, tokens, 0), mask & (jnp.cumsum(mask) < mask.sum())
    rates = alpha * jax.nn.sigmoid(replacement_log_odds(tokens, replaceable, support, tau))
    targets = expected_targets(
        tokens, mask, rates, jnp.asarray(support)[None], jnp.zeros_like(tokens)
    )
    loss = targets.cross_entropy(jnp.where(mask[:, None], logits, 0)).sum()
    return loss * nan_if_unknown(tokens, mask, logits.shape[1])


def expected_targets(
    tokens: Array, mask: Array, rates: Array, supports: Array, rows: Array
) -> Targets:
    """Targets of `[n]` places, each replaced at its rate by another word of `supports[row]`."""
    sizes, inside = supports.sum(1), supports[rows, tokens]
    each = divide(rates * mask, sizes[rows] - inside)
    # The spread covers the whole support, so the token's own part of it is taken back.
    spread = Spread(divide(supports, sizes[:, None]), rows[:, None], (each * sizes[rows])[:, None])
    return Targets.one_hot(tokens, mask * (1 - rates) - inside * each)._replace(spreads=(spread,))
