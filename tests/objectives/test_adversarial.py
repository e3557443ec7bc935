import jax
import numpy as np
import pytest
from scipy import special, stats

from nwsil.objectives.adversarial import goal_cosines, rescale_by_rank


@pytest.mark.parametrize("seed", range(5))
def test_rescaling_follows_scipys_ranks_among_the_present(seed):
    rng = np.random.default_rng(seed)
    rewards, present = rng.integers(0, 6, 12) / 1000, rng.random(12) < 0.8
    expected = np.zeros(12)
    expected[present] = special.expit(
        12 * (0.5 - stats.rankdata(-rewards[present]) / present.sum())
    )
    np.testing.assert_allclose(jax.jit(rescale_by_rank)(rewards, present), expected, atol=1e-6)


@pytest.mark.parametrize("horizon", [1, 4, 9])
def test_goal_cosines_follow_their_definition(horizon):
    rng, length = np.random.default_rng(0), 6
    features, goals = rng.normal(size=(length + 1, 5)), rng.normal(size=(length, 5))
    goals /= np.linalg.norm(goals, axis=1, keepdims=True)
    features[3] = features[2]  # A word that changes no feature.

    def cosine(set_at, reached):
        change = features[min(reached, length)] - features[set_at]
        return change @ goals[set_at] / (np.linalg.norm(change) or 1)

    steering = [cosine(t, t + horizon) for t in range(length)]
    intrinsic = [
        np.mean([cosine(s, t + 1) for s in range(t + 1) if s > t - horizon]) for t in range(length)
    ]
    found = jax.jit(lambda *arrays: goal_cosines(*arrays, horizon=horizon))(features, goals)
    np.testing.assert_allclose(found, [steering, intrinsic], atol=1e-5)
