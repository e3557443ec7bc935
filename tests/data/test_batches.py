import random

import numpy as np
import pytest

from nwsil.data.batches import Ragged, shuffled_batch


def test_padding_agrees_with_plain_lists():
    rng = random.Random(0)
    for _ in range(200):
        lists = [[9], *(rng.choices(range(50), k=rng.randrange(7)) for _ in range(5))]
        rng.shuffle(lists)
        rows, length = np.array(rng.choices(range(6), k=6)).reshape(2, 3), rng.randrange(1, 8)
        present = np.array([rng.random() < 0.8 for _ in range(6)]).reshape(2, 3)
        ragged = Ragged.of(lists)
        values, mask = ragged.padded(rows, length, present)
        assert ragged.lengths.tolist() == [len(one) for one in lists]
        assert values.dtype == np.int32
        for at in np.ndindex(2, 3):
            kept = lists[rows[at]][:length] if present[at] else []
            assert values[at].tolist() == kept + [0] * (length - len(kept))
            assert mask[at].tolist() == [place < len(kept) for place in range(length)]


def test_ranges_number_consecutively():
    values, mask = Ragged.ranges([2, 0, 3]).padded(np.arange(3), 3)
    assert values.tolist() == [[0, 1, 0], [0, 0, 0], [2, 3, 4]]
    assert mask.sum(axis=1).tolist() == [2, 0, 3]


@pytest.mark.parametrize("batch_size", [1, 4, 11, 40])
def test_each_pass_has_every_example_once_in_a_new_order(batch_size):
    stream = np.concatenate([shuffled_batch(11, batch_size, 0, step) for step in range(33)])
    passes = stream.reshape(3 * batch_size, 11)
    assert (np.sort(passes) == np.arange(11)).all()
    assert len(np.unique(passes, axis=0)) == len(passes)


def test_a_batch_depends_on_the_seed_and_not_on_earlier_calls():
    def batches(seed, steps):
        return {step: shuffled_batch(11, 4, seed, step).tolist() for step in steps}

    forwards = batches(0, range(20))
    assert batches(0, reversed(range(20))) == forwards
    assert batches(1, range(20)) != forwards
