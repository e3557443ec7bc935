from functools import cache, partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nwsil import advantages
from nwsil.arrays import Sequences
from nwsil.objectives.policy_gradient import merge_copies, minimum_risk_weights
from tests.objectives.enumeration import (
    BANNED_TOKENS,
    GREEDY,
    GROUPS,
    LOGITS,
    REWARDS,
    SAMPLES,
    SCORES,
    formula_gradient,
    library_gradient,
    probabilities,
)


@cache
def weights_of(baseline):
    weigh = partial(advantages, baseline=baseline, greedy_reward=REWARDS[GREEDY])
    return np.asarray(jax.jit(jax.vmap(weigh))(REWARDS[GROUPS]))


@cache
def gradient_of_expected_reward():
    """By central differences, so that it owes nothing to the score function."""
    gradient = np.zeros(LOGITS.shape)
    for row in np.flatnonzero(SCORES.any((0, 2))):
        for token in range(LOGITS.shape[1]):
            nudge = np.zeros(LOGITS.shape)
            nudge[row, token] = 1e-5
            change = probabilities(LOGITS + nudge) - probabilities(LOGITS - nudge)
            gradient[row, token] = change @ REWARDS / 2e-5
    return gradient


@pytest.mark.parametrize("baseline", ["greedy", "leave_one_out", "none"])
def test_the_expected_gradient_is_that_of_the_expected_reward(baseline):
    gradient = library_gradient(weights_of(baseline)) / SAMPLES
    assert_allclose(gradient, gradient_of_expected_reward(), atol=1e-5)
    assert not gradient[:, BANNED_TOKENS].any()


def test_each_unbiased_baseline_is_the_one_that_it_names():
    rewards = REWARDS[GROUPS]
    others = np.stack([np.delete(rewards, k, 1).mean(1) for k in range(SAMPLES)], 1)
    assert_allclose(weights_of("leave_one_out"), rewards - others, atol=1e-6)
    assert_allclose(weights_of("greedy"), rewards - REWARDS[GREEDY], atol=1e-6)
    assert_allclose(weights_of("none"), rewards)


def test_the_group_baseline_equals_its_formula():
    def terms(group):
        rewards = np.float64(REWARDS[group])
        return zip(group, (rewards - rewards.mean()) / (rewards.std() + 1e-4), strict=True)

    assert_allclose(library_gradient(weights_of("group")), formula_gradient(terms), atol=1e-5)


@pytest.mark.parametrize("baseline", ["leave_one_out", "group"])
def test_equal_rewards_give_exactly_zero(baseline):
    assert not weights_of(baseline)[np.ptp(GROUPS, axis=1) == 0].any()


def test_no_gradient_flows_through_the_weights():
    def total(rewards):
        weigh = partial(advantages, rewards, greedy_reward=rewards[0])
        names = "greedy", "leave_one_out", "group", "none"
        return sum(weigh(baseline=name)[1] for name in names)

    assert not np.asarray(jax.jit(jax.grad(total))(REWARDS[:3])).any()


def test_minimum_risk_weights_are_the_derivative_of_the_expected_reward():
    rng, distinct = np.random.default_rng(0), np.array([True, True, False, True, True])
    rewards, log_probs = rng.random(5), -20 * rng.random(5)

    def expected_reward(log_probs):
        masses = np.exp(0.3 * log_probs) * distinct
        return masses @ rewards / masses.sum()

    nudges = 1e-5 * np.eye(5)
    slopes = [(expected_reward(log_probs + h) - expected_reward(log_probs - h)) for h in nudges]
    weights = minimum_risk_weights(rewards, log_probs, distinct, sharpness=0.3)
    assert_allclose(weights, np.array(slopes) / 2e-5, atol=1e-6)


def test_copies_hand_their_weight_to_the_first():
    tokens = np.array([[4, 2, 9], [4, 2, 0], [5, 2, 0], [4, 2, 7], [5, 2, 0]])
    mask = np.arange(3) < np.array([2, 3, 2, 2, 2])[:, None]
    merged = jax.jit(merge_copies)(Sequences(tokens, mask), np.float32([1, 2, 4, 8, -16]))
    assert merged.tolist() == [9, 2, -12, 0, 0]


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        (1, {"baseline": "leave_one_out"}, "at least two samples"),
        (1, {"baseline": "group"}, "at least two samples"),
        (3, {"baseline": "greedy"}, "needs `greedy_reward`"),
        (3, {"baseline": "greedy", "greedy_reward": np.ones((3, 1))}, "`greedy_reward` must"),
        (3, {"baseline": "mean"}, "Unknown baseline 'mean'"),
        ((2, 3), {"baseline": "none"}, "`rewards` must"),
    ],
)
def test_bad_arguments_are_named(shape, settings, message):
    with pytest.raises(ValueError, match=message):
        advantages(np.ones(shape), **settings)
