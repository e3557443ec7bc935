import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import Policy
from nwsil.arrays import Sequences
from nwsil.objectives.likelihood import (
    OutputLayer,
    Spread,
    Targets,
    merge_prefixes,
    token_log_probs,
    weighted_nll,
)

PLACES, WORDS = 600, 9
fused = jax.jit(jax.value_and_grad(weighted_nll, (0, 1)))


@pytest.mark.parametrize("count", [0, 1, 64, 250, 321, 599, 600])
def test_the_chunked_loss_and_its_gradient_equal_autodiff(count):
    rng = np.random.default_rng(count)

    def normal(*shape):
        return jnp.asarray(rng.normal(size=shape), jnp.float32)

    policy = Policy.over_words(WORDS, temperature=0.7)
    hidden, output = normal(PLACES, 4), OutputLayer(normal(WORDS, 4), normal(WORDS))
    table = jax.nn.softmax(policy.logits(normal(5, WORDS)))
    spreads = (
        Spread(table, jnp.asarray(rng.integers(0, 5, (PLACES, 2))), normal(PLACES, 2)),
        Spread(table[:1], jnp.zeros((PLACES, 1), int), normal(PLACES, 1)),
    )
    targets = Targets(jnp.asarray(rng.integers(4, WORDS, (PLACES, 3))), normal(PLACES, 3), spreads)
    dense = (jax.nn.one_hot(targets.tokens, WORDS) * targets.weights[..., None]).sum(1)
    dense += sum((s.table[s.rows] * s.weights[..., None]).sum(1) for s in spreads)
    dense *= (jnp.arange(PLACES) < count)[:, None]

    def plain(hidden, output):
        return -(dense * jax.nn.log_softmax(policy.logits(output(hidden)))).sum()

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3),
        fused(hidden, output, targets, jnp.int32(count), policy),
        jax.value_and_grad(plain, (0, 1))(hidden, output),
    )


@pytest.mark.parametrize("count", [0, 65, 600])
def test_each_tokens_log_probability_and_its_gradient_equal_autodiff(count):
    rng, policy = np.random.default_rng(count), Policy.over_words(WORDS, temperature=0.7)
    shapes = (PLACES, 4), (WORDS, 4), (WORDS,), (PLACES,)
    hidden, *output, weights = (np.float32(rng.normal(size=shape)) for shape in shapes)
    tokens = jnp.asarray(rng.integers(4, WORDS, PLACES))

    def plain(hidden, output):
        log_probs = jax.nn.log_softmax(policy.logits(output(hidden)))
        return log_probs[jnp.arange(PLACES), tokens] * (jnp.arange(PLACES) < count)

    def chunked(hidden, output):
        return token_log_probs(hidden, output, tokens, jnp.int32(count), policy)

    found = [jax.vjp(one, hidden, OutputLayer(*output)) for one in (chunked, plain)]
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3),
        *((values, pull_back(weights)) for values, pull_back in found),
    )


def test_merging_prefixes_keeps_every_weight_and_needs_each_prefix_once():
    def by_prefix(entries):
        totals = collections.Counter()
        for prefix, token, weight in entries:
            totals[tuple(prefix), token] += weight
        return totals

    rng, merge = np.random.default_rng(0), jax.jit(merge_prefixes)
    for _ in range(50):
        tokens, mask = rng.integers(2, size=(5, 4)), np.arange(4) < rng.integers(5, size=(5, 1))
        weights = rng.integers(1, 9, (5, 4))
        merged = np.asarray(merge(Sequences(tokens, mask), weights))
        expected = by_prefix(
            (tokens[i, :t], tokens[i, t], weights[i, t]) for i, t in np.argwhere(mask)
        )
        assert expected == by_prefix(
            (tokens[i, :t], tokens[j, t], merged[i, t, j]) for i, t, j in np.argwhere(merged)
        )
        assert merged.any(-1).sum() == len({prefix for prefix, _ in expected})
        assert not merged[~mask].any()
