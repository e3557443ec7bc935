"""Token-level loss smoothing (Elbayad et al., 2018), and uniform label smoothing."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import as_mask, check_shapes, check_share, divide, take_rows
from nwsil.meshes import on_any_mesh
from nwsil.objectives.likelihood import Spread, Targets, evenly, nan_if_unusable, under_policy
from nwsil.objectives.token_table import TokenTable
from nwsil.sampling.policy import Policy


@on_any_mesh
def token_smoothing_loss(
    logits: Array,
    tokens: Array,
    mask: Array,
    table: TokenTable | None = None,
    *,
    alpha: float,
    policy: Policy | None = None,
) -> Array:
    """`sum_t alpha KL(q(. | y_t) || p_t) - (1 - alpha) log p_t(y_t)` of one sentence.

    With no table this is uniform label smoothing: the cross-entropy to `optax.smooth_labels`.
    `q` is renormalised without the tokens that are banned, or whose logit is about -1e9 or less.

    Args:
      logits: `[length, vocabulary]`, from teacher forcing.
      tokens: `[length]` targets.
      mask: `[length]`, true on real tokens, EOS included.
      table: the targets `q`, from `token_table`.
      alpha: the smoothed loss's share; 0 is maximum likelihood.
      policy: the one that the model will be sampled with.

    >>> from nwsil import token_table
    >>> table, tokens = token_table(jnp.eye(3), tau=0.5), jnp.array([0, 2])
    >>> perfect = jnp.log(table.mass[tokens])
    >>> abs(round(float(token_smoothing_loss(perfect, tokens, tokens >= 0, table, alpha=1.0)), 5))
    0.0
    """
    check_shapes(logits=(logits, "n vocabulary"), tokens=(tokens, "n"), mask=(mask, "n"))
    check_share(alpha=alpha)
    mask = as_mask(mask)
    logits, usable = under_policy(logits, mask, policy)
    targets, entropy = Targets.one_hot(jnp.where(mask, tokens, 0), mask), jnp.float32(0)
    if table is None:
        targets = smooth_uniformly(targets, usable, alpha)
    else:
        check_shapes(logits=(logits, "n vocabulary"), table=(table.entropy, "vocabulary"))
        targets, entropy = smooth_by_table(targets, table, alpha, usable)
    return (targets.cross_entropy(logits).sum() - entropy) * nan_if_unusable(tokens, mask, usable)


def smooth_uniformly(targets: Targets, allowed: Array, alpha: float) -> Targets:
    """Moves the share `alpha` of every weight evenly onto the allowed tokens.

    `allowed` is `[vocabulary]`, or `[n, vocabulary]` to differ between the places.
    """
    total = targets.weights.sum(1) + sum(spread.weights.sum(1) for spread in targets.spreads)
    uniform = Spread(allowed, None, alpha * total[:, None])
    if allowed.ndim == 1:
        rows = jnp.zeros((len(total), 1), jnp.int32)
        uniform = uniform._replace(table=evenly(allowed[None])[0], rows=rows)
    spreads = [spread._replace(weights=(1 - alpha) * spread.weights) for spread in targets.spreads]
    return Targets(targets.tokens, (1 - alpha) * targets.weights, (*spreads, uniform))


def smooth_by_table(
    targets: Targets, table: TokenTable, alpha: float, usable: Array | None = None
) -> tuple[Targets, Array]:
    """Moves the share `alpha` of every word's weight onto its row of `table`.

    Also returns the weighted entropy of those rows. The cross-entropy less that is the exact KL.
    With `[n, vocabulary]` `usable`, each place's rows are renormalised over its usable tokens.
    """
    tokens, weights, spreads = targets
    table = jax.tree.map(jnp.asarray, table)
    spread_table = table
    if spreads and usable is not None:  # Places share a spread, so it keeps what all can use.
        spread_table = _within(table, jnp.arange(len(table.mass))[None], usable.all(0)[None])
    rows = tokens
    if usable is not None:
        table = _within(table, tokens, usable)
        rows = jnp.arange(tokens.size).reshape(tokens.shape)
    entropy = (weights * table.entropy[rows]).sum()
    entropy += sum((s.weights * (s.table @ spread_table.entropy)[s.rows]).sum() for s in spreads)
    spreads = tuple(
        spread._replace(
            table=(1 - alpha) * spread.table + alpha * _times(spread.table, spread_table)
        )
        for spread in spreads
    )
    if table.words is None:
        moved = Spread(table.mass, rows, alpha * weights)
        return Targets(tokens, (1 - alpha) * weights, (*spreads, moved)), alpha * entropy
    shares = alpha * table.mass[rows] + (1 - alpha) * (jnp.arange(table.mass.shape[1]) == 0)
    near, shares = table.words[rows], weights[..., None] * shares
    flat = (len(tokens), -1)
    return Targets(near.reshape(flat), shares.reshape(flat), spreads), alpha * entropy


def _within(table: TokenTable, tokens: Array, usable: Array) -> TokenTable:
    """A table with a row for each of `[n, k]` tokens, over what is `usable` at its place."""
    rows = take_rows(table, tokens.ravel())
    places = jnp.arange(tokens.size) // tokens.shape[1]
    kept = usable[places] if rows.words is None else usable[places[:, None], rows.words]
    mass = jnp.where(kept, rows.mass, 0)
    mass = divide(mass, mass.sum(1, keepdims=True))
    return rows._replace(mass=mass, entropy=jax.scipy.special.entr(mass).sum(1))


def _times(distributions: Array, table: TokenTable) -> Array:
    if table.words is None:
        return jnp.matmul(distributions, table.mass, precision="highest")
    moved = distributions[..., None] * table.mass
    return jnp.zeros_like(distributions).at[:, table.words].add(moved)
