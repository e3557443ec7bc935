"""Sentence BLEU (Papineni et al., 2002) over token ids."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes, divide
from nwsil.rewards.ngrams import ORDERS, ngram_counts


def bleu_reward(
    tokens: Array,
    references: Array,
    mask: Array,
    references_mask: Array,
    *,
    order: int = 4,
    smooth: bool = False,
) -> Array:
    """BLEU of one sentence, from 0 to 1, equal to pycocoevalcap's score for one image.

    Args:
      tokens: `[length]` ids.
      references: `[count, reference length]` ids.
      mask: `[length]`, true on real tokens.
      references_mask: like `references`. An all-false row is padding.
      order: the longest n-gram, from 1 to 4.
      smooth: add one to the counts above unigrams (Lin and Och, 2004). Without it a sentence
        that shares no 4-gram scores almost 0, which gives a policy little to learn from.

    >>> tokens, mask = jnp.array([4, 5, 6, 7]), jnp.ones(4, bool)
    >>> references = jnp.array([[4, 5, 6, 8]])
    >>> round(float(bleu_reward(tokens, references, mask, mask[None], order=1)), 3)
    0.75
    """
    check_shapes(
        tokens=(tokens, "n"),
        mask=(mask, "n"),
        references=(references, "count m"),
        references_mask=(references_mask, "count m"),
    )
    if not 1 <= order <= ORDERS:
        raise ValueError(f"`order` must be from 1 to {ORDERS}, not {order}.")
    counts = ngram_counts(tokens, mask, tokens, mask)
    allowed = jax.vmap(ngram_counts, (None, None, 0, 0))(tokens, mask, references, references_mask)
    lengths = jnp.sum(references_mask, 1)
    return clipped_bleu(counts, allowed.max(0), mask.sum(), lengths, order=order, smooth=smooth)


def clipped_bleu(
    counts: Array, allowed: Array, length: Array, lengths: Array, *, order: int = 4, smooth: bool
) -> Array:
    """BLEU from a sentence's `ngram_counts` in itself, and their most in any one reference."""
    correct = divide(jnp.minimum(counts, allowed), counts).sum(1)
    added = smooth * (jnp.arange(ORDERS) > 0)
    # The two small constants are pycocoevalcap's.
    precision = (correct + added + 1e-15) / ((counts > 0).sum(1) + added + 1e-9)

    distance = 2 * jnp.abs(lengths - length) + (lengths > length)  # Ties go to the shorter.
    closest = lengths[jnp.argmin(jnp.where(lengths > 0, distance, distance.max() + 1))]
    brevity = jnp.minimum(1 - divide(closest, length), 0)
    score = jnp.exp(jnp.log(precision[:order]).mean() + brevity)
    return jnp.where((length > 0) & (closest > 0), score, 0)
