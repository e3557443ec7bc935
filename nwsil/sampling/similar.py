"""A proposal that replaces words as often as Hamming sampling does, but by similar words."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import as_mask, check_shapes
from nwsil.meshes import on_any_mesh
from nwsil.sampling.hamming import check_sampler_arguments, replacement_log_odds
from nwsil.sampling.policy import invert_cdf


@on_any_mesh
def sample_similar(
    key: Array,
    tokens: Array,
    mask: Array,
    support: Array,
    candidates: Array,
    masses: Array,
    *,
    tau: float,
) -> tuple[Array, Array]:
    """Draws each substitute from the token-level target of the word that it replaces.

    A position is replaced with the probability that `sample_hamming` gives it, by one of its other
    candidates in the support, in proportion to their masses. With no such candidate it stays.
    The other arguments are those of `sample_hamming`.

    Args:
      candidates: `[length, k]` distinct ids, such as `table.words[tokens]` of a `token_table`.
      masses: `[length, k]`, such as `table.mass[tokens]`.

    Returns:
      `[length]` ids, and their log-probability.
    """
    check_sampler_arguments(tokens, mask, support, tau)
    check_shapes(tokens=(tokens, "n"), candidates=(candidates, "n k"), masses=(masses, "n k"))
    masses = jnp.where(
        jnp.asarray(support)[candidates] & (candidates != tokens[:, None]), masses, 0
    )
    totals = masses.sum(1)
    odds = replacement_log_odds(tokens, as_mask(mask) & (totals > 0), support, tau)
    uniforms = jax.random.uniform(key, (2, tokens.size))
    replaced = uniforms[0] < jax.nn.sigmoid(odds)
    chosen = jnp.arange(tokens.size), jax.vmap(invert_cdf)(masses, uniforms[1])
    log_odds = jnp.where(replaced, odds + jnp.log(masses[chosen] / totals), 0)
    return (
        jnp.where(replaced, candidates[chosen].astype(tokens.dtype), tokens),
        (log_odds - jax.nn.softplus(odds)).sum(),
    )
