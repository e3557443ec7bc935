"""The weights that the trainer gives each sentence, against the formulas on the public rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import beam_search, cider_reward, greedy_decode, nested_wasserstein_reward
from nwsil.algorithms import mixer
from nwsil.algorithms.base import Groups
from nwsil.arrays import Sequences, join, take_rows
from nwsil.training import stages
from tests.special import EOS
from tests.training import tiny

SAMPLES = SIZE = 3
WEIGHT = 2.0


def sentences_like(batch, rng, count):
    """References with a few words changed, so that rewards differ and none is 0."""
    tokens, mask = take_rows(batch.references, (slice(None), rng.permutation(5)[:count]))
    noisy = mask & (tokens != EOS) & (rng.random(mask.shape) < 0.3)
    tokens = np.where(noisy, rng.integers(4, 60, mask.shape), tokens)
    return Sequences(*(jnp.pad(x, ((0, 0), (0, 0), (0, 20)))[..., :20] for x in (tokens, mask)))


@jax.jit
def ciders(table, xs, ys):
    return jax.vmap(lambda x, mask: cider_reward(x, ys.tokens, mask, ys.mask, table))(*xs)


@jax.jit
def nested(vectors, xs, ys):
    masks = (s.mask & (s.tokens != EOS) for s in (xs, ys))
    return nested_wasserstein_reward(vectors[xs.tokens], vectors[ys.tokens], *masks)


def expected_weights(objective, tables, stored, rollouts, references):
    """Of the samples and then the stored sentences, with a full weight on imitation."""
    samples, pool = take_rows(rollouts, slice(SAMPLES)), join(stored, rollouts)
    rewards = ciders(tables.ngrams, pool, references)
    advantages, none = rewards[SIZE:-1] - rewards[-1], np.zeros(SIZE)
    if objective.endswith("-d"):
        is_nested = objective == "wsil-d"
        scores = nested(tables.lexicon.vectors, pool, references) if is_nested else rewards
        gains = np.maximum(scores[:SIZE] - scores[SIZE:-1].mean(), 0) * stored.present
        return np.append(advantages, WEIGHT * gains)
    if objective == "wsil-i":
        bonus = nested(tables.lexicon.vectors, samples, stored)
    else:
        slots = [take_rows(stored, slice(j, j + 1)) for j in np.flatnonzero(stored.present)]
        bonus = np.mean([ciders(tables.ngrams, samples, slot) for slot in slots], 0)
    return np.append(advantages + WEIGHT * (bonus - bonus.mean()), none)


def grouped(rollouts):
    """The samples, and last the greedy decode."""
    return Groups(
        samples=take_rows(rollouts, np.s_[:, :-1]), greedy=take_rows(rollouts, np.s_[:, -1:])
    )


def by_sentence(sentences, weights, most=None):
    pairs = zip(sentences.tokens.tolist(), np.asarray(weights), strict=True)
    return {tuple(tokens): float(weight) for tokens, weight in pairs if weight}


@pytest.mark.parametrize(
    ("objective", "form"),
    [
        ("wsil-d", "alternate"),
        ("sil-d", "summed"),
        ("wsil-i", "alternate"),
        ("sil-i", "alternate"),
    ],
)
def test_rl_and_imitation_updates_weigh_sentences_as_the_formulas_say(objective, form):
    imitation = {"buffer_size": SIZE, "weight": WEIGHT, "first_rate": 1.0, "form": form}
    fields = {f"p__imitation__{name}": value for name, value in imitation.items()}
    phase, parameters = tiny.phase("captioning", objective, p__samples=SAMPLES, **fields)
    rng, batch, method = np.random.default_rng(0), phase.stream.batch(0), phase.program.algorithm
    tables, state = method.tables, method.init({}, phase.stream.inputs)
    old, rollouts = sentences_like(batch, rng, SIZE - 1), sentences_like(batch, rng, SAMPLES + 1)
    scores = jnp.zeros(old.present.shape)
    state = state._replace(buffer=jax.jit(state.buffer.add)(batch.ids, *old, scores))
    stored = state.buffer.read(batch.ids)
    weigh = tiny.weigh(phase, parameters, grouped(rollouts))

    for imitates in (False, True):
        schedule = state.schedule._replace(credit=jnp.float32(imitates))
        weighted, *_ = weigh(state._replace(schedule=schedule), batch)
        for row in range(len(batch.ids)):
            own = take_rows((stored, rollouts, batch.references), row)
            expected = expected_weights(objective, tables, *own)
            if form == "alternate" and not imitates:
                rewards = ciders(tables.ngrams, *own[1:])
                expected = np.append(rewards[:-1] - rewards[-1], np.zeros(SIZE))
            elif form == "alternate" and objective == "wsil-d":
                expected[:SAMPLES] = 0
            wanted = by_sentence(join(take_rows(own[1], slice(SAMPLES)), own[0]), expected)
            found = by_sentence(*take_rows(weighted, row))
            assert found == pytest.approx(wanted, abs=5e-3)


def test_references_seed_only_an_empty_buffer_and_only_if_they_can_be_written():
    fields = {"p__imitation__buffer_size": SIZE, "p__imitation__store_references": 2}
    phase, parameters = tiny.phase("captioning", "sil-d", p__samples=SAMPLES, **fields)
    rng, batch = np.random.default_rng(0), phase.stream.batch(0)
    batch.references.tokens[1, 0, 0] = phase.program.network.model.vocabulary_size
    state, old = (
        phase.program.algorithm.init({}, phase.stream.inputs),
        sentences_like(batch, rng, 1),
    )
    buffer = jax.jit(state.buffer.add)(batch.ids[:1], *take_rows(old, slice(1)), jnp.zeros((1, 1)))
    rollouts = grouped(sentences_like(batch, rng, SAMPLES + 1))
    weigh = tiny.weigh(phase, parameters, rollouts)
    _, (_, offered, _), _ = weigh(state._replace(buffer=buffer), batch)

    def listed(tokens, mask):
        return [row[real].tolist() for row, real in zip(tokens, mask, strict=True) if real.any()]

    references = [listed(*take_rows(batch.references, row)) for row in range(3)]
    stored = [listed(*take_rows(offered.stored, row)) for row in range(3)]
    assert stored == [listed(*take_rows(old, 0)), references[1][1:3], references[2][:2]]


def test_the_beam_and_the_greedy_decode_are_offered_to_the_buffer():
    fields = {"p__imitation__store_beams": 2, "p__imitation__store_greedy": True}
    phase, parameters = tiny.phase("captioning", "sil-d", p__samples=SAMPLES, **fields)
    batch, method = phase.stream.batch(0), phase.program.algorithm

    @jax.jit
    def offered_and_decoded(parameters):
        given = tiny.given(phase, parameters, method.init({}, phase.stream.inputs), batch)
        network = given.network
        lesson = method.reward(given, stages.roll_out(method, given)[0])
        decoder = network.step, network.start(network.encode(batch.inputs), 20), network.policy()
        beams = beam_search(*decoder, max_length=20, beam_size=2)
        return lesson.experience[1], beams.tokens, greedy_decode(*decoder, max_length=20).tokens

    offered, beams, greedy = offered_and_decoded(parameters)
    np.testing.assert_array_equal(offered.beams.tokens, beams)
    np.testing.assert_array_equal(offered.greedy.tokens[:, 0], greedy)


@pytest.mark.parametrize("objective", ["best-of-k", "minimum-risk"])
def test_the_reranking_objectives_weigh_samples_as_their_formulas_say(objective):
    fields = {"p__samples": SAMPLES, "p__risk_sharpness": 0.5}
    phase, parameters = tiny.phase("captioning", objective, **fields)
    batch, tables = phase.stream.batch(0), phase.program.algorithm.tables
    samples = sentences_like(batch, np.random.default_rng(0), SAMPLES)
    weigh = tiny.weigh(phase, parameters, Groups(samples=samples))
    for row, weights in enumerate(np.asarray(weigh(None, batch)[0].weights) / SAMPLES):
        own = take_rows((samples, batch.references), row)
        rewards, shares = np.asarray(ciders(tables.ngrams, *own)), np.exp(-samples.lengths[row] / 2)
        shares /= shares.sum()
        risk = shares * (rewards - shares @ rewards) / 2
        expected = risk if objective == "minimum-risk" else rewards == rewards.max()
        np.testing.assert_allclose(weights, expected, atol=1e-5)


def test_mixer_learns_a_shrinking_prefix_by_likelihood_and_the_rest_by_its_advantage():
    phase, parameters = tiny.phase("captioning", "mixer", p__samples=SAMPLES, p__mixer__prefix=3)
    batch, tables = phase.stream.batch(0), phase.program.algorithm.tables
    rollouts = sentences_like(batch, np.random.default_rng(0), 4)
    rewards = np.asarray(jax.vmap(ciders, (None, 0, 0))(tables.ngrams, rollouts, batch.references))
    weigh = tiny.weigh(phase, parameters, grouped(rollouts))
    for updates, length in [(0, 3), (3, 2), (5, 1), (6, 0), (11, 0)]:
        tokens, mask = mixer.reference_prefix(phase.program.settings, updates, batch.references)
        assert mask.sum(1).tolist() == [length] * 4
        reference = batch.references.tokens[:, updates % 5]
        np.testing.assert_array_equal(tokens[:, :length], reference[:, :length])
        weights = weigh(updates, batch)[0].weights
        advantages = (rewards[:, :-1] - rewards[:, -1:])[..., None]
        expected = np.where(np.arange(20) < length, 1, advantages)
        real = rollouts.mask[:, :-1]
        np.testing.assert_allclose(weights * real, expected * real, atol=1e-4)
