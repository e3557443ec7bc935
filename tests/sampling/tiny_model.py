"""A model whose sentences can be listed: a table of logits for each input and each prefix."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from nwsil import Generator, sequence_log_prob
from tests.special import BOS, EOS, PAD, UNK

VOCABULARY = 7
RESERVED = (PAD, BOS, UNK)


def random_table(seed, inputs, length, end_bias=0.0):
    """`[inputs, prefixes, vocabulary]`. Its likeliest tokens are those that must not be emitted."""
    table = np.random.default_rng(seed).normal(
        size=(inputs, 2 * VOCABULARY ** (length - 1), VOCABULARY)
    )
    table[..., RESERVED] += 3
    table[..., EOS] += end_bias
    return np.float32(table)


def first_state(inputs):
    return {"input": np.int32(inputs), "prefix": np.zeros(len(inputs), np.int32)}


def stepper(table):
    def step(state, tokens):
        prefix = state["prefix"] * VOCABULARY + tokens
        return state | {"prefix": prefix}, jnp.asarray(table)[state["input"], prefix]

    return step


def prefix_number(prefix):
    number = BOS
    for token in prefix:
        number = number * VOCABULARY + token
    return number


def next_probabilities(logits, prefix, temperature=1.0, banned=RESERVED, top_k=0, top_p=1.0):
    """`{token: probability}` after `prefix`, from one input's table, in float64."""
    row = np.float64(logits[prefix_number(prefix)]) / temperature
    ranked = [int(token) for token in np.argsort(-row) if token not in banned][: top_k or None]
    total, kept = np.exp(row[ranked]).sum(), {}
    for token in ranked:
        if top_p == 1 or sum(kept.values()) < top_p * total:
            kept[token] = np.exp(row[token])
    return {token: mass / sum(kept.values()) for token, mass in kept.items()}


def distribution(logits, length, end=EOS, **settings):
    """`{sentence: probability}` for every sentence that can be emitted."""
    finished, unfinished = {}, {(): 1.0}
    while unfinished:
        prefix, reached = unfinished.popitem()
        for token, probability in next_probabilities(logits, prefix, **settings).items():
            ends = token == end or len(prefix) + 1 == length
            (finished if ends else unfinished)[(*prefix, token)] = reached * probability
    return finished


def as_arrays(sentences, length):
    tokens = np.int32([(*sentence, *[0] * (length - len(sentence))) for sentence in sentences])
    return tokens, np.arange(length) < np.array(list(map(len, sentences)))[:, None]


def as_tuples(tokens, mask):
    """The sentences of `[rows, length]` arrays, whose masks must be prefixes followed by zeros."""
    tokens, mask = np.asarray(tokens), np.asarray(mask)
    assert (mask[:, :-1] >= mask[:, 1:]).all()
    assert not tokens[~mask].any()
    rows = zip(tokens.tolist(), mask.tolist(), strict=True)
    return [tuple(itertools.compress(*row)) for row in rows]


def teacher_forced(table, inputs, tokens, mask, policy):
    """`[rows]` log-likelihoods, as training computes them."""
    previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BOS)
    state = {"input": inputs, "prefix": jnp.zeros(len(inputs), jnp.int32)}
    _, logits = jax.lax.scan(stepper(table), state, previous.T)
    return jax.vmap(sequence_log_prob, (1, 0, 0, None))(logits, tokens, mask, policy)


class TableModel(Generator):
    """The same model for the trainer's `Network`. Its one parameter is one input's table."""

    def encode(self, inputs, seeds):
        return inputs

    def step(self, state, tokens):
        prefix = state * VOCABULARY + tokens
        return prefix, jnp.asarray(self.get_variable("params", "table"))[prefix]

    def output_layer(self):
        return jnp.eye(VOCABULARY), jnp.zeros(VOCABULARY)
