import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from nwsil.sampling.policy import BANNED, draw_token, truncate

SIZE, GRID = 200, 200  # Several blocks of words, the last one partly filled.
draw = jax.jit(jax.vmap(draw_token, (None, 0, None)))


def logits_and_uniforms():
    logits = np.float32(np.random.default_rng(0).normal(500, 1, SIZE))
    logits[:2] = logits[64:128] = logits[-1] = BANNED
    points = (np.arange(GRID) + 0.5) / GRID
    points[[0, -1]] = 0, np.nextafter(np.float32(1), np.float32(0))
    return logits, np.float32(np.stack(np.meshgrid(points, points), -1).reshape(-1, 2))


def test_an_even_grid_of_uniforms_gives_each_word_its_share():
    logits, uniforms = logits_and_uniforms()
    tokens, log_probs = jax.device_get(draw(logits, uniforms, False))
    expected = log_softmax(np.float64(logits))
    assert (logits[tokens] > BANNED).all()
    assert_allclose(log_probs, expected[tokens], atol=1e-5)
    shares = np.bincount(tokens, minlength=SIZE) / len(tokens)
    assert_allclose(np.cumsum(shares), np.cumsum(np.exp(expected)), atol=1 / GRID)


def test_greedy_takes_the_likeliest_word_although_another_block_holds_more():
    logits, uniforms = logits_and_uniforms()
    logits[195] = logits.max() + 0.01
    tokens, log_probs = jax.device_get(draw(logits, uniforms, True))
    assert set(tokens) == {195}
    assert_allclose(log_probs, log_softmax(np.float64(logits))[195], atol=1e-5)


def test_truncation_at_its_edges():
    logits = np.float32([np.log(0.2), np.log(0.5), BANNED, np.log(0.2), np.log(0.1)])
    expected = {(2, None): [0, 1, 3], (99, None): [0, 1, 3, 4], (0, 1e-9): [1], (0, 0.6): [0, 1, 3]}
    results = jax.jit(lambda logits: {key: truncate(logits, *key) for key in expected})(logits)
    kept = {key: np.flatnonzero(np.asarray(row) > BANNED).tolist() for key, row in results.items()}
    assert kept == expected


@pytest.mark.parametrize("top_p", [0.01, 0.5, 0.9, 0.999])
def test_the_nucleus_is_what_sorting_finds(top_p):
    rng = np.random.default_rng(0)
    logits = np.float32(rng.normal(size=(8, 3000)) * np.geomspace(0.01, 30, 8)[:, None])
    logits[1], logits[2], logits[3, 9:] = 0, logits[4].round(), BANNED  # Ties, and few tokens.
    kept = np.asarray(jax.jit(truncate, static_argnums=1)(logits, 0, top_p)) > BANNED
    for row, found in zip(np.float64(logits), kept, strict=True):
        before = (row > row[:, None]) @ np.exp(log_softmax(row))
        is_clear = np.abs(before - top_p) > 1e-5  # Of float32's rounding.
        np.testing.assert_array_equal(found[is_clear], before[is_clear] < top_p)
