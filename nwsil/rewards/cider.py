"""CIDEr-D (Vedantam et al., 2015) over token ids."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import check_shapes, divide
from nwsil.rewards.ngrams import NgramTable, ngram_counts, ngram_idf

_LENGTH_SIGMA = 6.0


def cider_reward(
    tokens: Array, references: Array, mask: Array, references_mask: Array, table: NgramTable
) -> Array:
    """CIDEr-D of one sentence, from 0 to 10, equal to pycocoevalcap's.

    For training, keep the end mark inside every mask and in the table; without it a policy
    learns to stop on "with a". Give each reference word outside the vocabulary its own id.

    Args:
      tokens: `[length]` ids.
      references: `[count, reference length]` ids.
      mask: `[length]`, true on real tokens.
      references_mask: like `references`. An all-false row is padding.
      table: document frequencies, from `ngram_table`.

    >>> from nwsil import ngram_table
    >>> corpus = jnp.array([[[4, 5, 6, 7]], [[8, 9, 10, 11]]])
    >>> real = corpus > 0
    >>> table = ngram_table(corpus, real)
    >>> round(float(cider_reward(corpus[0, 0], corpus[0], real[0, 0], real[0], table)), 3)
    10.0
    """
    check_shapes(
        tokens=(tokens, "n"),
        mask=(mask, "n"),
        references=(references, "count m"),
        references_mask=(references_mask, "count m"),
    )

    def profile(tokens: Array, mask: Array) -> tuple[Array, Array, Array, Array]:
        counts, weights = ngram_counts(tokens, mask, tokens, mask), ngram_idf(table, tokens) ** 2
        bigrams = jnp.maximum(mask.sum() - 1, 0)  # The reference code's measure of length.
        return counts, weights, jnp.sqrt((counts * weights).sum(1)), bigrams

    counts, weights, norm, length = profile(tokens, mask)

    def similarity(reference: Array, reference_mask: Array) -> Array:
        _, _, reference_norm, reference_length = profile(reference, reference_mask)
        shared = ngram_counts(tokens, mask, reference, reference_mask)
        # Sums run over positions, so each of an n-gram's `counts` positions takes its share.
        overlap = (divide(jnp.minimum(counts, shared), counts) * shared * weights).sum(1)
        penalty = jnp.exp(-((length - reference_length) ** 2) / (2 * _LENGTH_SIGMA**2))
        return divide(overlap, norm * reference_norm).mean() * penalty

    scores = jax.vmap(similarity)(references, references_mask)
    return 10 * divide(scores.sum(), references_mask.any(1).sum())
