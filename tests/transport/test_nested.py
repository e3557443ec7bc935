import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nwsil.rewards.wasserstein import match_sets
from tests.transport.exact import exact_nested

SETS, COUNT, OTHER = 64, 11, 5
match = jax.jit(jax.vmap(match_sets))


def similarities():
    """They differ by hundredths, as those of real captions do."""
    return np.float32(np.random.default_rng(0).normal(0.6, 0.02, (SETS, COUNT, OTHER)))


def shares_of(similarity, count=COUNT, other=OTHER):
    x_present = np.tile(np.arange(COUNT) < count, (SETS, 1))
    y_present = np.tile(np.arange(OTHER) < other, (SETS, 1))
    return jax.device_get(match(similarity, x_present, y_present))


@pytest.mark.parametrize(("count", "other"), [(11, 5), (5, 5), (2, 5), (7, 3)])
def test_matches_agree_with_the_exact_plan(count, other):
    similarity = similarities()
    shares, errors = shares_of(similarity, count, other)
    rewards = (shares * similarity).sum(2)[:, :count]
    exact = np.array([exact_nested(pairs[:count, :other]) for pairs in similarity])
    # Near ties between plans move single rewards, but not their mean. A flat plan is off by 0.015.
    assert_allclose(rewards.mean(1), exact.mean(1), atol=2e-4)
    assert abs(rewards - exact).mean() < 1e-3
    assert_allclose(shares[:, :count].sum(2), 1, atol=1e-6)
    assert not shares[:, count:].any()
    assert not shares[:, :, other:].any()
    assert errors.max() < 0.01


def test_one_member_is_shared_equally():
    assert_allclose(shares_of(similarities(), 1, 4)[0][:, 0, :4], 1 / 4, atol=1e-6)


def test_equal_members_get_exactly_equal_shares():
    similarity = similarities()
    similarity[:, 10] = similarity[:, 4] = similarity[:, 0]
    shares, _ = shares_of(similarity)
    assert (shares[:, [4, 10]] == shares[:, :1]).all()


@pytest.mark.parametrize(("count", "other"), [(0, 5), (5, 0), (0, 0)])
def test_an_empty_set_has_no_matches_and_no_error(count, other):
    shares, errors = shares_of(similarities(), count, other)
    assert not shares.any()
    assert not errors.any()
