"""The synthetic benchmark's truth: a fixed LSTM that writes text, and scores other text."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import PyTree, Sequences
from nwsil.data.sentences.oracle_weights import OracleWeights
from nwsil.sampling.policy import Policy
from nwsil.sampling.prefixes import followed_log_probs
from nwsil.sampling.rollout import sample

_BATCH = 100


def oracle_text(weights: OracleWeights, key: Array, count: int, length: int) -> np.ndarray:
    """`[count, length]` ids. It has no BOS or EOS: it starts from word 0, and never stops."""
    return _in_batches(partial(_sample, weights, key, length), np.arange(count))


def oracle_nll(weights: OracleWeights, tokens: np.ndarray) -> np.ndarray:
    """The oracle's NLL of each of `[count, length]` sentences, in nats a token."""
    return -_in_batches(partial(_log_probs, weights), tokens) / tokens.shape[1]


@partial(jax.jit, static_argnames="length")
def _sample(weights: OracleWeights, key: Array, length: int, rows: Array) -> Array:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, rows)
    return sample(keys, *_decoder(weights, len(rows)), max_length=length, start=0, end=None).tokens


@jax.jit
def _log_probs(weights: OracleWeights, tokens: Array) -> Array:
    sentences = Sequences(tokens, jnp.ones(tokens.shape, bool))
    return followed_log_probs(*_decoder(weights, len(tokens)), sentences, start=0)


def _decoder(weights: OracleWeights, rows: int) -> tuple[Callable, PyTree, Policy]:
    def step(state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        # The highest precision, so that the truth is the same on a TPU.
        with jax.default_matmul_precision("highest"):
            gates = jnp.hstack([weights.embedding[tokens], state[0]]) @ weights.gates
            write, forget, cell, read = jnp.hsplit(gates + weights.gates_bias, 4)
            memory = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(cell)
            output = jax.nn.sigmoid(read) * jnp.tanh(memory)
            return (output, memory), output @ weights.logits + weights.logits_bias

    zeros = jnp.zeros((rows, len(weights.logits)))
    return step, (zeros, zeros), Policy(jnp.ones(len(weights.embedding), bool))


def _in_batches(function: Callable, rows: np.ndarray) -> np.ndarray:
    """All batches have one size, so `function` compiles once."""
    places = np.minimum(np.arange(len(rows) + -len(rows) % _BATCH), len(rows) - 1)
    parts = [function(rows[batch]) for batch in places.reshape(-1, _BATCH)]
    return np.concatenate(parts)[: len(rows)]
