"""The targets of token-level smoothing: for each word, a distribution over similar words."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes, divide

NEAR_WORDS = 64
LARGEST_DENSE_VOCABULARY = 25_000  # Its table takes 2.5 GB, on the host and on each device.
_BLOCK_CELLS = 2**21  # Rows are made a block at a time, so the sparse form never holds V x V.
_FEWEST_ROWS = 32  # Each block reads all the vectors.


class TokenTable(NamedTuple):
    """Build it with `token_table`.

    Attributes:
      mass: `[vocabulary, vocabulary]`, or `[vocabulary, k]` in the sparse form. Rows sum to 1.
      words: `[vocabulary, k]` ids in the sparse form, each word itself first. Else None.
      entropy: `[vocabulary]`, of each row.
      own_share: `[vocabulary]`, the mass that stays on the word itself.
      near_share: `[vocabulary]`, the part of the dense row that its top `k` (or 64) words hold.
    """

    mass: Array
    words: Array | None
    entropy: Array
    own_share: Array
    near_share: Array


def token_table(
    vectors: Array,
    *,
    tau: float,
    counts: Array | None = None,
    rare_weight: float = 1.0,
    top_k: int = 0,
) -> TokenTable:
    """The targets `q(y | y*) ~ exp(-d(y, y*) / tau)`, with `d = (1 - cos) / 2`.

    A good `tau` depends on the vectors: look at the result's `own_share` and `near_share`.

    Args:
      vectors: `[vocabulary, dim]`. A word with a zero row, as special tokens should have, keeps
        a one-hot target and gets no mass.
      tau: the temperature.
      counts: `[vocabulary]` corpus frequencies. With them rare words are promoted, by taking
        `rare_weight * min(f / f*, f* / f)` from each logit.
      rare_weight: see `counts`.
      top_k: keep only the word and its `top_k - 1` likeliest others, renormalised; 0 for all,
        up to 25,000 words.

    >>> vectors = jnp.array([[1.0, 0.0], [0.8, 0.6], [0.0, 0.0]])
    >>> [round(float(x), 2) for x in token_table(vectors, tau=0.1).mass[0]]
    [0.73, 0.27, 0.0]
    """
    check_shapes(vectors=(vectors, "vocabulary dim"))
    if counts is not None:
        check_shapes(vectors=(vectors, "vocabulary dim"), counts=(counts, "vocabulary"))
    if top_k < 0 or (isinstance(tau, int | float) and not tau > 0):
        raise ValueError("A token table needs tau > 0 and top_k >= 0.")
    if not top_k and len(vectors) > LARGEST_DENSE_VOCABULARY:
        raise ValueError(
            f"A dense table of {len(vectors):,} words needs {4 * len(vectors) ** 2 / 1e9:.1f} GB. "
            f"Give top_k={NEAR_WORDS}, for the sparse form."
        )
    return _build(vectors, counts, tau, rare_weight, min(top_k, len(vectors)))


def sparse_table_of(
    words: Array, vectors: Array, *, tau: float, counts: Array, rare_weight: float, top_k: int
) -> TokenTable:
    """The sparse `token_table` for `words`. The others keep one-hot targets, and cost no time."""
    size, top_k = len(vectors), min(top_k, len(vectors))
    one_hot = jnp.zeros((size, top_k)).at[:, 0].set(1), jnp.tile(jnp.arange(size)[:, None], top_k)
    rest = TokenTable(*one_hot, jnp.zeros(size), jnp.ones(size), jnp.ones(size))
    rows = _build(vectors, counts, tau, rare_weight, top_k, words)
    return jax.tree.map(lambda whole, part: whole.at[words].set(part), rest, rows)


@partial(jax.jit, static_argnums=4)
def _build(
    vectors: Array,
    counts: Array | None,
    tau: float,
    rare_weight: float,
    top_k: int,
    words: Array | None = None,
) -> TokenTable:
    vectors = jax.lax.stop_gradient(vectors.astype(jnp.float32))
    ids = jnp.arange(len(vectors))
    scales = divide(1, jnp.sqrt(jnp.einsum("vd,vd->v", vectors, vectors, precision="highest")))

    def row(word: Array) -> TokenTable:
        cosine = jnp.matmul(vectors, vectors[word] * scales[word], precision="highest") * scales
        logits = jnp.where(ids == word, 0, jnp.minimum(cosine - 1, 0) / (2 * tau))
        if counts is not None:
            ratio = jnp.maximum(counts, 1) / jnp.maximum(counts[word], 1)
            logits -= rare_weight * jnp.minimum(ratio, 1 / ratio)
        usable = (ids == word) | ((scales > 0) & (scales[word] > 0))
        mass = jax.nn.softmax(jnp.where(usable, logits, -jnp.inf))
        count = top_k or min(NEAR_WORDS, ids.size)
        _, near = jax.lax.top_k(jnp.where(ids == word, 2, mass), count)
        share = mass[near].sum()
        kept, stays = (mass[near] / share, mass[word] / share) if top_k else (mass, mass[word])
        entropy = jax.scipy.special.entr(kept).sum()
        return TokenTable(kept, near if top_k else None, entropy, stays, share)

    return jax.lax.map(
        row, ids if words is None else words, batch_size=max(_BLOCK_CELLS // ids.size, _FEWEST_ROWS)
    )
