import json
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nwsil import ipot, nested_wasserstein_reward, wasserstein_reward
from nwsil.data.vectors import load_vectors
from tests.rewards.sentences import as_ids, padded
from tests.transport.exact import exact_nested, exact_plan, exact_reward, unit

COUNT, LENGTH, DIM = 24, 7, 8


def sentences(seed, count=COUNT):
    rng = np.random.default_rng(seed)
    vectors = np.float32(rng.normal(0.3, size=(count, LENGTH, DIM)))
    return vectors, np.arange(LENGTH) < rng.integers(1, LENGTH + 1, (count, 1))


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, 0, 0, 0, 0, None))
@partial(jax.value_and_grad, argnums=(0, 1))
def _rewards(x, y, x_mask, y_mask, x_mass, y_mass, beta):
    solver = partial(ipot, beta=beta, iterations=2000)
    return wasserstein_reward(x, y, x_mask, y_mask, x_mass=x_mass, y_mass=y_mass, solver=solver)


def rewards(x, y, x_mask, y_mask, masses=None, beta=0.3):
    """Converged rewards, and their gradients in `x` and `y`."""
    masses = np.ones((2, COUNT, LENGTH)) if masses is None else masses
    return jax.device_get(_rewards(x, y, x_mask, y_mask, *np.float32(masses), beta))


def test_reward_and_gradient_agree_with_exact_transport():
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    values, (gradients, _) = rewards(x, y, x_mask, y_mask)
    for i in range(COUNT):
        left, right = x[i, x_mask[i]], y[i, y_mask[i]]
        assert values[i] == pytest.approx(exact_reward(left, right), abs=1e-4)
        plan = exact_plan(1 - unit(left) @ unit(right).T, np.ones(len(left)), np.ones(len(right)))
        pull = plan @ unit(right)
        across = pull - unit(left) * (pull * unit(left)).sum(1, keepdims=True)
        expected = across / np.linalg.norm(left, axis=1, keepdims=True)
        assert_allclose(gradients[i, x_mask[i]], expected, atol=5e-3)


def test_relative_masses_weight_the_words():
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    a, b = masses = np.random.default_rng(2).uniform(0.1, 9, (2, COUNT, LENGTH))
    a[x_mask.sum(1) > 1, 0] = 0  # The IDF of a word that is in every document.
    expected = [
        exact_reward(x[i, left], y[i, right], a[i, left], b[i, right])
        for i, (left, right) in enumerate(zip(x_mask, y_mask, strict=True))
    ]
    assert_allclose(rewards(x, y, x_mask, y_mask, masses)[0], expected, atol=1e-4)


def test_words_that_all_weigh_nothing_share_the_mass():
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    only_padding = np.stack([~x_mask, ~y_mask])
    assert_array_equal(
        rewards(x, y, x_mask, y_mask, only_padding)[0], rewards(x, y, x_mask, y_mask)[0]
    )


def test_padding_changes_nothing():
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    plain = rewards(x, y, x_mask, y_mask)
    x[~x_mask], y[~y_mask] = np.nan, np.inf
    masses = np.where([x_mask, y_mask], 1, np.nan)
    jax.tree.map(assert_array_equal, rewards(x, y, x_mask, y_mask, masses), plain)
    assert not plain[1][0][~x_mask].any()


def test_an_empty_sentence_gets_zero():
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    x_mask[:16], y_mask[8:] = False, False
    assert not any(leaf.any() for leaf in jax.tree.leaves(rewards(x, y, x_mask, y_mask)))


def test_zero_vectors_match_nothing():
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    x[:, 0], y[:8], x[4:12] = 0, 0, 0
    values, gradients = rewards(x, y, x_mask, y_mask)
    expected = [exact_reward(x[i, x_mask[i]], y[i, y_mask[i]]) for i in range(COUNT)]
    assert_allclose(values, expected, atol=1e-4)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("beta", [0.3, 1e-3, 1e-9])
def test_equal_sentences_get_one_in_any_order_and_at_any_scale(beta):
    x, mask = sentences(0)
    values, gradients = rewards(x, 100 * x[:, ::-1], mask, mask[:, ::-1], beta=beta)
    assert_allclose(values, 1, atol=1e-5)
    assert_allclose(gradients, 0, atol=1e-5)


@pytest.mark.parametrize("beta", [1e-2, 1e-3, 1e-9, 1e-40])
def test_a_tiny_beta_keeps_values_and_gradients_finite(beta):
    (x, x_mask), (y, y_mask) = sentences(0), sentences(1)
    values, gradients = rewards(x, y, x_mask, y_mask, beta=beta)
    assert (abs(values) <= 1).all()
    assert np.isfinite(gradients).all()


