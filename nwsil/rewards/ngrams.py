"""N-gram rewards over token ids: CIDEr-D (Vedantam et al., 2015) and BLEU (Papineni et al., 2002).

Nothing is hashed. N-grams are compared token by token, and looked up in a trie that is stored
as sorted arrays, so the device needs no 64-bit keys.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from nwsil import meshes
from nwsil.arrays import Sequences, check_shapes, divide, map_sentences, padding_last
from nwsil.meshes import on_any_mesh

_LENGTH_SIGMA = 6.0
ORDERS = 4
_BITS = 32


class NgramTable(NamedTuple):
    """Inverse document frequencies of 1- to 4-grams. Build it with `ngram_table`.

    Node `w` is the word `w`; the last node stands for every n-gram that the trie lacks.

    Attributes:
      word_idf: `[vocabulary]` IDF of each word.
      idf: `[nodes]`.
      last_word: `[nodes]`, ascending among the children of one node.
      children: `[nodes + 1]`; node `i` has the children `children[i]:children[i + 1]`.
    """

    word_idf: Array
    idf: Array
    last_word: Array
    children: Array


@on_any_mesh
def cider_reward(
    tokens: Array, references: Array, mask: Array, references_mask: Array, table: NgramTable
) -> Array:
    """CIDEr-D of one sentence, from 0 to 10, equal to pycocoevalcap's.

    For training, keep EOS inside every mask and in the table; without it a policy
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
    check_shapes(tokens=(tokens, "n"), mask=(mask, "n"))
    check_shapes(references=(references, "count m"), references_mask=(references_mask, "count m"))
    (tokens, mask), others = padding_last(tokens, mask), padding_last(references, references_mask)
    return _compiled_cider(tokens, others.tokens, mask, others.mask, table)


def cider_of_prefixes(
    tokens: Array, references: Array, mask: Array, references_mask: Array, table: NgramTable
) -> Array:
    """`cider_reward` for the trainer, whose padding is last already."""

    def profile(tokens: Array, mask: Array) -> tuple[Array, Array, Array, Array]:
        counts, weights = ngram_counts(tokens, mask, tokens, mask), ngram_idf(table, tokens) ** 2
        bigrams = jnp.maximum(mask.sum() - 1, 0)  # The reference code's measure of length.
        return counts, weights, jnp.sqrt((counts * weights).sum(1)), bigrams

    counts, weights, norm, length = profile(tokens, mask)

    def similarity(reference: Sequences) -> Array:
        _, _, reference_norm, reference_length = profile(*reference)
        shared = ngram_counts(tokens, mask, *reference)
        # Sums run over positions, so each of an n-gram's `counts` positions takes its share.
        overlap = (divide(jnp.minimum(counts, shared), counts) * shared * weights).sum(1)
        penalty = jnp.exp(-((length - reference_length) ** 2) / (2 * _LENGTH_SIGMA**2))
        return divide(overlap, norm * reference_norm).mean() * penalty

    scores = map_sentences(similarity, Sequences(references, references_mask))
    return 10 * divide(scores.sum(), references_mask.any(1).sum())


_compiled_cider = jax.jit(cider_of_prefixes)  # Or its loops would compile at every eager call.


@on_any_mesh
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
    check_shapes(tokens=(tokens, "n"), mask=(mask, "n"))
    check_shapes(references=(references, "count m"), references_mask=(references_mask, "count m"))
    if not 1 <= order <= ORDERS:
        raise ValueError(f"`order` must be from 1 to {ORDERS}, not {order}.")
    (tokens, mask), others = padding_last(tokens, mask), padding_last(references, references_mask)
    return bleu_of_prefixes(tokens, others.tokens, mask, others.mask, order=order, smooth=smooth)


def bleu_of_prefixes(
    tokens: Array,
    references: Array,
    mask: Array,
    references_mask: Array,
    *,
    order: int = 4,
    smooth: bool,
) -> Array:
    """`bleu_reward` for the trainer, whose padding is last already."""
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


def ngram_table(
    tokens: ArrayLike, mask: ArrayLike, documents: ArrayLike | None = None
) -> NgramTable:
    """Counts in how many documents each n-gram occurs. Runs once, on the host.

    Args:
      tokens: `[documents, references, length]` ids, or `[sentences, length]` with `documents`.
      mask: of the same shape, true on real tokens.
      documents: `[sentences]`, the document (for captions, the image) of each sentence.

    >>> table = ngram_table([[[4, 5]], [[4, 6]]], np.ones((2, 1, 2), bool))
    >>> np.exp(table.word_idf[4:]).round(3).tolist()
    [1.0, 2.0, 2.0]
    """
    ids, real = np.asarray(tokens), np.asarray(mask, bool)
    if ids.shape != real.shape or ids.ndim != (3 if documents is None else 2):
        raise ValueError(
            "`tokens` and `mask` must both be [documents, references, length], "
            "or [sentences, length] together with `documents`."
        )
    if not real.any():
        raise ValueError("`mask` is false everywhere: there is no text to count.")
    if ids[real].min() < 0:
        raise ValueError(
            f"A real token has the id {ids[real].min()}. Make `mask` false on padding."
        )
    names = np.arange(len(ids)) if documents is None else np.asarray(documents)
    lengths = real.sum(-1)
    return ragged_ngram_table(ids[real], lengths.ravel(), np.repeat(names, lengths[0].size))


