"""Sentences near a reference in edit distance (Norouzi et al., 2016)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import padding_last
from nwsil.meshes import on_any_mesh
from nwsil.sampling.hamming import check_sampler_arguments
from nwsil.sampling.policy import invert_cdf
from nwsil.sampling.word_set import WordSet


class Edited(NamedTuple):
    """`[length + max_insertions]` tokens, 0 past their mask, and the number of edits made."""

    tokens: Array
    mask: Array
    edits: Array


@on_any_mesh
def sample_edit(
    key: Array, tokens: Array, mask: Array, support: Array, *, tau: float, max_insertions: int = 8
) -> Edited:
    """Applies an edit script drawn with probability proportional to `exp(-edits / tau)`.

    A script changes `s` of the `m` words and inserts `i`, each before an unchanged word or at the
    end. Each edit draws one of the support's `v` words; a word that draws itself is deleted. There
    are `v^(s + i) C(m, s) C(m - s + i, i)` such scripts. Several can give one sentence, so as a law
    over sentences this only approximates `exp(-edit distance / tau)`. `tau` has the scale of
    `sample_hamming`'s; Norouzi et al. scale theirs by `1 + ln v`.

    Args:
      key: a random key.
      tokens: `[length]` ids.
      mask: `[length]`, true on the words. Leave EOS out, and append it to the result.
      support: `[vocabulary]`, true on the words that may be drawn.
      tau: the temperature.
      max_insertions: scripts that insert more words are left out.
    """
    check_sampler_arguments(tokens, mask, support, tau)
    if max_insertions < 0:
        raise ValueError(f"`max_insertions` must be at least 0, not {max_insertions}.")
    tokens, mask = padding_last(tokens, mask)
    words, length, count = WordSet.of(support), tokens.size, mask.sum()
    places = jnp.arange(length + max_insertions)
    count_key, change_key, gap_key, word_key = jax.random.split(key, 4)
    log_odds = jnp.log(words.size.astype(jnp.float32)) - jnp.reciprocal(jnp.float32(tau))
    changes, insertions = _draw_counts(count_key, count, log_odds, length, max_insertions)
    drawn = words.draw(jax.random.bits(word_key, places.shape, jnp.uint32)).astype(tokens.dtype)

    changed = _choose(change_key, mask, changes)
    survives = mask & ~(changed & (drawn[:length] == tokens))
    # Interleaving the insertions with the unchanged words makes every spread equally likely.
    inserted = _choose(gap_key, places < count - changes + insertions, insertions)
    ordinals = jnp.arange(max_insertions)
    gaps = (jnp.cumsum(inserted) <= ordinals[:, None]).sum(1) - ordinals
    next_words = (jnp.cumsum(mask & ~changed) <= gaps[:, None]).sum(1)

    exists = jnp.concatenate([survives, ordinals < insertions])
    ranks = jnp.concatenate([2 * places[:length] + 1, 2 * next_words])
    order = jnp.argsort(jnp.where(exists, ranks, 2 * length + 1), stable=True)
    result = drawn.at[:length].set(jnp.where(changed, drawn[:length], tokens))
    return Edited(jnp.where(exists, result, 0)[order], exists[order], changes + insertions)


def _draw_counts(
    key: Array, count: Array, log_odds: Array, length: int, max_insertions: int
) -> tuple[Array, Array]:
    """How many words to change and to insert. In logarithms, as the counts overflow."""
    sizes = np.arange(length + max_insertions + 1)
    log_factorial = jnp.asarray(np.log(np.maximum(sizes, 1)).cumsum(), jnp.float32)

    def log_choose(n: Array, k: Array) -> Array:
        return log_factorial[n] - log_factorial[k] - log_factorial[n - k]

    changes, insertions = jnp.arange(length + 1)[:, None], jnp.arange(max_insertions + 1)
    edits = changes + insertions
    logits = log_choose(count, changes) + log_choose(count - changes + insertions, insertions)
    logits = jnp.where(changes <= count, logits + jnp.where(edits, edits * log_odds, 0), -jnp.inf)
    choice = invert_cdf(jnp.exp(logits - logits.max()).ravel(), jax.random.uniform(key))
    return jnp.divmod(choice, max_insertions + 1)


def _choose(key: Array, among: Array, count: Array) -> Array:
    """A uniform subset of `count` of the true places."""
    noise = jnp.where(among, jax.random.uniform(key, among.shape), 2)
    return jnp.argsort(jnp.argsort(noise)) < count
