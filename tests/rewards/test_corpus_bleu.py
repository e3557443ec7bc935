"""The compiled scores of the pool, against NLTK."""

import jax
import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from nwsil.arrays import Sequences
from nwsil.rewards.corpus_bleu import corpus_bleu_reward, corpus_table, f1_bleu, self_bleu_reward


def sentences(rng, count, words):
    mask = np.arange(9) < rng.integers(4, 10, (count, 1))
    return Sequences(rng.integers(0, words, mask.shape) * mask, mask)


def lists(some):
    return [row[live].tolist() for row, live in zip(*some, strict=True)]


def by_nltk(hypothesis, references):
    return sentence_bleu(references, hypothesis, smoothing_function=SmoothingFunction().method2)


@pytest.mark.parametrize("seed", range(3))
def test_bleu_against_a_table_is_bleu_against_all_its_sentences(seed):
    rng = np.random.default_rng(seed)
    corpus, samples = sentences(rng, 60, 5), sentences(rng, 30, 7)
    found = jax.jit(jax.vmap(corpus_bleu_reward, (0, None)))(samples, corpus_table(*corpus))
    expected = [by_nltk(sample, lists(corpus)) for sample in lists(samples)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_self_bleu_leaves_out_every_copy_of_the_sentence():
    samples = sentences(np.random.default_rng(0), 12, 4)
    samples = jax.tree.map(lambda leaf: leaf[[*range(12), 0, 0, 5]], samples)
    found = jax.jit(jax.vmap(self_bleu_reward, (0, None)))(samples, samples)
    texts = lists(samples)
    expected = [by_nltk(one, [other for other in texts if other != one]) for one in texts]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_f1_bleu_is_the_harmonic_mean():
    found = f1_bleu(np.array([0.6, 0.0, 0.5]), np.array([0.8, 1.0, 1.0]))
    np.testing.assert_allclose(found, [2 / (1 / 0.6 + 1 / 0.2), 0, 0], atol=1e-6)
