import math
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nwsil import Policy, beam_search
from tests.sampling.tiny_model import (
    RESERVED,
    VOCABULARY,
    as_tuples,
    distribution,
    first_state,
    next_probabilities,
    random_table,
    stepper,
)
from tests.special import EOS

LENGTH, INPUTS, TEMPERATURE = 4, 40, 0.8
SENTENCES = 1 + 3 + 9 + 27 + 81
TABLE = random_table(2, INPUTS, LENGTH, end_bias=0.3)
POLICY = Policy(np.array([token not in RESERVED for token in range(VOCABULARY)]), TEMPERATURE)

_search = jax.jit(
    partial(beam_search, stepper(TABLE), max_length=LENGTH),
    static_argnames=("beam_size", "length_penalty"),
)


def search(inputs, beam_size, length_penalty=0.0):
    """For each input, its sentences and their log-probabilities."""
    found = _search(first_state(inputs), POLICY, beam_size=beam_size, length_penalty=length_penalty)
    return [
        (as_tuples(tokens, mask), log_probs)
        for tokens, mask, log_probs in zip(*jax.device_get(found), strict=True)
    ]


def ranked(log_probs, length_penalty):
    return sorted(log_probs, key=lambda s: -log_probs[s] / len(s) ** length_penalty)


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_wide_beam_lists_every_sentence_in_order(length_penalty):
    results = search(range(4), SENTENCES + 3, length_penalty)
    for logits, (sentences, log_probs) in zip(TABLE, results, strict=False):
        every = distribution(logits, LENGTH, temperature=TEMPERATURE)
        every = {sentence: math.log(chance) for sentence, chance in every.items()}
        assert sentences == [*ranked(every, length_penalty), (), (), ()]
        assert_allclose(log_probs[:SENTENCES], [every[s] for s in sentences[:SENTENCES]], atol=1e-5)


def plain_beam_search(logits, beam_size, length_penalty):
    seen, beam, finished = {(): 0.0}, [()], []
    for time in range(1, LENGTH + 1):
        candidates = {
            (*prefix, token): seen[prefix] + math.log(chance)
            for prefix in beam
            for token, chance in next_probabilities(logits, prefix, TEMPERATURE).items()
        }
        seen |= candidates
        order = ranked(candidates, 0)
        finished += [s for s in order[:beam_size] if s[-1] == EOS or time == LENGTH]
        beam = [s for s in order if s[-1] != EOS and time < LENGTH][:beam_size]
        leaders = ranked({s: seen[s] for s in finished + beam}, length_penalty)[:beam_size]
        if set(leaders) <= set(finished):
            return leaders, [seen[s] for s in leaders]


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_narrow_beam_agrees_with_a_plain_one(length_penalty):
    results = search(range(INPUTS), 3, length_penalty)
    for logits, (sentences, log_probs) in zip(TABLE, results, strict=True):
        expected, expected_log_probs = plain_beam_search(logits, 3, length_penalty)
        assert sentences == expected
        assert_allclose(log_probs, expected_log_probs, atol=1e-5)


def test_an_input_decodes_the_same_alone_and_in_a_batch():
    # With a length penalty, searching on for the sake of another input could change the result.
    for number, (sentences, log_probs) in enumerate(search(range(INPUTS), 3, 1.0)):
        ((alone, alone_log_probs),) = search([number], 3, 1.0)
        assert alone == sentences
        assert_allclose(alone_log_probs, log_probs, atol=1e-6)


def test_a_beam_of_one_is_greedy():
    for logits, (sentences, _) in zip(TABLE, search(range(INPUTS), 1), strict=True):
        assert sentences == list(distribution(logits, LENGTH, top_k=1))


def test_an_empty_beam_is_refused():
    with pytest.raises(ValueError, match="beam_size >= 1"):
        search([0], 0)
