"""What the public functions make of padding anywhere, other types, and ids that do not exist."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose

import nwsil

WORDS, LENGTH = 9, 7
RNG = np.random.default_rng(0)
VECTORS, LOGITS = RNG.normal(size=(WORDS, 4)), RNG.normal(size=(WORDS, WORDS)).astype("f4")
SUPPORT, CORPUS = np.arange(WORDS) > 2, RNG.integers(3, WORDS, (20, 2, 5))
SENTENCES = [[4, 5, 4, 6, 2], [4, 5, 7, 2], [8, 4, 5, 4, 6]]
KEY = jax.random.key(0)


def logits(tokens):
    """They go with their token, wherever it lies."""
    return jnp.asarray(LOGITS)[tokens % WORDS]


def vectors(tokens):
    return jnp.asarray(VECTORS)[tokens % WORDS]


def ngrams():
    return nwsil.ngram_table(CORPUS, CORPUS > 0)


def buffer():
    return nwsil.ReplayBuffer.empty(inputs=2, size=3, length=LENGTH)


def wsil_step(t, m):
    found = nwsil.wsil_step(
        buffer(), jnp.array([1]), (t[:2], m[:2]), (t[None, 1:], m[None, 1:]), VECTORS
    )
    return found._replace(tokens=found.tokens * found.mask)


def lexicon():
    return nwsil.Lexicon(VECTORS, np.ones(WORDS), nwsil.Policy(np.arange(WORDS) > 1), 2, 0)


# Each takes `[3, LENGTH]` tokens and their mask.
LOSSES = {
    "sequence_log_prob": lambda t, m: nwsil.sequence_log_prob(logits(t[0]), t[0], m[0]),
    "token_smoothing_loss": lambda t, m: nwsil.token_smoothing_loss(
        logits(t[0]), t[0], m[0], nwsil.token_table(VECTORS, tau=0.3), alpha=0.4
    ),
    "lazy_hamming_loss": lambda t, m: nwsil.lazy_hamming_loss(
        logits(t[0]), t[0], m[0], SUPPORT, tau=0.5
    ),
    "tok_seq_loss": lambda t, m: nwsil.tok_seq_loss(
        KEY, logits, t, m, lexicon(), loss="uniform-seq-closed-hamming-batch"
    ),
    "wsil_step": lambda t, m: wsil_step(t, m).weights[0, 0],
}
MASKED = LOSSES | {
    "wsil_step": wsil_step,
    "cider_reward": lambda t, m: nwsil.cider_reward(t[0], t[1:], m[0], m[1:], ngrams()),
    "bleu_reward": lambda t, m: nwsil.bleu_reward(t[0], t[1:], m[0], m[1:]),
    "ngram_table": lambda t, m: nwsil.ngram_table(t[:, None], m[:, None]),
    "wasserstein_reward": lambda t, m: nwsil.wasserstein_reward(*vectors(t[:2]), *m[:2]),
    "wasserstein_f_reward": lambda t, m: nwsil.wasserstein_f_reward(*vectors(t[:2]), *m[:2]),
    "nested_wasserstein_reward": lambda t, m: nwsil.nested_wasserstein_reward(
        vectors(t[:2]), vectors(t[1:]), m[:2], m[1:]
    ),
    "ReplayBuffer": lambda t, m: buffer().add(jnp.array([1]), t[None], m[None], jnp.ones((1, 3))),
    "ReplayPool": lambda t, m: nwsil.ReplayPool.empty(size=3, length=LENGTH).add(t, m, jnp.ones(3)),
    "hamming_log_partition": lambda t, m: nwsil.hamming_log_partition(t[0], m[0], SUPPORT, tau=0.5),
    # Each place has its own random numbers, so these are too cold to replace any token.
    "sample_hamming": lambda t, m: (
        (nwsil.sample_hamming(KEY, t[0], m[0], np.isin(np.arange(WORDS), [3]), tau=1e-3) == t[0])
        * m[0]
    ).sum(),
    "tok_seq_samples": lambda t, m: jnp.multiply(
        *nwsil.tok_seq_samples(KEY, t, m, lexicon(), loss="seq-hamming-all", tau=1e-3).sentences
    ).sum(-1),
    "sample_edit": lambda t, m: nwsil.sample_edit(KEY, t[0], m[0], SUPPORT, tau=0.6),
    "sample_similar": lambda t, m: nwsil.sample_similar(
        KEY, t[0], m[0], SUPPORT, (t[0] % 2 + 7)[:, None], jnp.ones((LENGTH, 1)), tau=0.01
    )[1],
}


def padded(seed=None):
    """Padding comes last or, with a seed, anywhere. It holds ids that do not exist."""
    rng, tokens = np.random.default_rng(seed), np.full((3, LENGTH), -100)
    for row, words in zip(tokens, SENTENCES, strict=True):
        order = (
            np.arange(LENGTH)
            if seed is None
            else rng.permutation(LENGTH)
            if seed
            else np.arange(LENGTH)[::-1]
        )
        row[np.sort(order[: len(words)])] = words
    return jnp.asarray(tokens), jnp.asarray(tokens >= 0)


def test_every_public_function_with_a_mask_is_covered():
    def takes_mask(value):
        parameters = inspect.signature(getattr(value, "add", value)).parameters
        return any("mask" in name for name in parameters)

    names = set(nwsil.__all__) - {"load", "Trained", "Generator", "InputError", "Decoded"}
    assert {name for name in names if takes_mask(getattr(nwsil, name))} <= MASKED.keys()


@pytest.mark.parametrize("name", MASKED)
def test_moving_the_padding_changes_nothing_nor_does_the_masks_type(name):
    function = MASKED[name] if name == "ngram_table" else jax.jit(MASKED[name])
    expected = jax.tree.leaves(function(*padded()))
    for seed, kind in [(0, bool), (1, bool), (2, bool), (3, np.float32)]:
        tokens, mask = padded(seed)
        for found, right in zip(
            jax.tree.leaves(function(tokens, mask.astype(kind))), expected, strict=True
        ):
            assert_allclose(found, right, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("name", LOSSES)
def test_a_real_token_outside_the_vocabulary_gives_nan(name):
    (tokens, mask), loss = padded(), jax.jit(LOSSES[name])
    assert np.isfinite(loss(tokens, mask))
    for token in (-100, -1, WORDS):
        assert np.isnan(loss(tokens.at[0, 1].set(token), mask))


def test_an_additive_mask_is_refused():
    with pytest.raises(ValueError, match="true, or 1, on real tokens"):
        nwsil.sequence_log_prob(LOGITS[:2], np.array([1, 2]), np.array([0, -np.inf]))


def test_a_buffer_has_nothing_past_its_last_input():
    full = MASKED["ReplayBuffer"](*padded())
    read = jax.jit(nwsil.ReplayBuffer.read)(full, jnp.array([1, 2, -1]))
    assert read.mask.any((1, 2)).tolist() == [True, False, False] and not read.tokens[1:].any()
    with pytest.raises(ValueError, match="no row 2 among the 2 inputs"):
        full.read(jnp.array([2]))
    with pytest.raises(ValueError, match="no row 3 among the 3 slots"):
        MASKED["ReplayPool"](*padded()).read(jnp.array([3]))


def test_rewards_of_any_type():
    rewards = np.array([0, 0, 600, 1.0])
    found = nwsil.advantages(rewards.astype(np.float16), baseline="group")
    assert_allclose(found, (rewards - rewards.mean()) / rewards.std(), atol=1e-4)
    right = jnp.array([True, False, False])
    assert_allclose(nwsil.advantages(right, baseline="leave_one_out"), [1, -0.5, -0.5], atol=1e-6)
    assert nwsil.advantages(right, baseline="greedy", greedy_reward=right[0]).tolist() == [
        0,
        -1,
        -1,
    ]
    assert_allclose(nwsil.importance_weights(right, tau=1.0)[0], np.e / (np.e + 2), rtol=1e-6)
    assert nwsil.direct_imitation_weights(right, jnp.ones(3), right[1]).tolist() == [1, 0, 0]


def test_beam_search_shows_nan_for_the_input_that_had_it():
    def step(scale, tokens):
        return scale, logits(tokens) * scale[:, None]

    policy = nwsil.Policy.over_words(WORDS)
    found = nwsil.beam_search(step, jnp.array([1, jnp.nan]), policy, max_length=3, beam_size=2)
    assert np.isnan(found.log_prob).tolist() == [[False] * 2, [True] * 2]


def test_a_dense_table_of_50000_words_is_refused():
    with pytest.raises(ValueError, match=r"needs 10.0 GB. Give top_k"):
        nwsil.token_table(np.ones((50_000, 1)), tau=0.1)


@pytest.mark.parametrize("solver", [nwsil.ipot, nwsil.sinkhorn])
def test_large_costs_do_not_blur_the_others(solver):
    third, rng = np.full(3, 1 / 3), np.random.default_rng(0)
    for large in (1e2, 1e4, 1e9, np.inf):
        found = solver(np.array([[0, 1, large], [1, 0, 1], [1, 1, 0]]), third, third)
        assert_allclose(found.plan, np.eye(3) / 3, atol=1e-3)
        assert 0 <= found.cost < 1e-3
    blocked = np.array([[0, np.inf, np.inf], [0, np.inf, np.inf], [1, 1, 0]])
    assert solver(blocked, third, third).cost == np.inf

    costs, masses = rng.random((12, 6, 6)), rng.dirichlet([5] * 6, (2, 12))
    costs += rng.choice([0] * 16 + [30, 1e3, 1e6, np.inf], costs.shape)
    plans, values, _ = jax.vmap(solver)(costs, *masses)
    gaps = jax.vmap(nwsil.optimality_gap)(costs, *masses, plans)
    exact = np.array(
        [ot.emd2(a, b, np.minimum(c, 1e9)) for c, a, b in zip(costs, *masses, strict=True)]
    )
    assert_allclose(values, exact, atol=5e-3, rtol=5e-3)
    assert (gaps < 0.02 * np.maximum(exact, 1)).all()


def test_the_gap_bounds_the_error_of_a_rough_plan():
    rng = np.random.default_rng(1)
    costs, masses = rng.random((12, 5, 7)), (rng.dirichlet([2] * 5, 12), rng.dirichlet([2] * 7, 12))
    plans, values, _ = jax.vmap(lambda *x: nwsil.sinkhorn(*x, epsilon=0.1))(costs, *masses)
    errors = values - np.array(list(map(ot.emd2, *masses, costs)))
    gaps = jax.vmap(nwsil.optimality_gap)(costs, *masses, plans)
    assert (errors > 0.005).all() and (gaps > errors - 1e-4).all() and (gaps < errors + 0.15).all()


def test_a_negative_step_is_refused():
    half = np.full(2, 0.5)
    with pytest.raises(ValueError, match="`beta` must not be negative"):
        nwsil.ipot(np.eye(2), half, half, beta=-1.0)
    with pytest.raises(ValueError, match="`epsilon` must not be negative"):
        nwsil.sinkhorn(np.eye(2), half, half, epsilon=-1.0)
    assert np.isnan(jax.jit(lambda beta: nwsil.ipot(np.eye(2), half, half, beta=beta).cost)(-1.0))