def test_masses_of_the_wrong_shape_are_refused():
    x, mask = (array[0] for array in sentences(0))
    with pytest.raises(ValueError, match="shape of their mask"):
        jax.eval_shape(partial(wasserstein_reward, x_mass=np.ones(1)), x, x, mask, mask)


@jax.jit
def _nested(xs, ys, xs_mask, ys_mask, xs_mass, ys_mass):
    def total(xs):
        values = nested_wasserstein_reward(
            xs, ys, xs_mask, ys_mask, xs_mass=xs_mass, ys_mass=ys_mass, solver=ipot
        )
        return values.sum(), values

    gradient, values = jax.grad(total, has_aux=True)(xs)
    return values, gradient


def nested(xs, ys, xs_mask, ys_mask, masses=None):
    """Nested rewards of five sentences against five, and those of POT on POT."""
    a, b = np.float32(np.ones((2, 5, LENGTH)) if masses is None else masses)
    values, gradient = jax.device_get(_nested(xs, ys, xs_mask, ys_mask, a, b))
    assert np.isfinite(gradient).all()
    pairs = np.array(
        [
            [exact_reward(x[m], y[n], p[m], q[n]) for y, n, q in zip(ys, ys_mask, b, strict=True)]
            for x, m, p in zip(xs, xs_mask, a, strict=True)
        ]
    )
    return values, pairs


@pytest.mark.parametrize(("count", "other"), [(5, 5), (5, 3), (2, 5), (4, 1)])
@pytest.mark.parametrize("weighted", [False, True])
def test_nested_reward_agrees_with_pot_on_pot(count, other, weighted):
    (xs, xs_mask), (ys, ys_mask) = sentences(3, 5), sentences(4, 5)
    xs_mask[count:], ys_mask[other:] = False, False
    xs[~xs_mask] = np.nan
    masses = np.random.default_rng(5).uniform(0.1, 9, (2, 5, LENGTH)) if weighted else None
    values, pairs = nested(xs, ys, xs_mask, ys_mask, masses)
    assert_allclose(values[:count], exact_nested(pairs[:count, :other]), atol=1e-3)
    assert not values[count:].any()


def test_one_sentence_gets_its_mean_reward():
    (xs, xs_mask), (ys, ys_mask) = sentences(3, 5), sentences(4, 5)
    xs_mask[1:] = False
    values, pairs = nested(xs, ys, xs_mask, ys_mask)
    assert values[0] == pytest.approx(pairs[0].mean(), abs=1e-4)


def test_equal_sentences_get_equal_nested_rewards():
    (xs, xs_mask), (ys, ys_mask) = sentences(3, 5), sentences(4, 5)
    xs[[2, 4]], xs_mask[[2, 4]] = xs[0], xs_mask[0]
    values, pairs = nested(xs, ys, xs_mask, ys_mask)
    assert_allclose(values[[2, 4]], values[0], atol=1e-6)
    assert values.mean() == pytest.approx(exact_nested(pairs).mean(), abs=1e-3)


def test_an_empty_set_gives_zero():
    (xs, xs_mask), (ys, ys_mask) = sentences(3, 5), sentences(4, 5)
    assert not nested(xs, ys, xs_mask, np.zeros_like(ys_mask))[0].any()


@pytest.mark.parametrize(("settings", "tolerance"), [({"solver": ipot}, 0.01), ({}, 0.2)])
def test_figure_7(real_data, settings, tolerance):
    examples = json.loads((real_data / "figure7.json").read_text())
    texts = [[e["cider_prefers"], e["wasserstein_prefers"], *e["references"]] for e in examples]
    words, groups = as_ids([[text.split() for text in group] for group in texts])
    table = load_vectors(words, str(real_data / "vectors" / "en-300d.vec.gz")).table
    tokens, mask = padded(groups, 7, 24)
    reward = partial(wasserstein_reward, **settings)
    every_pair = jax.vmap(jax.vmap(reward, (None, 0, None, 0)), (0, None, 0, None))
    pairs = jax.jit(jax.vmap(every_pair))(
        table[tokens[:, :2]], table[tokens[:, 2:]], mask[:, :2], mask[:, 2:]
    )
    first, second = 100 * np.asarray(pairs).mean(2).T
    assert_allclose(second, [66.10, 75.66, 77.43, 72.22, 60.92, 58.08], atol=tolerance)
    assert (second > first).tolist() == [True, True, False, True, True, True]
