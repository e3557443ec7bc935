"""Sentences near a reference in Hamming distance (Norouzi et al., 2016; Elbayad et al., 2018)."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import as_mask, check_shapes
from nwsil.meshes import on_any_mesh
from nwsil.sampling.word_set import WordSet, random_bits


@on_any_mesh
def sample_hamming(key: Array, tokens: Array, mask: Array, support: Array, *, tau: float) -> Array:
    """Draws `y` with probability `exp(-hamming(y, tokens) / tau) / Z`, exactly.

    That law replaces each position independently, with odds `a = choices * exp(-1 / tau)`, where
    `choices` counts the support's words other than the one there. So a larger support needs a
    smaller `tau`: with 30 words, 0.3 replaces half of the tokens.

    Args:
      key: a random key.
      tokens: `[length]` ids.
      mask: `[length]`, true where a token may be replaced: not on padding or EOS.
      support: `[vocabulary]`, true on the words that may be drawn.
      tau: the temperature.

    Returns:
      `[length]` ids.

    >>> tokens, support = jnp.array([4, 4, 2]), jnp.arange(6) >= 4
    >>> sample_hamming(jax.random.key(0), tokens, tokens != 2, support, tau=0.01).tolist()
    [4, 4, 2]
    """
    odds = replacement_log_odds(tokens, mask, support, tau)
    uniforms, bits = random_bits(key, tokens.shape)
    substitutes = WordSet.of(support).draw(bits, without=tokens)
    return jnp.where(uniforms < jax.nn.sigmoid(odds), substitutes.astype(tokens.dtype), tokens)


@on_any_mesh
def hamming_log_partition(tokens: Array, mask: Array, support: Array, *, tau: float) -> Array:
    """`log Z = sum_t log(1 + a_t)` of `sample_hamming`, whose arguments these are.

    A sample at distance `d` has the log-probability `-d / tau - log Z`.

    >>> tokens, support = jnp.array([4, 5]), jnp.arange(7) >= 4
    >>> round(float(jnp.exp(hamming_log_partition(tokens, tokens > 0, support, tau=1e9))))
    9
    """
    return jax.nn.softplus(replacement_log_odds(tokens, mask, support, tau)).sum()


def replacement_log_odds(tokens: Array, mask: Array, support: Array, tau: float) -> Array:
    """`log a` for each position; `-inf` where nothing can replace the token."""
    check_sampler_arguments(tokens, mask, support, tau)
    words = WordSet.of(support)
    return log_odds_among(jnp.where(as_mask(mask), words.size - words.holds(tokens), 0), tau)


def log_odds_among(choices: Array, tau: float) -> Array:
    """The log odds of replacing a token that so many words can replace."""
    return jnp.log(choices.astype(jnp.float32)) - jnp.reciprocal(jnp.float32(tau))


def check_sampler_arguments(tokens: Array, mask: Array, support: Array, tau: float) -> None:
    check_shapes(tokens=(tokens, "n"), mask=(mask, "n"), support=(support, "vocabulary"))
    if support.dtype != bool:
        raise ValueError("`support` must be a boolean mask over the vocabulary, not a list of ids.")
    if isinstance(tau, int | float) and not tau >= 0:
        raise ValueError(f"`tau` must be at least 0, not {tau}.")
