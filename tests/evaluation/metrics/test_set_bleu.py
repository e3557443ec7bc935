import random

import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from nwsil import self_bleu, set_bleu
from nwsil.data.sentences.corpus import CorpusSettings, load_corpus
from nwsil.errors import InputError
from nwsil.evaluation.metrics.set_bleu import _sorted


def by_nltk(hypothesis, references):
    weights = [(1 / order,) * order for order in range(1, 6)]
    return sentence_bleu(references, hypothesis, weights, SmoothingFunction().method1)


def random_sentences(rng, count):
    """Few words, so that n-grams repeat within and between sentences. Some are empty."""
    words = "abcdefg"[: rng.randint(1, 7)]
    return [rng.choices(words, k=rng.randint(0, 9)) for _ in range(count)]


def assert_equal_to_nltk(samples, references):
    expected = [by_nltk(sample, references) for sample in samples]
    np.testing.assert_allclose(set_bleu(samples, references), expected, atol=1e-9)
    expected = [by_nltk(one, samples[:n] + samples[n + 1 :]) for n, one in enumerate(samples)]
    np.testing.assert_allclose(self_bleu(samples), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_both_scores_equal_nltks_on_random_sentences(seed):
    rng = random.Random(seed)
    assert_equal_to_nltk(*(random_sentences(rng, rng.randint(least, 12)) for least in (2, 1)))


def words_of(folder):
    settings = CorpusSettings(dir=str(folder))
    return {
        x: list(map(settings.words, lines)) for x, lines in load_corpus(settings).splits.items()
    }


def test_both_scores_equal_nltks_on_real_sentences(real_data):
    splits = words_of(real_data / "emnlp-news")
    assert_equal_to_nltk(list(splits["train"][:40]), list(splits["test"][:60]))


def test_real_training_sentences_score_as_they_do_in_texygen(real_data):
    splits = words_of(real_data / "texygen-coco")
    train = [*splits["train"], *splits["val"]]
    found = set_bleu(train, splits["test"]).mean(0)[1:]
    np.testing.assert_allclose(found, [0.738, 0.514, 0.329, 0.211], atol=0.01)
    assert self_bleu(train).mean(0)[1] == pytest.approx(0.893, abs=0.01)


def test_a_sentence_is_never_its_own_reference_but_a_copy_is():
    one, other = list("abcde"), list("vwxyz")
    assert not self_bleu([one, other]).any()
    assert self_bleu([one, other, one]).tolist() == [[1] * 5, [0] * 5, [1] * 5]


def test_sentences_without_words_score_zero():
    assert not self_bleu([[], []]).any()
    assert not set_bleu([[]], [[]]).any()


def test_keys_too_large_to_share_a_number_sort_the_same():
    keys, places = np.array([3, 1, 3, 1]), np.array([2, 3, 0, 1])
    for scale in (1, 2**61):
        found = _sorted(keys * scale, places, 2)
        assert [(found[0] // scale).tolist(), found[1].tolist()] == [[1, 1, 3, 3], [1, 3, 0, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: self_bleu([["a"]]), "at least two"),
        (lambda: self_bleu(["a cat", "a dog"]), "list of words"),
        (lambda: set_bleu([["a"]], []), "at least one reference"),
        (lambda: set_bleu([["a"]], [["a"]], max_order=0), "max_order"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