def ragged_ngram_table(words: np.ndarray, lengths: np.ndarray, names: np.ndarray) -> NgramTable:
    """`ngram_table` without padding: all `words` end to end, and each sentence's document."""
    distinct, document = np.unique(names, return_inverse=True)
    total = len(distinct)

    def frequencies(gram: np.ndarray, row: np.ndarray, count: int) -> np.ndarray:
        pairs = np.sort(gram * total + document[row])  # Many times as fast as `np.unique`'s hash.
        return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // total, minlength=count)

    # An n-gram seen once weighs the same as one never seen.
    size, counts, last_word, children = count_ngrams(words, lengths, frequencies, least=2)
    idf = np.log(total / np.maximum(counts, 1))
    return NgramTable(
        jnp.asarray(idf[:size], jnp.float32),
        jnp.asarray(idf, jnp.float32),
        jnp.asarray(last_word, jnp.int32),
        jnp.asarray(children, jnp.int32),
    )


def count_ngrams(
    words: np.ndarray, lengths: np.ndarray, measure: Callable[..., np.ndarray], *, least: int
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The trie of all words, and of the longer n-grams whose measure is at least `least`.

    `measure(gram, row, count)` gives a number for each of `count` n-grams, from the n-gram and
    the sentence of every occurrence. The sentences lie end to end in `words`.

    Returns:
      The number of words, and each node's measure, last word and children.
    """
    words, size = words.astype(np.int64), int(words.max()) + 1
    start, node, row = np.arange(len(words)), words, np.repeat(np.arange(len(lengths)), lengths)
    room = np.cumsum(lengths)[row] - start
    counts, parents, last_words = [measure(node, row, size)], [], [np.arange(size)]
    for order in range(1, ORDERS):
        start, node = start[room[start] > order], node[room[start] > order]
        keys, gram = np.unique(node * size + words[start + order], return_inverse=True)
        count = measure(gram, row[start], len(keys))
        kept = count >= least
        number = sum(map(len, counts)) + np.cumsum(kept) - 1
        start, node = start[kept[gram]], number[gram][kept[gram]]
        counts.append(count[kept])
        parents.append(keys[kept] // size)
        last_words.append(keys[kept] % size)

    values = np.concatenate([*counts, [0]])
    children = size + np.searchsorted(np.concatenate(parents), np.arange(len(values) + 1))
    return size, values, np.concatenate([*last_words, [-1]]), children


def ngram_idf(table: NgramTable, tokens: Array) -> Array:
    """`[4, length]`: the IDF of the n-gram that starts at each position."""
    return table.idf[ngram_nodes(tokens, table.word_idf.size, table.last_word, table.children)]


def ngram_nodes(tokens: Array, size: int, last_word: Array, children: Array) -> Array:
    """`[4, length]`: the node of the n-gram at each position, in a trie over `size` words."""
    unseen = last_word.size - 1

    def extend(node: Array, word: Array) -> tuple[Array, Array]:
        end = children[node + 1]

        def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bounds
            middle = (low + high) // 2
            above = (middle < high) & (last_word[middle] < word)
            return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

        found, _ = meshes.fori_loop(0, size.bit_length(), halve, (children[node], end))
        node = jnp.where((found < end) & (last_word[found] == word), found, unseen)
        return node, node

    words = jnp.where((tokens >= 0) & (tokens < size), tokens, unseen).astype(jnp.int32)
    _, longer = meshes.scan(extend, words, _shifted(tokens, -1)[1:])
    return jnp.concatenate([words[None], longer])


def ngram_counts(tokens: Array, mask: Array, other: Array, other_mask: Array) -> Array:
    """`[4, length]`: how often the n-gram at each position of `tokens` occurs in `other`.

    Words are compared once, into a bit for each position of `other`. Longer n-grams are then
    shifts and ands of those bits.
    """
    stride = _BITS - ORDERS + 1  # Windows overlap, so that every n-gram lies whole in one.
    places = np.arange(_BITS)[:, None] + np.arange(0, other.size, stride)
    windows = jnp.where(other_mask, other, -2).at[places].get(mode="fill", fill_value=-2)
    words = jnp.pad(jnp.where(mask, tokens, -1), (0, ORDERS - 1), constant_values=-1)
    bits = np.uint32(1) << np.arange(_BITS, dtype=np.uint32)
    matches = jnp.where(windows[..., None] == words, bits[:, None, None], 0).sum(0)
    same, counts = jnp.uint32(2**stride - 1), []
    for order in range(ORDERS):
        same &= matches[:, order : order + tokens.size] >> order
        counts.append(jax.lax.population_count(same).sum(0))
    return jnp.stack(counts).astype(jnp.float32)


def _shifted(tokens: Array, fill: int) -> Array:
    padded = jnp.pad(tokens.astype(jnp.int32), (0, ORDERS - 1), constant_values=fill)
    return jnp.stack([padded[order : order + tokens.size] for order in range(ORDERS)])
