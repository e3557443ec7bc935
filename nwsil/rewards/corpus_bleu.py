"""BLEU against a whole corpus, Self-BLEU and F1-BLEU, over token ids inside a compiled step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import Sequences, divide
from nwsil.rewards.ngrams import bleu_reward, clipped_bleu, count_ngrams, ngram_counts, ngram_nodes


class CorpusTable(NamedTuple):
    """What BLEU needs of a corpus. The trie is that of `NgramTable`.

    Attributes:
      word_most: `[vocabulary]`, the first entries of `most`.
      most: `[nodes]`, the most times that any one sentence holds each n-gram.
      last_word: `[nodes]`.
      children: `[nodes + 1]`.
      lengths: the distinct lengths of the sentences.
    """

    word_most: Array
    most: Array
    last_word: Array
    children: Array
    lengths: Array


def corpus_table(tokens: np.ndarray, mask: np.ndarray) -> CorpusTable:
    """Counts the n-grams of `[sentences, length]` ids. Runs once, on the host."""

    def most_in_a_sentence(gram: np.ndarray, sentence: np.ndarray, count: int) -> np.ndarray:
        pairs, times = np.unique(gram * len(tokens) + sentence, return_counts=True)
        most = np.zeros(count, np.int64)
        np.maximum.at(most, pairs // len(tokens), times)
        return most

    size, most, *trie = count_ngrams(tokens[mask], mask.sum(1), most_in_a_sentence, least=1)
    arrays = most[:size], most, *trie, np.unique(mask.sum(1))
    return CorpusTable(*(jnp.asarray(array, jnp.int32) for array in arrays))


def corpus_bleu_reward(sentence: Sequences, table: CorpusTable) -> Array:
    """The smoothed `bleu_reward` of one sentence, with all of the corpus as its references."""
    tokens, mask = sentence
    allowed = table.most[ngram_nodes(tokens, table.word_most.size, table.last_word, table.children)]
    counts = ngram_counts(tokens, mask, tokens, mask)
    return clipped_bleu(counts, allowed, mask.sum(), table.lengths, smooth=True)


def self_bleu_reward(sentence: Sequences, others: Sequences) -> Array:
    """The smoothed BLEU of one sentence against `[count, length]` others, less its own copies."""
    ours, theirs = (jnp.where(mask, tokens, -1) for tokens, mask in (sentence, others))
    different = (ours != theirs).any(1, keepdims=True)
    return bleu_reward(
        sentence.tokens, others.tokens, sentence.mask, others.mask & different, smooth=True
    )


def f1_bleu(bleu: Array, self_bleu: Array) -> Array:
    """The harmonic mean of quality, `bleu`, and diversity, `1 - self_bleu` (Gu et al., 2019)."""
    return divide(2 * bleu * (1 - self_bleu), bleu + 1 - self_bleu)
