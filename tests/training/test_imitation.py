"""The weights that the trainer gives each sentence, against the formulas on the public rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import cider_reward, marks, nested_wasserstein_reward
from nwsil.arrays import Sequences, join, take_rows
from tests.training import tiny

SAMPLES = SIZE = 3
WEIGHT = 2.0


def sentences_like(batch, rng, count):
    """References with a few words changed, so that rewards differ and none is 0."""
    tokens, mask = take_rows(batch.references, (slice(None), rng.permutation(5)[:count]))
    noisy = mask & (tokens != marks.END) & (rng.random(mask.shape) < 0.3)
    tokens = np.where(noisy, rng.integers(4, 60, mask.shape), tokens)
    return Sequences(*(jnp.pad(x, ((0, 0), (0, 0), (0, 20)))[..., :20] for x in (tokens, mask)))


@jax.jit
def ciders(table, xs, ys):
    return jax.vmap(lambda x, mask: cider_reward(x, ys.tokens, mask, ys.mask, table))(*xs)


@jax.jit
def nested(vectors, xs, ys):
    masks = (s.mask & (s.tokens != marks.END) for s in (xs, ys))
    return nested_wasserstein_reward(vectors[xs.tokens], vectors[ys.tokens], *masks)


def expected_weights(objective, tables, stored, rollouts, references):
    """Of the samples and then the stored sentences, with a full weight on imitation."""
    samples, pool = take_rows(rollouts, slice(SAMPLES)), join(stored, rollouts)
    rewards = ciders(tables.ngrams, pool, references)
    advantages, none = rewards[SIZE:-1] - rewards[-1], np.zeros(SIZE)
    if objective.endswith("-d"):
        wsil = objective == "wsil-d"
        scores = nested(tables.lexicon.vectors, pool, references) if wsil else rewards
        gains = np.maximum(scores[:SIZE] - scores[SIZE:-1].mean(), 0) * stored.present
        return np.append(advantages, WEIGHT * gains)
    if objective == "wsil-i":
        bonus = nested(tables.lexicon.vectors, samples, stored)
    else:
        slots = [take_rows(stored, slice(j, j + 1)) for j in np.flatnonzero(stored.present)]
        bonus = np.mean([ciders(tables.ngrams, samples, slot) for slot in slots], 0)
    return np.append(advantages + WEIGHT * (bonus - bonus.mean()), none)


def by_sentence(sentences, weights):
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
    phase, _ = tiny.phase("captioning", objective, p__samples=SAMPLES, **fields)
    rng, batch, method = np.random.default_rng(0), phase.stream.batch(0), phase.objective
    tables, memory = method.constants.tables, method.initial_memory(phase.stream.inputs, {})
    old, rollouts = sentences_like(batch, rng, SIZE - 1), sentences_like(batch, rng, SAMPLES + 1)
    scores = jnp.zeros(old.present.shape)
    memory = memory._replace(buffer=jax.jit(memory.buffer.add)(batch.ids, *old, scores))
    stored, choose = memory.buffer.read(batch.ids), jax.jit(method.choose)

    for imitates in (False, True):
        schedule = memory.schedule._replace(credit=jnp.float32(imitates))
        choice = choose(tables, memory._replace(schedule=schedule), batch, rollouts)
        for row in range(len(batch.ids)):
            own = take_rows((stored, rollouts, batch.references), row)
            expected = expected_weights(objective, tables, *own)
            if form == "alternate" and not imitates:
                rewards = ciders(tables.ngrams, *own[1:])
                expected = np.append(rewards[:-1] - rewards[-1], np.zeros(SIZE))
            elif form == "alternate" and objective == "wsil-d":
                expected[:SAMPLES] = 0
            wanted = by_sentence(join(take_rows(own[1], slice(SAMPLES)), own[0]), expected)
            found = by_sentence(*take_rows((choice.sentences, choice.weights), row))
            assert found == pytest.approx(wanted, abs=5e-3)
