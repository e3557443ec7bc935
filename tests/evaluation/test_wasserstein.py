import numpy as np
from numpy.testing import assert_allclose

from nwsil.evaluation.wasserstein import wasserstein_scores
from tests.transport.exact import exact_word_reward, unit


def test_scores_agree_with_exact_transport_across_calls():
    items, size = 300, 60  # More items than one call takes.
    rng = np.random.default_rng(0)
    vectors = np.float32(unit(rng.normal(0.2, size=(size, 16))))
    vectors[:3] = 0
    odds = 1 / np.arange(1, size - 4)

    def sentence():
        return rng.choice(size - 5, rng.integers(1, 14), p=odds / odds.sum()).tolist()

    hypotheses = [sentence() for _ in range(items)]
    references = [[sentence() for _ in range((1, 2, 7)[i % 3])] for i in range(items)]
    hypotheses[:4] = [[], references[1][0], [size - 1, 5], list(range(40))]
    seen_in = np.bincount([w for group in references for w in set().union(*group)], minlength=size)
    masses = np.ones(size), np.log(items / np.maximum(seen_in, 1))

    scores = wasserstein_scores(
        [list(map(str, sentence)) for sentence in hypotheses],
        [[list(map(str, sentence)) for sentence in group] for group in references],
        lambda words: vectors[list(map(int, words))],
    )
    for found, mass in zip(scores, masses, strict=True):
        expected = [
            np.mean([exact_word_reward(vectors, mass, hypothesis, y) for y in group])
            for hypothesis, group in zip(hypotheses, references, strict=True)
        ]
        assert_allclose(found, expected, atol=3e-3)
        assert abs(found - expected).mean() < 3e-4
        assert found[0] == 0
