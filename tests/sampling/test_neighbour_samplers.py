"""The samplers of sequence smoothing against their laws, enumerated in plain Python."""

import collections
import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from nwsil import hamming_log_partition, sample_edit, sample_hamming, sample_similar
from nwsil.sampling.word_set import WordSet

KEYS = jax.random.split(jax.random.key(0), 60_000)
WORDS = [4, 31, 32, 70]  # On both sides of the set's blocks of 32.
SUPPORT = jnp.zeros(72, bool).at[jnp.array(WORDS)].set(True)
TOKENS = jnp.array([31, 3, 70, 2, 0])  # 3 lies outside the support; then the EOS and padding.
MASK = jnp.array([True, True, True, False, False])


def assert_follows(sentences, weights):
    seen, total = collections.Counter(sentences), sum(weights.values())
    assert seen.keys() <= weights.keys()
    counts = np.array([(seen[y], len(sentences) * w / total) for y, w in weights.items()])
    rare = counts[:, 1] < 5
    cells = np.vstack([counts[~rare], counts[rare].sum(0, keepdims=True)[: int(rare.any())]])
    assert chisquare(*cells.T).pvalue > 1e-3


def rows(array):
    return list(map(tuple, np.asarray(array).tolist()))


def hamming_weights(tau):
    tokens = TOKENS.tolist()
    options = [{t, *WORDS} if free else {t} for t, free in zip(tokens, MASK, strict=True)]
    return {y: math.exp(-np.not_equal(y, tokens).sum() / tau) for y in itertools.product(*options)}


@pytest.mark.parametrize("tau", [0.4, 1.5])
def test_hamming_frequencies_and_log_z_match_enumeration(tau):
    draw = jax.jit(jax.vmap(partial(sample_hamming, tau=tau), (0, None, None, None)))
    weights = hamming_weights(tau)
    assert_follows(rows(draw(KEYS, TOKENS, MASK, SUPPORT)), weights)
    log_z = hamming_log_partition(TOKENS, MASK, SUPPORT, tau=tau)
    assert float(log_z) == pytest.approx(math.log(sum(weights.values())), rel=1e-5)


def test_similar_frequencies_and_log_probabilities_match_enumeration():
    candidates = np.array([[31, 4, 70], [3, 32, 9], [70, 8, 9], [2, 4, 31], [0, 4, 31]])
    masses, tau = np.tile([0.5, 0.4, 0.1], (5, 1)), 0.8
    odds = [3 * math.exp(-1 / tau), 4 * math.exp(-1 / tau)]
    # The third word has no candidate in the support, so it stays.
    first, second = {31: 1, 4: 0.8 * odds[0], 70: 0.2 * odds[0]}, {3: 1, 32: odds[1]}
    weights = {(a, b, 70, 2, 0): first[a] * second[b] for a in first for b in second}
    near = jnp.asarray(candidates), jnp.asarray(masses)
    tokens, log_prob = jax.jit(
        jax.vmap(lambda key: sample_similar(key, TOKENS, MASK, SUPPORT, *near, tau=tau))
    )(KEYS)
    assert_follows(rows(tokens), weights)
    expected = np.log([weights[y] for y in rows(tokens)]) - math.log(sum(weights.values()))
    np.testing.assert_allclose(log_prob, expected, atol=1e-5)


def scripts(sentence, words, room):
    """Every edit script, as (result, changes, insertions)."""
    if room:  # An insertion stands before an unchanged word, another insertion or the end.
        for word, (rest, changes, insertions) in itertools.product(
            words, list(unchanged_first(sentence, words, room - 1))
        ):
            yield (word, *rest), changes, insertions + 1
    if not sentence:
        yield (), 0, 0
        return
    for rest, changes, insertions in scripts(sentence[1:], words, room):
        yield (sentence[0], *rest), changes, insertions
        for word in words:
            yield rest if word == sentence[0] else (word, *rest), changes + 1, insertions


