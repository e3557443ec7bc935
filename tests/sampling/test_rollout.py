import collections
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from nwsil import Policy, greedy_decode, sample
from nwsil.arrays import Sequences
from tests.sampling.tiny_model import (
    RESERVED,
    VOCABULARY,
    as_arrays,
    as_tuples,
    distribution,
    first_state,
    random_table,
    stepper,
    teacher_forced,
)
from tests.special import BOS, EOS, PAD

LENGTH, ROWS = 5, 6000
TABLE = random_table(0, inputs=2, length=LENGTH, end_bias=1.2)
INPUTS = np.arange(ROWS) % 2
WORDS = np.array([token not in RESERVED for token in range(VOCABULARY)])
NOBODY = np.zeros(ROWS, bool)
widths_run = set()


@partial(jax.jit, static_argnames=("top_k", "top_p", "end"))
def _sample(key, state, policy, greedy, **settings):
    def step(state, tokens):
        jax.debug.callback(partial(widths_run.add, len(tokens)))
        return stepper(TABLE)(state, tokens)

    return sample(key, step, state, policy, max_length=LENGTH, greedy=greedy, **settings)


def row_keys(seed):
    return np.random.default_rng(seed).integers(2**32, size=(ROWS, 2), dtype=np.uint32)


def draw(policy, greedy=NOBODY, seed=0, **settings):
    key = jax.random.key(seed) if settings else row_keys(seed)  # Both forms, for few programs.
    return jax.device_get(_sample(key, first_state(INPUTS), policy, greedy, **settings))


def assert_follows(decoded, rows, probabilities):
    sentences = as_tuples(decoded.tokens[rows], decoded.mask[rows])
    counts = collections.Counter(sentences)
    assert counts.keys() <= probabilities.keys()
    expected_log_probs = np.log([probabilities[sentence] for sentence in sentences])
    assert_allclose(decoded.log_prob[rows], expected_log_probs, atol=1e-5)

    expected = len(sentences) * np.array(list(probabilities.values()))
    observed = np.array([counts[sentence] for sentence in probabilities])
    bins = np.unique(np.where(expected < 10, -1, np.arange(expected.size)), return_inverse=True)[1]
    assert chisquare(np.bincount(bins, observed), np.bincount(bins, expected)).pvalue > 1e-4


def likeliest(logits, **settings):
    (sentence,) = distribution(logits, LENGTH, top_k=1, **settings)
    return sentence


@pytest.mark.parametrize(
    ("temperature", "banned", "settings"),
    [
        (1.0, RESERVED, {}),
        (0.6, RESERVED, {}),
        (2.0, (*RESERVED, 5), {}),
        (1.0, (PAD, BOS), {}),
        (1.5, RESERVED, {"top_k": 2, "end": None}),
        (1.5, RESERVED, {"top_p": 0.8, "end": None}),
        (1.5, RESERVED, {"top_k": 3, "top_p": 0.7, "end": None}),
    ],
)
def test_samples_follow_the_model(temperature, banned, settings):
    allowed = np.array([token not in banned for token in range(VOCABULARY)])
    decoded = draw(Policy(allowed, temperature), **settings)
    for number, logits in enumerate(TABLE):
        expected = distribution(logits, LENGTH, temperature=temperature, banned=banned, **settings)
        assert_follows(decoded, number == INPUTS, expected)


def test_the_batch_narrows_as_rows_finish():
    jax.effects_barrier()
    widths_run.clear()
    draw(Policy(WORDS))
    jax.effects_barrier()
    assert max(widths_run) == ROWS
    assert min(widths_run) < ROWS / 2


@pytest.mark.parametrize("temperature", [0.6, 1.0, 2.0])
def test_the_sampler_and_the_likelihood_share_one_distribution(temperature):
    policy = Policy(WORDS, temperature)
    tokens, mask, log_prob = draw(policy)
    forced = jax.jit(teacher_forced)(TABLE, INPUTS, tokens, mask, policy)
    assert_allclose(log_prob, forced, atol=1e-5)


