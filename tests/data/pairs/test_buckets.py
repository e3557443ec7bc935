import collections
import itertools

import numpy as np
import pytest

from nwsil.data.pairs.buckets import LengthBuckets

LENGTHS = np.random.default_rng(0).gamma(4, 3, 1000).astype(int) + 1


def _tokens(limits):
    return sum(min(limit for limit in limits if limit >= length) for length in LENGTHS)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_limits_pad_no_more_than_any_others(count):
    limits = LengthBuckets(LENGTHS, 1, 0, count).limits
    others = itertools.combinations(np.unique(LENGTHS)[:-1], count - 1)
    assert _tokens(limits) == min(_tokens((*other, LENGTHS.max())) for other in others)
    assert list(limits) == sorted(set(limits)) and limits[-1] == LENGTHS.max()


def test_buckets_keep_their_share():
    buckets = LengthBuckets(LENGTHS, 8, 1)
    own_limit = np.array(buckets.limits)[np.searchsorted(buckets.limits, LENGTHS)]
    visits = collections.Counter()
    for step in range(200):
        rows, limit = buckets.batch(step)
        assert own_limit[rows].tolist() == [limit] * 8
        visits[limit] += 1
        for limit in buckets.limits:  # at every moment, not only in the long run
            assert abs(visits[limit] - (step + 1) * np.mean(own_limit == limit)) < 2


def test_each_bucket_runs_through_whole_shuffled_passes():
    buckets = LengthBuckets(LENGTHS, 7, 1)
    seen = collections.defaultdict(list)
    for step in range(400):
        rows, limit = buckets.batch(step)
        seen[limit].extend(rows.tolist())
    for low, limit in itertools.pairwise((0, *buckets.limits)):
        members = [row for row, length in enumerate(LENGTHS) if low < length <= limit]
        first, second = seen[limit][: len(members)], seen[limit][len(members) : 2 * len(members)]
        assert sorted(first) == sorted(second) == members
        assert members != first != second


def test_a_batch_depends_only_on_its_step_and_seed():
    running = LengthBuckets(LENGTHS, 16, 3)
    history = [running.batch(step) for step in range(300)]
    for step in (299, 0, 130):
        np.testing.assert_equal(LengthBuckets(LENGTHS, 16, 3).batch(step), history[step])
    assert LengthBuckets(LENGTHS, 16, 4).batch(0)[0].tolist() != history[0][0].tolist()
    assert len(running.batch(10**12)[0]) == 16


def test_a_corpus_smaller_than_a_batch_is_repeated_evenly():
    rows, limit = LengthBuckets(np.array([2, 9, 4]), 12, 0).batch(5)
    assert np.bincount(rows).tolist() == [4, 4, 4] and limit == 9


def test_outliers_get_no_bucket_smaller_than_a_batch():
    lengths = np.array([5] * 500 + [10] * 100 + [200] * 2)
    assert LengthBuckets(lengths, 8, 0).limits == (5, 200)
