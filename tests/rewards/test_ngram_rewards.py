import collections
import math
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from nwsil import bleu_reward, cider_reward, ngram_table
from nwsil.rewards.ngrams import ngram_idf
from tests.rewards.sentences import as_ids, coco_captions, padded

ITEMS, REFERENCES, LENGTH = 200, 7, 25

cider = jax.jit(jax.vmap(cider_reward, (0, 0, 0, 0, None)))


@jax.jit
@jax.vmap
def bleu(*arguments):
    """Orders 1 to 4, then the smoothed score."""
    scores = [bleu_reward(*arguments, order=order) for order in (1, 2, 3, 4)]
    return [*scores, bleu_reward(*arguments, smooth=True)]


def made_up_corpus():
    """Few words, so that long n-grams recur; one, two and seven references in turn."""
    rng = np.random.default_rng(0)
    odds = np.array([8, 5, 3, 2, 1, 1]) / 20

    def sentence(shortest):
        return rng.choice(6, rng.integers(shortest, 15), p=odds).tolist()

    hypotheses = [sentence(0) for _ in range(ITEMS)]
    references = [[sentence(1) for _ in range((1, 2, 7)[i % 3])] for i in range(ITEMS)]
    special = [
        ([], [[1, 2, 3]]),
        ([], [[1], [2, 3]]),
        ([4], [[4]]),
        ([5] * LENGTH, [[5, 5, 5, 5, 5, 1], [5, 5]]),
        ([1, 2, 1, 2, 1, 2, 1, 2], [[1, 2, 1, 2, 1]]),
        ([1, 2, 3, 4, 5], [[1, 2, 3, 4, 5, 0], [1, 2, 3, 4]]),  # Two lengths are equally close.
        ([0, 1, 2, 3, 4] * 5, [[0, 1, 2, 3, 4] * 5]),
        # Reference words outside the vocabulary have ids of their own; 3 is the unknown word.
        ([1, 3, 3, 2], [[1, 70_000, 70_001, 2], [70_000, 70_001]]),
        ([1, 2, 9, 80_000, 2**31 - 1, 1], [[1, 2, 4, 1]]),  # Ids that the table has never seen.
    ]
    hypotheses[: len(special)], references[: len(special)] = zip(*special, strict=True)
    return hypotheses, references


@pytest.fixture(params=["made up", "coco"])
def corpus(request):
    if request.param == "made up":
        return made_up_corpus()
    _, groups = as_ids(coco_captions(request.getfixturevalue("real_data"), ITEMS, LENGTH))
    return [group[0] for group in groups], [group[1:] for group in groups]


def as_arrays(hypotheses, references, filler=0):
    tokens, mask = padded([[sentence] for sentence in hypotheses], 1, LENGTH, filler)
    references = padded(references, REFERENCES, LENGTH + 1, filler)
    return tokens[:, 0], references.tokens, mask[:, 0], references.mask


def as_text(hypotheses, references):
    return (
        {i: [" ".join(map(str, sentence)) for sentence in group] for i, group in enumerate(groups)}
        for groups in (references, [[sentence] for sentence in hypotheses])
    )


def ngrams(sentence, order):
    return [tuple(sentence[i : i + order]) for i in range(len(sentence) - order + 1)]


def test_cider_agrees_with_pycocoevalcap(corpus):
    _, expected = Cider().compute_score(*as_text(*corpus))
    arrays = as_arrays(*corpus)
    assert_allclose(cider(*arrays, ngram_table(arrays[1], arrays[3])), expected, atol=1e-4, rtol=0)


def test_bleu_agrees_with_pycocoevalcap(corpus):
    _, expected = Bleu(4).compute_score(*as_text(*corpus), verbose=0)
    assert_allclose(bleu(*as_arrays(*corpus))[:4], expected, atol=1e-4, rtol=0)


def test_smoothed_bleu_adds_one_above_unigrams():
    def smoothed(sentence, references):
        if not sentence:
            return 0
        product = 1
        for order in (1, 2, 3, 4):
            grams, allowed = collections.Counter(ngrams(sentence, order)), collections.Counter()
            for reference in references:
                allowed |= collections.Counter(ngrams(reference, order))
            product *= ((grams & allowed).total() + (order > 1)) / (grams.total() + (order > 1))
        _, closest = min((abs(len(r) - len(sentence)), len(r)) for r in references)
        return product**0.25 * math.exp(min(1 - closest / len(sentence), 0))

    corpus = made_up_corpus()
    assert_allclose(bleu(*as_arrays(*corpus))[4], list(map(smoothed, *corpus)), atol=2e-4)


def test_padding_changes_nothing_and_no_references_give_zero():
    hypotheses, references = made_up_corpus()
    plain, filled = as_arrays(hypotheses, references), as_arrays(hypotheses, references, filler=1)
    table = ngram_table(plain[1], plain[3])
    assert_array_equal(cider(*filled, ngram_table(filled[1], filled[3])), cider(*plain, table))
    assert_array_equal(bleu(*filled), bleu(*plain))
    without = as_arrays(hypotheses, [[]] * ITEMS)
    assert not np.any(np.asarray(cider(*without, table)))
    assert not np.any(np.asarray(bleu(*without)))


def test_the_table_holds_each_ngrams_document_frequency():
    hypotheses, references = made_up_corpus()
    seen_in = collections.Counter(
        gram
        for group in references
        for gram in {g for sentence in group for n in (1, 2, 3, 4) for g in ngrams(sentence, n)}
    )
    tokens, stacked, _, stacked_mask = as_arrays(hypotheses, references)
    table = ngram_table(stacked, stacked_mask)
    found = np.asarray(jax.jit(jax.vmap(ngram_idf, (None, 0)))(table, tokens))
    for sentence, weights in zip(hypotheses, found, strict=True):
        for order in (1, 2, 3, 4):
            expected = [math.log(ITEMS / max(seen_in[g], 1)) for g in ngrams(sentence, order)]
            assert_allclose(weights[order - 1, : len(expected)], expected, atol=1e-6)

    documents, slots = np.random.default_rng(0).permutation(np.argwhere(stacked_mask.any(-1))).T
    flat = ngram_table(stacked[documents, slots], stacked_mask[documents, slots], 7 * documents + 3)
    jax.tree.map(assert_array_equal, flat, table)


def test_bad_arguments_are_named():
    tokens, references, mask, references_mask = (a[2] for a in as_arrays(*made_up_corpus()))
    with pytest.raises(ValueError, match="`references`"):
        bleu_reward(tokens, references[0], mask, references_mask[0])
    with pytest.raises(ValueError, match="`order`"):
        partial(bleu_reward, order=5)(tokens, references, mask, references_mask)
    with pytest.raises(ValueError, match="together with `documents`"):
        ngram_table(references, references_mask)
    with pytest.raises(ValueError, match="no text"):
        ngram_table(references[None], np.zeros_like(references_mask)[None])
