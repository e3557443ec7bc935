"""Token-level loss smoothing (Elbayad et al., 2018), and uniform label smoothing."""

import jax.numpy as jnp
from jax import Array

from nwsil.arrays import as_mask, check_shapes, nan_if_unknown
from nwsil.objectives.likelihood import Spread, Targets
from nwsil.objectives.token_table import TokenTable


def token_smoothing_loss(
    logits: Array, tokens: Array, mask: Array, table: TokenTable | None = None, *, alpha: float
) -> Array:
    """`sum_t alpha KL(q(. | y_t) || p_t) - (1 - alpha) log p_t(y_t)` of one sentence.

    With no table this is uniform label smoothing: the cross-entropy to `optax.smooth_labels`.

    Args:
      logits: `[length, vocabulary]`, from teacher forcing.
      tokens: `[length]` targets.
      mask: `[length]`, true on real tokens, EOS included.
      table: the targets `q`, from `token_table`.
      alpha: the smoothed loss's share; 0 is maximum likelihood.

    >>> from nwsil import token_table
    >>> table, tokens = token_table(jnp.eye(3), tau=0.5), jnp.array([0, 2])
    >>> perfect = jnp.log(table.mass[tokens])
    >>> abs(round(float(token_smoothing_loss(perfect, tokens, tokens >= 0, table, alpha=1.0)), 5))
    0.0
    """
    check_shapes(logits=(logits, "n vocabulary"), tokens=(tokens, "n"), mask=(mask, "n"))
    mask = as_mask(mask)
    targets, entropy = Targets.one_hot(jnp.where(mask, tokens, 0), mask), jnp.float32(0)
    if table is None:
        targets = smooth_uniformly(targets, jnp.ones(logits.shape[1], bool), alpha)
    else:
        check_shapes(logits=(logits, "n vocabulary"), table=(table.entropy, "vocabulary"))
        targets, entropy = smooth_by_table(targets, table, alpha)
    loss = targets.cross_entropy(jnp.where(mask[:, None], logits, 0)).sum() - entropy
    return loss * nan_if_unknown(tokens, mask, logits.shape[1])


def smooth_uniformly(targets: Targets, allowed: Array, alpha: float) -> Targets:
    """Moves the share `alpha` of every weight evenly onto the allowed tokens."""
    total = targets.weights.sum(1) + sum(spread.weights.sum(1) for spread in targets.spreads)
    rows = jnp.zeros((len(total), 1), jnp.int32)
    uniform = Spread((allowed / allowed.sum())[None], rows, alpha * total[:, None])
    spreads = [spread._replace(weights=(1 - alpha) * spread.weights) for spread in targets.spreads]
    return Targets(targets.tokens, (1 - alpha) * targets.weights, (*spreads, uniform))


def smooth_by_table(targets: Targets, table: TokenTable, alpha: float) -> tuple[Targets, Array]:
    """Moves the share `alpha` of every word's weight onto its row of `table`.

    Also returns the weighted entropy of those rows. The cross-entropy less that is the exact KL.
    """
    tokens, weights, spreads = targets
    entropy = (weights * table.entropy[tokens]).sum()
    entropy += sum((s.weights * (s.table @ table.entropy)[s.rows]).sum() for s in spreads)
    spreads = tuple(
        spread._replace(table=(1 - alpha) * spread.table + alpha * _times(spread.table, table))
        for spread in spreads
    )
    if table.words is None:
        moved = Spread(table.mass, tokens, alpha * weights)
        return Targets(tokens, (1 - alpha) * weights, (*spreads, moved)), alpha * entropy
    shares = alpha * table.mass[tokens] + (1 - alpha) * (jnp.arange(table.mass.shape[1]) == 0)
    near, shares = table.words[tokens], weights[..., None] * shares
    flat = (len(tokens), -1)
    return Targets(near.reshape(flat), shares.reshape(flat), spreads), alpha * entropy


def _times(distributions: Array, table: TokenTable) -> Array:
    if table.words is None:
        return jnp.matmul(distributions, table.mass, precision="highest")
    moved = distributions[..., None] * table.mass
    return jnp.zeros_like(distributions).at[:, table.words].add(moved)
