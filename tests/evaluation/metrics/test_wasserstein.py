import itertools

import numpy as np
import ot
from numpy.testing import assert_allclose

from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.metrics.wasserstein import wasserstein_scores
from tests.transport.exact import exact_word_reward, unit

SIZE = 60
VECTORS = np.float32(unit(np.random.default_rng(0).normal(0.2, size=(SIZE, 16))))
VECTORS[:3] = 0
SEEN_IN = np.random.default_rng(0).integers(1, 90, SIZE)


def sentences(rng, count):
    odds = 1 / np.arange(1, SIZE + 1)
    return [
        rng.choice(SIZE, rng.integers(1, 9), p=odds / odds.sum()).tolist() for _ in range(count)
    ]


def scores(names, outputs, references):
    spelt = [
        [[list(map(str, x)) for x in group] for group in side] for side in (outputs, references)
    ]
    table = IdfTable(100, {str(word): count for word, count in enumerate(SEEN_IN)})
    return wasserstein_scores(names, *spelt, lambda words: VECTORS[list(map(int, words))], table)


def test_scores_agree_with_exact_transport():
    rng, items = np.random.default_rng(0), 150
    hypotheses = sentences(rng, items)
    references = [sentences(rng, (1, 2, 7)[i % 3]) for i in range(items)]
    hypotheses[:3] = [[], references[1][0], list(range(24))]
    pooled = [[list(itertools.chain(*group))] for group in references]
    idf = np.log(100 / SEEN_IN)
    cases = {
        "Wasserstein": (np.ones(SIZE), references),
        "Nested-Wasserstein": (np.ones(SIZE), references),
        "Wasserstein-IDF": (idf, references),
        "Wasserstein-Pooled": (idf, pooled),
    }
    found = scores(cases, [[one] for one in hypotheses], references)
    for name, (mass, groups) in cases.items():
        expected = [
            np.mean([exact_word_reward(VECTORS, mass, hypothesis, y) for y in group])
            for hypothesis, group in zip(hypotheses, groups, strict=True)
        ]
        assert_allclose(found[name], expected, atol=4e-3)
        assert abs(found[name] - expected).mean() < 4e-4
        assert found[name][0] == 0


def test_outputs_that_are_all_empty_score_zero():
    found = scores(["Wasserstein", "Wasserstein-Pooled"], [[[]]], [[[5]]])
    assert [values.tolist() for values in found.values()] == [[0], [0]]


def test_nested_scores_agree_with_exact_transport_between_the_sets():
    rng = np.random.default_rng(1)
    outputs, references = (
        [sentences(rng, 3) for _ in range(6)],
        [sentences(rng, 4) for _ in range(6)],
    )
    outputs[0][1], references[1] = [], references[1][:2]
    expected = [
        -ot.emd2(
            [],
            [],
            -np.array(
                [[exact_word_reward(VECTORS, np.ones(SIZE), x, y) for y in ys] for x in xs], float
            ),
        )
        for xs, ys in zip(outputs, references, strict=True)
    ]
    found = scores(["Nested-Wasserstein"], outputs, references)["Nested-Wasserstein"]
    assert_allclose(found, expected, atol=4e-3)
