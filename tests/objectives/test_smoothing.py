import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, rel_entr, softmax

from nwsil import (
    hamming_log_partition,
    importance_weights,
    lazy_hamming_loss,
    sample_hamming,
    sequence_log_prob,
    token_smoothing_loss,
    token_table,
)
from nwsil.objectives.token_table import sparse_table_of

RNG = np.random.default_rng(0)
WORDS = 8
VECTORS = RNG.normal(size=(WORDS, 3)).astype(np.float32) * (np.arange(WORDS) >= 4)[:, None]
COUNTS = np.array([0, 0, 50, 3, 40, 20, 5, 1])
LOGITS = jnp.asarray(RNG.normal(size=(5, WORDS)), jnp.float32)
TOKENS, MASK = jnp.array([5, 3, 7, 2, 0]), jnp.arange(5) < 4
SUPPORT, REPLACEABLE = jnp.arange(WORDS) >= 5, jnp.arange(5) < 3
LOG_PROBS = log_softmax(np.asarray(LOGITS, float), 1)
NLL = -LOG_PROBS[np.arange(4), TOKENS[:4]].sum()


def expected_table(tau, rare_weight):
    table = np.eye(WORDS)
    for word in range(4, WORDS):
        others, own = VECTORS[4:], VECTORS[word]
        cosine = others @ own / np.linalg.norm(others, axis=1) / np.linalg.norm(own)
        closeness = np.minimum(COUNTS[4:] / COUNTS[word], COUNTS[word] / COUNTS[4:])
        table[word, 4:] = softmax(-(1 - cosine) / 2 / tau - rare_weight * closeness)
    return table


@pytest.mark.parametrize("rare_weight", [0.0, 1.0])
def test_token_smoothing_is_the_exact_kl_mixed_with_mle(rare_weight):
    table = token_table(VECTORS, tau=0.3, counts=COUNTS, rare_weight=rare_weight)
    expected = expected_table(0.3, rare_weight)
    np.testing.assert_allclose(table.mass, expected, atol=1e-6)
    np.testing.assert_allclose(table.own_share, expected.diagonal(), atol=1e-6)
    kl = rel_entr(expected[np.asarray(TOKENS[:4])], np.exp(LOG_PROBS[:4])).sum()
    loss = token_smoothing_loss(LOGITS, TOKENS, MASK, table, alpha=0.3)
    assert float(loss) == pytest.approx(0.3 * kl + 0.7 * NLL, rel=1e-5)


def test_top_k_with_every_word_equals_the_dense_form():
    dense, sparse = (
        jax.value_and_grad(partial(token_smoothing_loss, alpha=0.6))(
            LOGITS, TOKENS, MASK, token_table(VECTORS, tau=0.3, counts=COUNTS, top_k=top_k)
        )
        for top_k in (0, WORDS)
    )
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), sparse, dense)


def test_top_k_keeps_the_word_and_its_likeliest_others():
    table, full = token_table(VECTORS, tau=5.0, counts=COUNTS, top_k=2), expected_table(5.0, 1)
    for word in range(4, WORDS):
        kept = [word, np.argmax(full[word] * (np.arange(WORDS) != word))]
        assert table.words[word].tolist() == kept
        np.testing.assert_allclose(table.near_share[word], full[word, kept].sum(), rtol=1e-5)
        np.testing.assert_allclose(table.mass[word], softmax(np.log(full[word, kept])), rtol=1e-5)


def test_uniform_smoothing_equals_optax():
    labels = optax.smooth_labels(jax.nn.one_hot(TOKENS, WORDS), 0.2)
    expected = float((optax.softmax_cross_entropy(LOGITS, labels) * MASK).sum())
    assert token_smoothing_loss(LOGITS, TOKENS, MASK, alpha=0.2) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(("tau", "alpha"), [(1e-6, 1.0), (0.5, 0.0)])
def test_a_tiny_tau_or_no_alpha_gives_mle(tau, alpha):
    tables = [token_table(VECTORS, tau=tau, counts=COUNTS, top_k=k) for k in (0, 2)]
    losses = [token_smoothing_loss(LOGITS, TOKENS, MASK, table, alpha=alpha) for table in tables]
    losses.append(lazy_hamming_loss(LOGITS, TOKENS, MASK, SUPPORT, tau=tau, alpha=alpha))
    np.testing.assert_allclose(losses, NLL, rtol=1e-5)


def lazy_nll(sentences):
    return -LOG_PROBS[np.arange(4), np.asarray(sentences)[:, :4]].sum(1)


def neighbourhood():
    options = [{token, 5, 6, 7} for token in TOKENS[:3].tolist()]
    return np.array([(*words, 2, 0) for words in itertools.product(*options)])


def draw(tau):
    one = partial(sample_hamming, tokens=TOKENS, mask=REPLACEABLE, support=SUPPORT, tau=tau)
    return jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 100_000))