def test_greedy_rows_share_the_batch_of_sampled_ones():
    greedy = np.arange(ROWS) % 3 == 0
    decoded = draw(Policy(WORDS), greedy)
    for number, logits in enumerate(TABLE):
        rows = greedy & (number == INPUTS)
        assert set(as_tuples(decoded.tokens[rows], decoded.mask[rows])) == {likeliest(logits)}
        assert_follows(decoded, ~greedy & (number == INPUTS), distribution(logits, LENGTH))


def test_the_key_decides_the_samples():
    first, again, other = (
        draw(Policy(WORDS, 1.5), seed=seed, top_p=0.8, end=None).tokens for seed in (0, 0, 1)
    )
    assert (first == again).all()
    assert (first != other).any(1).mean() > 0.3


def test_with_its_own_key_a_row_is_the_same_in_any_batch():
    keys, together = row_keys(0), draw(Policy(WORDS), seed=0)
    rows = np.argsort(-together.mask.sum(1))[[0, 1, 2, ROWS // 3, -1]]
    apart = _sample(keys[rows], first_state(INPUTS[rows]), Policy(WORDS), NOBODY[rows])
    assert as_tuples(*apart[:2]) == as_tuples(together.tokens[rows], together.mask[rows])


def test_greedy_decode_takes_the_likeliest_word_at_each_step():
    table = random_table(1, inputs=8, length=LENGTH)
    decode = jax.jit(partial(greedy_decode, stepper(table), max_length=LENGTH))
    tokens, mask, log_prob = decode(first_state(np.arange(8)), Policy(WORDS))
    expected = [likeliest(logits) for logits in table]
    assert {sentence[-1] == EOS for sentence in expected} == {True, False}
    assert as_tuples(tokens, mask) == expected
    chances = [distribution(logits, LENGTH)[s] for logits, s in zip(table, expected, strict=True)]
    assert_allclose(log_prob, np.log(chances), atol=1e-5)


def test_a_prefix_is_kept_and_the_rest_is_drawn_given_it():
    prefixes = [(5, 4), (), (6, EOS), (4,)] * 8
    run = jax.jit(partial(sample, step=stepper(TABLE), max_length=LENGTH))
    prefix = Sequences(*as_arrays(prefixes, LENGTH))
    found = run(jax.random.key(0), state=first_state([0] * 32), policy=Policy(WORDS), prefix=prefix)
    chances = distribution(TABLE[0], LENGTH)
    for start, sentence, log_prob in zip(prefixes, as_tuples(*found[:2]), found[2], strict=True):
        assert sentence[: len(start)] == start
        given = sum(p for other, p in chances.items() if other[: len(start)] == start)
        assert_allclose(log_prob, np.log(chances[sentence] / given), atol=1e-5)


def test_the_policy_over_words_bans_the_special_tokens():
    assert Policy.over_words(VOCABULARY).allowed.tolist() == WORDS.tolist()
    lenient = Policy.over_words(VOCABULARY, temperature=0.5, allow_unknown=True)
    assert np.flatnonzero(~np.asarray(lenient.allowed)).tolist() == [PAD, BOS]
    assert lenient.temperature == 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_length": 0}, "max_length >= 1"),
        ({"top_k": -1}, "top_k >= 0"),
        ({"top_p": 0.0}, "0 < top_p"),
        ({"state": (np.zeros(2), np.zeros(3))}, "leading axis"),
        ({"key": np.zeros((3, 2), np.uint32)}, "one for each row"),
        ({"policy": Policy(WORDS[:-1])}, "`allowed`"),
        ({"policy": Policy(WORDS, 0.0)}, "temperature"),
        ({"policy": Policy(WORDS, -1.0)}, "temperature"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {
        "key": jax.random.key(0),
        "step": stepper(TABLE),
        "state": first_state([0, 1]),
        "policy": Policy(WORDS),
        "max_length": LENGTH,
    }
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: sample(**arguments | changes))
