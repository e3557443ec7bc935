import math

import jax
import numpy as np
import pytest

from nwsil import ReplayBuffer

INPUTS, SIZE, LENGTH, BATCH, COUNT = 6, 3, 3, 5, 4
add = jax.jit(ReplayBuffer.add)
read = jax.jit(ReplayBuffer.read)


def empty():
    return ReplayBuffer.empty(inputs=INPUTS, size=SIZE, length=LENGTH)


def contents(buffer):
    """For each input, its `(sentence, score)` pairs. Empty slots must come last, and be blank."""
    tokens, mask = jax.device_get(read(buffer, np.arange(INPUTS)))
    scores, present = np.asarray(buffer.scores), mask.any(-1)
    assert (present[:, :-1] >= present[:, 1:]).all()
    assert (scores[~present] == -np.inf).all()
    assert not tokens[~mask].any()
    return [
        [(tuple(tokens[i, j, mask[i, j]]), scores[i, j]) for j in np.flatnonzero(present[i])]
        for i in range(INPUTS)
    ]


def plain_add(stored, ids, tokens, mask, scores):
    for number, *offers in zip(ids, tokens, mask, scores, strict=True):
        if number >= 0:
            entries = dict(stored[number])
            for sentence, real, score in zip(*offers, strict=True):
                if real.any() and math.isfinite(score):
                    entries[tuple(sentence[real])] = score
            stored[number] = sorted(entries.items(), key=lambda entry: -entry[1])[:SIZE]


@pytest.mark.parametrize("seed", range(10))
def test_the_buffer_agrees_with_a_plain_model(seed):
    """Two words and few scores, so duplicates, ties and repeated inputs come in every batch."""
    rng = np.random.default_rng(seed)
    buffer, stored = empty(), [[] for _ in range(INPUTS)]
    for _ in range(20):
        offer = (
            rng.integers(-1, INPUTS, BATCH),
            rng.integers(2, size=(BATCH, COUNT, LENGTH)),
            np.arange(LENGTH) < rng.integers(LENGTH + 1, size=(BATCH, COUNT, 1)),
            rng.choice([-2, -1, 0, 0.5, 1, 2, 3, np.nan, np.inf, -np.inf], (BATCH, COUNT)),
        )
        buffer = add(buffer, *offer)
        plain_add(stored, *offer)
        assert contents(buffer) == stored


def offer(buffer, ids, groups):
    """Offers one-word sentences: for each id, a list of `(word, score)`."""
    tokens, scores = np.zeros((BATCH, COUNT, LENGTH), int), np.zeros((BATCH, COUNT))
    for i, group in enumerate(groups):
        tokens[i, : len(group), 0], scores[i, : len(group)] = zip(*group, strict=True)
    return add(buffer, np.array(ids + [-1] * (BATCH - len(ids))), tokens, tokens > 0, scores)


def test_an_input_that_comes_twice_keeps_the_best_of_both():
    buffer = offer(empty(), [2, 2], [[(4, 1), (5, 4)], [(5, 4), (6, 3), (7, 2)]])
    assert contents(buffer) == [[], [], [((5,), 4), ((6,), 3), ((7,), 2)], [], [], []]


def test_a_stored_sentence_takes_its_new_score_even_if_lower():
    buffer = offer(empty(), [0], [[(4, 9), (5, 8), (6, 7)]])
    buffer = offer(buffer, [0], [[(4, 1), (7, 2)]])
    assert contents(buffer)[0] == [((5,), 8), ((6,), 7), ((7,), 2)]


def test_a_batch_of_padding_changes_nothing():
    buffer = offer(empty(), [INPUTS - 1], [[(4, 1)]])
    assert contents(offer(buffer, [-1], [[(5, 2)]])) == contents(buffer)


def test_sentences_of_another_length_are_refused():
    tokens = np.ones((1, 1, LENGTH + 1), int)
    with pytest.raises(ValueError, match=rf"`tokens` must have shape .*length={LENGTH}"):
        empty().add(np.array([0]), tokens, tokens > 0, np.ones((1, 1)))
