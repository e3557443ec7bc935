"""Decoding that a gradient can pass through (Hu et al., 2017; Zhang et al., 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import meshes
from nwsil.arrays import PyTree, StateRows, check_rows_or_one, count_rows, row_keys
from nwsil.sampling.policy import Policy, Step, end_ids
from nwsil.sampling.rollout import run_decoder
from nwsil.special_tokens import DEFAULT_BOS, DEFAULT_EOS, End


class SoftDecoded(NamedTuple):
    """Sentences whose every token is a mixture of words.

    Attributes:
      mixtures: `[rows, max_length, vocabulary]`. Each sums to 1, and is 0 after EOS.
      mask: `[rows, max_length]`, true up to the first place whose heaviest word is EOS.
    """

    mixtures: Array
    mask: Array


def soft_argmax_decode(
    step: Step,
    state: PyTree,
    policy: Policy,
    *,
    max_length: int,
    beta: float = 0.01,
    key: Array | None = None,
    start: int = DEFAULT_BOS,
    end: End = DEFAULT_EOS,
) -> SoftDecoded:
    """Feeds the decoder `softmax(logits / beta)` in place of a token.

    Args:
      step: as for `sample`, but given `[rows, vocabulary]` mixtures: embed them as
        `mixtures @ table`.
      state: the decoder's state, with rows on the leading axis of every leaf.
      policy: the banned tokens and the temperature.
      max_length: the most tokens, counting EOS.
      beta: as it falls, this becomes greedy decoding, or sampling if there is a key.
      key: one key or `[rows]` keys, to add Gumbel noise to the logits. A model without an input
        needs it, or all rows decode the same sentence.
      start: the first input token.
      end: the EOS id, or several, or None if all sentences have `max_length` tokens.

    >>> following = jnp.array([[0.0, 0, 0], [3, 0, 0], [0, 2, 0]])
    >>> step, policy = lambda state, words: (state, words @ following), Policy(jnp.ones(3, bool))
    >>> decoded = soft_argmax_decode(step, jnp.zeros(1), policy, max_length=2, start=2, end=None)
    >>> decoded.mixtures[0].round(3).tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]
    """
    if max_length < 1 or (isinstance(beta, int | float) and not beta > 0):
        raise ValueError("Soft-argmax needs max_length >= 1 and beta > 0.")
    policy.check(end)
    rows = count_rows(state)
    check_rows_or_one(rows, start=start)

    def example() -> tuple[PyTree, jax.ShapeDtypeStruct]:
        mixtures = jax.ShapeDtypeStruct((rows, jnp.size(policy.allowed)), jnp.float32)
        return StateRows(state, 0).shapes(state)[0], mixtures

    arguments = state, policy, beta, key, start, end_ids(end)
    return run_decoder(_decode, step, example, arguments, max_length=max_length)


def _decode(
    step: Step,
    state: PyTree,
    policy: Policy,
    beta: float,
    key: Array | None,
    start: int,
    ends: Array,
    *,
    max_length: int,
) -> SoftDecoded:
    rows, size = count_rows(state), policy.allowed.size
    keys = None if key is None else row_keys(key, rows)

    def advance(carry: tuple, time: Array) -> tuple[tuple, SoftDecoded]:
        state, mixture, alive = carry
        state, logits = step(state, mixture)
        logits = policy.logits(logits)
        if keys is not None:
            noise = jax.vmap(lambda key: jax.random.gumbel(jax.random.fold_in(key, time), (size,)))
            logits += noise(keys)
        peak = jax.lax.stop_gradient(logits.max(1))
        masses = jnp.exp((logits - peak[:, None]) / beta)
        mixture = masses * (alive / masses.sum(1))[:, None]
        goes_on = alive & (logits[:, ends] < peak[:, None]).all(1)
        return (state, mixture, goes_on), SoftDecoded(mixture, alive)

    first = state, jax.nn.one_hot(jnp.full(rows, start), size), jnp.ones(rows, bool)
    _, decoded = meshes.scan(advance, first, jnp.arange(max_length))
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), decoded)
