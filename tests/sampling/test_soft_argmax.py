import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import Policy, greedy_decode, soft_argmax_decode
from nwsil.models.layers import embed
from tests.sampling import tiny_model
from tests.special import EOS

WORDS, ROWS, LENGTH = 9, 40, 6
POLICY = Policy.over_words(WORDS)
RNG = np.random.default_rng(0)
TABLE, OUTPUT, STATE = (
    jnp.float32(RNG.normal(size=shape)) for shape in [(WORDS, 4), (4, WORDS), (ROWS, 4)]
)


def stepper(table):
    def step(state, tokens):
        state = jnp.tanh(state + embed(table, tokens))
        return state, state @ OUTPUT

    return step


@pytest.mark.parametrize("end", [EOS, None])
def test_a_small_beta_is_greedy_decoding(end):
    options = {"max_length": LENGTH, "end": end}
    hard = greedy_decode(stepper(TABLE), STATE, POLICY, **options)
    soft = soft_argmax_decode(stepper(TABLE), STATE, POLICY, beta=1e-5, **options)
    assert end is None or len(set(hard.mask.sum(1).tolist())) > 1
    np.testing.assert_array_equal(soft.mask, hard.mask)
    expected = jax.nn.one_hot(hard.tokens, WORDS) * hard.mask[..., None]
    np.testing.assert_allclose(soft.mixtures, expected, atol=1e-4)


@pytest.mark.parametrize(("beta", "nudge"), [(0.5, 1e-2), (0.01, 2e-5)])
def test_the_last_word_passes_a_gradient_back_to_the_first_state(beta, nudge):
    @jax.jit
    def last_word(scale):
        options = {"max_length": 2, "beta": beta, "end": None}
        mixtures, _ = soft_argmax_decode(stepper(TABLE), scale * STATE, POLICY, **options)
        return mixtures[:, -1] @ TABLE[:, 0]

    gradient = jax.grad(lambda scale: last_word(scale).sum())(1.0)
    slope = (last_word(1 + nudge) - last_word(1 - nudge)).sum() / (2 * nudge)
    assert abs(gradient) > 0.1
    assert float(gradient) == pytest.approx(float(slope), rel=0.05)


def test_gumbel_noise_makes_it_sample_the_policy():
    table, rows = tiny_model.random_table(1, 1, 2), 6000
    hard_step, policy = tiny_model.stepper(table), Policy.over_words(tiny_model.VOCABULARY)
    mixtures, mask = soft_argmax_decode(
        lambda state, words: hard_step(state, words.argmax(1)),
        tiny_model.first_state([0] * rows),
        policy,
        max_length=2,
        key=jax.random.key(0),
    )
    counts = collections.Counter(tiny_model.as_tuples(mixtures.argmax(-1), mask))
    truth = tiny_model.distribution(table[0], 2)
    assert {one: counts[one] / rows for one in truth} == pytest.approx(truth, abs=0.02)
