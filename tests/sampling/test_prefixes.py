"""Monte Carlo search and followed likelihoods, against enumeration."""

import collections
from functools import partial

import jax
import numpy as np
import pytest

from nwsil import Policy
from nwsil.arrays import Sequences
from nwsil.sampling.prefixes import complete_prefixes, followed_log_probs
from tests.sampling import tiny_model
from tests.special import EOS

LENGTH, ROLLOUTS = 4, 3000
POLICY = Policy.over_words(tiny_model.VOCABULARY)
TABLE = tiny_model.random_table(0, 2, LENGTH)


@pytest.mark.parametrize("end", [EOS, None])
def test_each_prefix_is_completed_by_the_models_conditional_distribution(end):
    sentences = [(4, 6, 5, 4), (5, EOS) if end else (5, EOS, 6, 6)]
    step, state = tiny_model.stepper(TABLE), tiny_model.first_state([0, 1])
    given = Sequences(*tiny_model.as_arrays(sentences, LENGTH))
    search = partial(complete_prefixes, jax.random.key(0), step, state, POLICY, given, end=end)
    completed, in_turn = (
        jax.jit(partial(search, rollouts=ROLLOUTS, at_once=at_once))() for at_once in (True, False)
    )
    jax.tree.map(np.testing.assert_array_equal, completed, in_turn)
    for row, sentence in enumerate(sentences):
        truth = tiny_model.distribution(TABLE[row], LENGTH, end)
        for kept in range(1, LENGTH):
            possible = {one: p for one, p in truth.items() if one[:kept] == sentence[:kept]}
            own = (leaf[kept - 1, row] for leaf in completed)
            counts = collections.Counter(tiny_model.as_tuples(*own))
            assert counts.keys() <= possible.keys()
            for one, p in possible.items():
                assert counts[one] / ROLLOUTS == pytest.approx(p / sum(possible.values()), abs=0.03)


def test_followed_log_probs_are_the_enumerated_ones():
    truth = tiny_model.distribution(TABLE[1], LENGTH)
    sentences = Sequences(*tiny_model.as_arrays(list(truth), LENGTH))
    state = tiny_model.first_state([1] * len(truth))
    found = followed_log_probs(tiny_model.stepper(TABLE), state, POLICY, sentences)
    np.testing.assert_allclose(found, np.log(list(truth.values())), atol=1e-5)
