"""Expected gradients, summed over every group of samples that a tiny model can draw."""

import itertools

import jax
import numpy as np

from nwsil import Policy
from tests.sampling import tiny_model

LENGTH, SAMPLES, TEMPERATURE = 3, 3, 0.7
BANNED_TOKENS = (*tiny_model.RESERVED, 6)
LOGITS = tiny_model.random_table(3, inputs=1, length=LENGTH)[0] / 2


def distribution(logits, **settings):
    settings |= {"temperature": TEMPERATURE, "banned": BANNED_TOKENS}
    return tiny_model.distribution(logits, LENGTH, **settings)


SENTENCES = sorted(distribution(LOGITS))
GREEDY = SENTENCES.index(*distribution(LOGITS, top_k=1))
REWARDS = np.float32(np.random.default_rng(4).uniform(0, 2, len(SENTENCES)))
GROUPS = np.array(list(itertools.product(range(len(SENTENCES)), repeat=SAMPLES)))


def probabilities(logits):
    chances = distribution(logits)
    return np.array([chances[sentence] for sentence in SENTENCES])


GROUP_CHANCES = probabilities(LOGITS)[GROUPS].prod(1)


def _score(sentence):
    """The gradient of `log p(sentence)` in the logits, in closed form."""
    score = np.zeros(LOGITS.shape)
    for time, token in enumerate(sentence):
        row = score[tiny_model.prefix_number(sentence[:time])]
        chances = tiny_model.next_probabilities(LOGITS, sentence[:time], TEMPERATURE, BANNED_TOKENS)
        row[list(chances)] -= list(chances.values())
        row[token] += 1
    return score / TEMPERATURE


SCORES = np.array([_score(sentence) for sentence in SENTENCES])


def formula_gradient(terms):
    """`E[sum weight * grad log p(sentence)]`, where `terms(group)` lists `(sentence, weight)`."""
    totals = np.zeros(len(SENTENCES))
    for group, chance in zip(GROUPS, GROUP_CHANCES, strict=True):
        for sentence, weight in terms(group):
            totals[sentence] += chance * weight
    gradient = np.tensordot(totals, SCORES, 1)
    assert abs(gradient).max() > 1e-3
    return gradient


@jax.jit
@jax.grad
def _gradient(logits, sentences, weights):
    tokens, mask = tiny_model.as_arrays(SENTENCES, LENGTH)
    allowed = np.array([token not in BANNED_TOKENS for token in range(tiny_model.VOCABULARY)])
    inputs, policy = np.zeros(len(tokens), np.int32), Policy(allowed, TEMPERATURE)
    log_probs = tiny_model.teacher_forced(logits[None], inputs, tokens, mask, policy)
    return (GROUP_CHANCES[:, None] * weights * log_probs[sentences]).sum()


def library_gradient(weights, sentences=GROUPS):
    """The expected gradient of nwsil's weighted likelihood, for `[groups, count]` weights."""
    return np.asarray(_gradient(LOGITS, sentences, weights))
