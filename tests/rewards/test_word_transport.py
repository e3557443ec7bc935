from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nwsil import ipot, wasserstein_reward
from nwsil.algorithms.settings import TransportSettings
from nwsil.data.vectors import load_vectors
from nwsil.rewards.wasserstein import Meanings, pairwise_rewards
from tests.rewards.sentences import as_ids, coco_captions, padded
from tests.transport.exact import exact_word_reward, unit

LENGTH, WORDS = 25, 200


def exact_pairs(lexicon, xs, ys):
    return np.array(
        [
            [[exact_word_reward(lexicon.vectors, lexicon.mass, x, y) for y in right] for x in left]
            for left, right in zip(xs, ys, strict=True)
        ]
    )


converged = jax.jit(partial(pairwise_rewards, solver=partial(ipot, iterations=1600)))


def made_up_problem():
    """Sentences of every length, more than fit one chunk, with every special case among them."""
    rng = np.random.default_rng(0)
    vectors = np.float32(unit(rng.normal(0.2, size=(WORDS, 16))))
    vectors[:20] = 0
    idf = np.float32(rng.uniform(0.1, 5, WORDS))
    idf[20:30] = 0
    xs, ys = (
        [[rng.integers(WORDS, size=rng.integers(26)).tolist() for _ in range(n)] for _ in range(24)]
        for n in (5, 3)
    )
    xs[0], ys[0] = [[], [1], [2], [40, 40, 41, 40], [20, 21]], [[1], [], [41, 40, 22]]
    xs[1][3] = xs[1][1] = [50, 51, 52]
    xs[1][0], xs[1][4] = [50, 51], [50, 51, 52, 0]
    xs[2], ys[2][0] = [list(range(30, 30 + n)) for n in (12, 13, 20, 21, 25)], [31]
    return vectors, idf, xs, ys


@pytest.mark.parametrize("masses", ["uniform", "idf"])
def test_every_pair_agrees_with_exact_transport(masses):
    vectors, idf, xs, ys = made_up_problem()
    lexicon = Meanings(vectors, idf if masses == "idf" else np.ones_like(idf))
    left, right = padded(xs, 5, LENGTH), padded(ys, 3, LENGTH)
    rewards, errors = jax.device_get(converged(lexicon, left, right))
    assert_allclose(rewards, exact_pairs(lexicon, xs, ys), atol=1e-3)
    assert_allclose(rewards[0, 1:3, 0], [1, 0], atol=1e-6)  # Words without vectors.
    assert_array_equal(rewards[1, 1], rewards[1, 3])
    absent = ~(left.present[:, :, None] & right.present[:, None])
    assert not rewards[absent].any()
    assert not errors[absent].any()
    assert 0 < errors.max() < 0.01


def test_the_batched_rewards_equal_their_public_twin():
    vectors, idf, xs, ys = made_up_problem()
    vectors[:20] = vectors[20:40]  # On ids alone can a word without a vector match itself.
    left, right = padded(xs, 5, LENGTH), padded(ys, 3, LENGTH)

    def public(x, y):
        masses = {"x_mass": jnp.array(idf)[x.tokens], "y_mass": jnp.array(idf)[y.tokens]}
        words = (jnp.array(vectors)[one.tokens] for one in (x, y))
        return wasserstein_reward(*words, x.mask, y.mask, **masses)

    expected = jax.jit(jax.vmap(jax.vmap(jax.vmap(public, (None, 0)), (0, None))))(left, right)
    found, _ = jax.jit(pairwise_rewards)(Meanings(vectors, idf), left, right)
    assert_allclose(found, expected, atol=1e-4)


def test_padding_and_the_other_groups_change_nothing():
    vectors, idf, xs, ys = made_up_problem()

    def rewards(xs, ys, filler):
        left, right = padded(xs, 5, LENGTH, filler), padded(ys, 3, LENGTH, filler)
        return np.asarray(converged(Meanings(vectors, idf), left, right)[0])

    plain = rewards(xs, ys, 0)
    assert_allclose(rewards(xs, ys, 40), plain, atol=1e-6)
    alone = rewards([[]] * 23 + xs[5:6], [[]] * 23 + ys[5:6], 0)
    assert_allclose(alone[23], plain[5], atol=1e-6)
    assert not alone[:23].any()


@cache
def coco_problem(real_data, masses):
    """1,600 pairs: four captions of an image against its fifth, and against another image's."""
    words, groups = as_ids(coco_captions(real_data, 200, LENGTH))
    seen_in = np.bincount([word for group in groups for word in set().union(*group)])
    mass = np.log(len(groups) / seen_in) if masses == "idf" else np.ones(len(words))
    lexicon = Meanings(load_vectors(words).table, np.float32(mass))
    xs = [[group[0], groups[i - 1][0]] for i, group in enumerate(groups)]
    ys = [group[1:] for group in groups]
    return lexicon, padded(xs, 2, LENGTH), padded(ys, 4, LENGTH), exact_pairs(lexicon, xs, ys)


def public_rewards(lexicon, xs, ys):
    def pair(x, y):
        (x, x_mask), (y, y_mask), (vectors, mass, *_) = x, y, lexicon
        return wasserstein_reward(
            vectors[x], vectors[y], x_mask, y_mask, x_mass=mass[x], y_mass=mass[y]
        )

    return (jax.vmap(jax.vmap(jax.vmap(pair, (None, 0)), (0, None)))(xs, ys),)


AT_DEFAULTS = {
    name: jax.jit(partial(pairwise_rewards, solver=TransportSettings(solver=name).word_solver()))
    for name in ("ipot", "sinkhorn")
} | {"wasserstein_reward": jax.jit(public_rewards)}


@pytest.mark.parametrize("masses", ["uniform", "idf"])
@pytest.mark.parametrize("path", AT_DEFAULTS)
def test_the_defaults_are_close_to_exact_on_real_captions(real_data, path, masses):
    lexicon, xs, ys, exact = coco_problem(real_data, masses)
    errors = abs(np.asarray(AT_DEFAULTS[path](lexicon, xs, ys)[0]) - exact)
    print(f"\n{path}, {masses}: mean error {errors.mean():.4f}, worst {errors.max():.3f}")
    assert errors[:, 0].mean() <= 0.002
    assert errors[:, 1].mean() <= 0.002
    assert errors.max() <= 0.03
