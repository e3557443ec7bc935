"""The pool against a dictionary that does the same with loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import ReplayPool
from nwsil.replay import pool as module

SIZE, LENGTH, COUNT = 12, 3, 5
add, rescore = jax.jit(ReplayPool.add), jax.jit(ReplayPool.rescore)


def entry(pool, slot):
    return int(pool.inputs[slot, 0]), tuple(pool.tokens[slot, : pool.lengths[slot]].tolist())


def content(pool):
    pool = jax.tree.map(np.asarray, pool)
    filled = np.flatnonzero(pool.lengths)
    assert filled.tolist() == list(range(len(filled)))
    entries = {entry(pool, slot): float(pool.scores[slot]) for slot in filled}
    assert len(entries) == len(filled), "an entry is stored twice"
    return entries


def offers(rng):
    """From so few words that copies are common. Some are empty, and some have no score."""
    mask = np.arange(LENGTH) < rng.integers(0, LENGTH + 1, (COUNT, 1))
    scores = np.where(rng.random(COUNT) < 0.1, np.nan, rng.normal(size=COUNT))
    return rng.integers(0, 2, mask.shape), mask, np.float32(scores), rng.integers(0, 2, (COUNT, 1))


def plain_add(model, tokens, mask, scores, inputs, protected=()):
    offered = {}
    for row, live, score, source in zip(tokens, mask, scores.tolist(), inputs, strict=True):
        if live.any() and np.isfinite(score):
            key = int(source[0]), tuple(row[live].tolist())
            offered[key] = max(score, offered.get(key, score))
    model = model | offered
    ranked = sorted(model, key=lambda key: (key not in protected, -model[key]))
    return {key: model[key] for key in ranked[:SIZE]}


@pytest.mark.parametrize("seed", range(5))
def test_it_keeps_the_best_distinct_entries(seed):
    rng, model = np.random.default_rng(seed), {}
    pool = ReplayPool.empty(size=SIZE, length=LENGTH)
    for _ in range(40):
        *offer, inputs = offers(rng)
        pool, model = add(pool, *offer, inputs=inputs), plain_add(model, *offer, inputs)
        assert content(pool) == model
    assert len(model) == SIZE


@pytest.mark.parametrize("seed", range(5))
def test_with_stale_scores_only_the_rivals_that_were_scored_again_can_go(seed):
    rng, model = np.random.default_rng(seed), {}
    pool = ReplayPool.empty(size=SIZE, length=LENGTH)
    for _ in range(30):
        rivals, renewed = np.asarray(pool.weakest(COUNT)), np.float32(rng.normal(size=COUNT))
        named = {entry(pool, n): x for n, x in zip(rivals, renewed.tolist(), strict=True)}
        named = {key: score for key, score in named.items() if key in model}
        assert set(named) == set(sorted(model, key=model.get)[: max(COUNT - SIZE + len(model), 0)])
        *offer, inputs = offers(rng)
        pool = add(rescore(pool, rivals, renewed), *offer, inputs=inputs, rivals=rivals)
        model = plain_add(model | named, *offer, inputs, protected=model.keys() - named.keys())
        assert content(pool) == model


def test_draws_are_uniform_over_the_entries_and_an_empty_pool_gives_absent_ones():
    pool, key = ReplayPool.empty(size=SIZE, length=1), jax.random.key(0)
    assert not pool.read(pool.draw(key, 4)).mask.any()
    pool = pool.add(jnp.arange(3)[:, None], jnp.ones((3, 1), bool), jnp.arange(3.0))
    drawn = pool.read(pool.draw(key, 6000))
    assert drawn.mask.all()
    np.testing.assert_allclose(np.bincount(drawn.tokens[:, 0]) / 6000, [1 / 3] * 3, atol=0.03)


def test_a_tie_keeps_the_stored_entry_and_more_offers_than_slots_fit():
    tokens, mask = jnp.arange(6).reshape(2, 3, 1), jnp.ones((3, 1), bool)
    pool = ReplayPool.empty(size=2, length=1).add(tokens[0], mask, jnp.ones(3))
    assert pool.add(tokens[1], mask, jnp.ones(3)).tokens.tolist() == [[0], [1]]


def test_equal_hashes_never_lose_a_sentence(monkeypatch):
    monkeypatch.setattr(module, "_digests", lambda rows: jnp.ones((2, len(rows)), jnp.uint32))
    pool = ReplayPool.empty(size=3, length=1)
    for word in (7, 8):
        pool = pool.add(jnp.array([[word]]), jnp.ones((1, 1), bool), jnp.zeros(1))
    assert content(pool) == {(0, (7,)): 0, (0, (8,)): 0}


def test_a_large_pool_finds_its_copies_and_its_weakest_entries_in_a_few_blocks(monkeypatch):
    monkeypatch.setitem(globals(), "SIZE", 1001)
    rng, model = np.random.default_rng(0), {}
    pool = ReplayPool.empty(size=SIZE, length=LENGTH)
    assert (2 * COUNT + module._FALSE_ALARMS) * module._BLOCK < SIZE
    for _ in range(600):
        tokens, mask = rng.integers(0, 12, (COUNT, LENGTH)), np.ones((COUNT, LENGTH), bool)
        offer, inputs = (tokens, mask, np.float32(rng.normal(size=COUNT))), 0 * tokens[:, :1]
        pool, model = add(pool, *offer, inputs=inputs), plain_add(model, *offer, inputs)
    assert content(pool) == model
    assert len(model) == SIZE
