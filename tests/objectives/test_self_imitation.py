from functools import cache, partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nwsil import direct_imitation_weights, indirect_imitation_bonus
from nwsil.rewards.wasserstein import match_sets
from tests.objectives.enumeration import (
    GREEDY,
    GROUPS,
    REWARDS,
    SENTENCES,
    formula_gradient,
    library_gradient,
)
from tests.transport.exact import exact_plan

# A good sentence, an empty slot that would win if it counted, and a middling sentence.
STORED, PRESENT = np.argsort(REWARDS)[[-2, -1, 7]], np.array([True, False, True])
# Of each sentence to each slot, spaced so that the best plan is never nearly tied.
SIMILARITY = np.float32(np.random.default_rng(5).uniform(0.3, 0.4, (len(SENTENCES), 3)))
SIMILARITY[:, 2] = SIMILARITY[:, 0] + np.random.default_rng(6).permutation(len(SENTENCES)) / 30


@pytest.mark.parametrize("baseline", ["mean", "greedy"])
def test_direct_imitation_equals_its_formula(baseline):
    def level(group):
        return REWARDS[group].mean() if baseline == "mean" else REWARDS[GREEDY]

    def terms(group):
        return [
            (j, REWARDS[j] - level(group)) for j in STORED[PRESENT] if REWARDS[j] > level(group)
        ]

    weigh = jax.jit(jax.vmap(direct_imitation_weights, (None, None, 0)))
    weights = weigh(REWARDS[STORED], PRESENT, np.array([level(group) for group in GROUPS]))
    gradient = library_gradient(weights, np.tile(STORED, (len(GROUPS), 1)))
    assert_allclose(gradient, formula_gradient(terms), atol=2e-5)


def test_an_empty_slot_gets_no_weight_whatever_it_holds():
    rewards = np.float32([-np.inf, np.nan, np.inf])
    weights = jax.jit(direct_imitation_weights)(rewards, np.zeros(3, bool), np.float32(0))
    assert weights.tolist() == [0, 0, 0]


@cache
def library_shares():
    match = jax.jit(jax.vmap(match_sets, (0, None, None)))
    return match(SIMILARITY[GROUPS], np.ones(3, bool), PRESENT)[0]


@cache
def exact_shares(group):
    plan = exact_plan(1 - SIMILARITY[list(group)], np.ones(3), PRESENT)
    # Equal samples share their matches equally; POT picks one of the tied plans.
    return 3 * np.array([plan[np.equal(group, sample)].mean(0) for sample in group])


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("gated", [True, False])
def test_the_indirect_bonus_equals_its_formula(centred, gated):
    def terms(group):
        bonus = [
            sum(
                share * SIMILARITY[sample, slot]
                for slot, share in enumerate(shares)
                if not gated or REWARDS[STORED[slot]] > REWARDS[sample]
            )
            for sample, shares in zip(group, exact_shares(tuple(group)), strict=True)
        ]
        return zip(group, np.array(bonus) - centred * np.mean(bonus), strict=True)

    gate = REWARDS[STORED] > REWARDS[GROUPS][..., None] if gated else None
    weigh = jax.jit(jax.vmap(partial(indirect_imitation_bonus, centred=centred)))
    weights = weigh(SIMILARITY[GROUPS], library_shares(), gate=gate)
    assert_allclose(library_gradient(weights), formula_gradient(terms), atol=2e-5)


def test_no_gradient_flows_through_the_weights():
    def total(values):
        direct = direct_imitation_weights(values[0], PRESENT, values[1, 0] - 1)
        return direct.sum() + indirect_imitation_bonus(values, values)[0]

    assert not np.asarray(jax.jit(jax.grad(total))(SIMILARITY[:3])).any()


def test_arguments_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="`baseline`"):
        direct_imitation_weights(REWARDS[:3], PRESENT, REWARDS[:3])
    with pytest.raises(ValueError, match="`gate`"):
        indirect_imitation_bonus(SIMILARITY[:3], SIMILARITY[:3], gate=PRESENT)