def unchanged_first(sentence, words, room):
    for count in range(room + 1):
        tails = list(scripts(sentence[1:], words, room - count)) if sentence else [((), 0, 0)]
        for head, (rest, changes, insertions) in itertools.product(
            itertools.product(words, repeat=count), tails
        ):
            yield (*head, *sentence[:1], *rest), changes, insertions + count


def test_edit_frequencies_match_enumerated_scripts_which_norouzi_counts():
    sentence, words, tau = (4, 3, 31), (4, 31), 0.7
    weights, sizes = collections.Counter(), collections.Counter()
    for result, changes, insertions in scripts(sentence, words, 2):
        weights[result, changes + insertions] += math.exp(-(changes + insertions) / tau)
        sizes[changes, insertions] += 1
    assert all(
        size == 2 ** (s + i) * math.comb(3, s) * math.comb(3 - s + i, i)
        for (s, i), size in sizes.items()
    )
    support, tokens = SUPPORT & (jnp.arange(72) < 32), jnp.array([*sentence, 0, 0])
    edited = jax.jit(
        jax.vmap(lambda key: sample_edit(key, tokens, MASK, support, tau=tau, max_insertions=2))
    )(KEYS)
    np.testing.assert_array_equal(edited.mask, edited.tokens > 0)
    lengths = np.asarray(edited.mask).sum(1)
    results = [y[:length] for y, length in zip(rows(edited.tokens), lengths, strict=True)]
    assert_follows(list(zip(results, edited.edits.tolist(), strict=True)), weights)


@jax.jit
def both(key, tokens, mask, support, tau):
    edited = sample_edit(key, tokens, mask, support, tau=tau, max_insertions=3)
    hamming = sample_hamming(key, tokens, mask, support, tau=tau)
    return hamming, edited, hamming_log_partition(tokens, mask, support, tau=tau)


@pytest.mark.parametrize(
    ("support", "tau"), [(SUPPORT, 0.0), (SUPPORT, 1e-3), (SUPPORT & False, 9.0)]
)
def test_nothing_changes_when_cold_or_without_words_to_draw(support, tau):
    hamming, edited, log_z = both(KEYS[0], TOKENS, MASK, support, tau)
    assert hamming.tolist() == TOKENS.tolist()
    assert edited.tokens[edited.mask].tolist() == TOKENS[MASK].tolist()
    assert log_z == 0


@pytest.mark.parametrize("tau", [0.08, 1.0, 1e6])
def test_nothing_overflows_with_50000_words_and_length_200(tau):
    tokens, mask, support = jnp.arange(200) + 4, jnp.ones(200, bool), jnp.arange(50_000) >= 4
    hamming, edited, log_z = both(KEYS[0], tokens, mask, support, tau)
    odds = 49_995 * math.exp(-1 / tau)
    assert float(log_z) == pytest.approx(200 * math.log1p(odds), rel=1e-4)
    assert (hamming != tokens).mean() == pytest.approx(odds / (1 + odds), abs=0.08)
    assert edited.edits / 200 == pytest.approx(odds / (1 + odds), abs=0.1)
    assert support[hamming].all()
    assert support[edited.tokens[edited.mask]].all()


def test_a_word_set_lists_its_members_in_order():
    rng = np.random.default_rng(0)
    listed = jax.jit(lambda s, w: WordSet.of(s).draw(jnp.arange(100, dtype=jnp.uint32), w))
    for density in (0.05, 0.5, 1.0):
        support, without = rng.random(100) < density, rng.integers(100)
        members = [word for word in np.flatnonzero(support) if word != without]
        assert listed(support, np.full(100, without))[: len(members)].tolist() == members


def test_a_support_given_as_ids_is_refused():
    with pytest.raises(ValueError, match="boolean"):
        sample_hamming(KEYS[0], TOKENS, MASK, jnp.array(WORDS), tau=0.1)
