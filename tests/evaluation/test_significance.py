import numpy as np
import pytest
from scipy import stats

from nwsil.evaluation.agreement import exact_agreement, ordinal_alpha
from nwsil.evaluation.significance import Sample, estimates


def sample(values):
    return Sample({"m": values.mean()}, {"m": values})


def test_one_seed_gives_the_normal_interval_and_the_paired_t_test():
    rng = np.random.default_rng(0)
    first = rng.normal(50, 20, 400)
    second = first + rng.normal(0.2, 2, 400)
    one, other = (x["m"] for x in estimates([[sample(first)], [sample(second)]], ["m"]))
    assert one.interval() == pytest.approx(
        stats.norm.interval(0.95, one.mean, stats.sem(first)), abs=0.15
    )
    test, gain = stats.ttest_rel(second, first), other.minus(one)
    assert gain.interval() == pytest.approx(test.confidence_interval(), abs=0.02)
    assert gain.p_value() == pytest.approx(test.pvalue, abs=0.03)
    assert one.minus(one).p_value() == 1


def test_seeds_alone_give_students_interval_and_one_seed_none():
    scores = [10.0, 12.0, 11.5, 9.0, 13.0]
    many, single = estimates(
        [[Sample({"m": x}, {}) for x in scores], [Sample({"m": 1.0}, {})]], ["m"]
    )
    expected = stats.t.interval(0.95, 4, np.mean(scores), stats.sem(scores))
    assert many["m"].interval() == pytest.approx(expected, abs=0.2)
    assert single["m"].interval() is None
    assert single["m"].minus(many["m"]).p_value() is None


def test_luck_of_the_seeds_is_not_taken_for_a_difference():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(30):
        items = rng.normal(50, 20, 30)
        systems = [[sample(items + rng.normal()) for _ in range(3)] for _ in range(2)]
        first, second = estimates(systems, ["m"])
        alarms += second["m"].minus(first["m"]).p_value() < 0.05
    assert alarms <= 3  # Resampling the items alone would raise all 30.


def test_alpha_equals_krippendorffs_worked_example():
    """Four observers and twelve units, from "Computing Krippendorff's Alpha-Reliability" (2011)."""
    units = [
        "111",
        "2232",
        "3333",
        "3333",
        "2222",
        "1234",
        "4444",
        "1121",
        "2222",
        "555",
        "11",
        "3",
    ]
    counts = np.array([[unit.count(rating) for rating in "12345"] for unit in units])
    assert ordinal_alpha(counts) == pytest.approx(0.815, abs=5e-4)
    assert exact_agreement(counts) == pytest.approx(43 / 55)


@pytest.mark.parametrize("counts", [[[1, 0], [0, 1]], [[3, 0], [3, 0]]])
def test_alpha_is_undefined_without_pairs_or_variety(counts):
    assert ordinal_alpha(np.array(counts)) is None