def test_the_closed_form_is_the_enumerated_mean_and_lazy_samples_average_to_it():
    closed = float(lazy_hamming_loss(LOGITS, TOKENS, MASK, SUPPORT, tau=0.8))
    everything = neighbourhood()
    law = softmax(-(everything != np.asarray(TOKENS)).sum(1) / 0.8)
    assert closed == pytest.approx(law @ lazy_nll(everything), rel=1e-5)
    sampled = lazy_nll(draw(0.8))
    assert sampled.mean() == pytest.approx(closed, abs=4 * sampled.std() / len(sampled) ** 0.5)


def test_true_importance_weights_converge_to_the_enumerated_loss_and_r_alone_does_not():
    def reward(sentences):
        return (np.asarray(sentences)[:, :3] == 6).mean(1)

    everything, samples = neighbourhood(), draw(0.8)
    exact = softmax(reward(everything) / 0.5) @ lazy_nll(everything)
    log_z = hamming_log_partition(TOKENS, REPLACEABLE, SUPPORT, tau=0.8)
    log_q = -(samples != TOKENS).sum(1) / 0.8 - log_z
    ratio, alone = (
        np.asarray(importance_weights(jnp.asarray(reward(samples)), tau=0.5, log_proposal=q))
        for q in (log_q, None)
    )
    assert ratio @ lazy_nll(samples) == pytest.approx(exact, abs=0.03)
    law = softmax(reward(everything) / 0.5 - (everything != np.asarray(TOKENS)).sum(1) / 0.8)
    assert alone @ lazy_nll(samples) == pytest.approx(law @ lazy_nll(everything), abs=0.03)
    assert abs(law @ lazy_nll(everything) - exact) > 0.1


def test_losses_stay_finite_with_50000_words_and_length_200():
    size, tokens, mask = 50_000, jnp.arange(200) * 7, jnp.ones(200, bool)
    # The rows of a small table, tiled: making 50,000 would take most of a minute.
    small = token_table(VECTORS, tau=0.01, top_k=2)
    table = jax.tree.map(lambda leaf: jnp.resize(leaf, (size, *leaf.shape[1:])), small)

    def total(logits):
        support = jnp.ones(size, bool)
        return (
            token_smoothing_loss(logits, tokens, mask, table, alpha=0.5)
            + token_smoothing_loss(logits, tokens, mask, alpha=0.5)
            + lazy_hamming_loss(logits, tokens, mask, support, tau=1.0)
            - sequence_log_prob(logits, tokens, mask)
        )

    logits = 100 * np.random.default_rng(0).standard_normal((200, size), np.float32)
    assert all(np.isfinite(x).all() for x in jax.jit(jax.value_and_grad(total))(logits))
    weights = importance_weights(jnp.array([9.0, 0.0]), tau=1e-3, log_proposal=jnp.full(2, -2e3))
    assert weights.tolist() == [1, 0]


def test_the_sparse_table_never_holds_a_square():
    build = jax.jit(partial(token_table, tau=0.05, top_k=16))
    program = build.lower(jax.ShapeDtypeStruct((50_000, 256), jnp.float32)).as_text()
    assert "50000x16xf32" in program
    assert "50000x50000" not in program


def test_a_table_of_some_words_has_their_rows_and_leaves_the_rest_one_hot():
    rng, words = np.random.default_rng(0), np.array([3, 8, 39])
    vectors = rng.normal(size=(40, 6))
    settings = {"tau": 0.2, "counts": rng.integers(0, 9, 40), "rare_weight": 1.0, "top_k": 5}
    some, whole = sparse_table_of(words, vectors, **settings), token_table(vectors, **settings)
    for ours, theirs in zip(some, whole, strict=True):
        np.testing.assert_allclose(ours[words], theirs[words], rtol=1e-5)
    assert (some.words[4, 0], some.mass[4].tolist(), some.entropy[4]) == (4, [1, 0, 0, 0, 0], 0)


@pytest.mark.parametrize("with_counts", [False, True])
def test_a_large_sparse_table_has_each_words_best_others_with_ties_to_the_first(with_counts):
    """Large enough for the search by groups, and for several blocks."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1100, 6))
    vectors[::7], vectors[1::50] = 0, np.eye(6)[0]
    counts = rng.integers(0, 30, len(vectors)) if with_counts else None
    table = token_table(vectors, tau=0.2, counts=counts, top_k=4)
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    logits = np.minimum(units @ units.T - 1, 0) / 0.4
    np.fill_diagonal(logits, 0)
    if with_counts:
        ratio = np.maximum(counts, 1)[:, None] / np.maximum(counts, 1)
        logits -= np.minimum(ratio, 1 / ratio)
    is_own = np.eye(len(vectors), dtype=bool)
    mass = np.exp(logits) * (is_own | np.outer(units.any(1), units.any(1)))
    mass /= mass.sum(1, keepdims=True)
    near = np.argsort(-np.where(is_own, 2, mass), 1, kind="stable")[:, :4]
    kept = np.take_along_axis(mass, near, 1)
    np.testing.assert_array_equal(table.words, near)
    np.testing.assert_allclose(table.near_share, kept.sum(1), rtol=1e-4)
    np.testing.assert_allclose(table.mass, kept / kept.sum(1, keepdims=True), rtol=1e-4)
