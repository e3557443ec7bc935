"""What each place of a sentence should predict: a weighted mixture of words and distributions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Spread(NamedTuple):
    """Place `i` puts `weights[i, j]` on the distribution `table[rows[i, j]]`, for each `j`."""

    table: Array
    rows: Array
    weights: Array

    def dense(self) -> Array:
        """`[n, vocabulary]`."""
        if len(self.table) == 1:
            return self.weights.sum(1, keepdims=True) * self.table
        terms = zip(self.rows.T, self.weights.T, strict=True)
        return sum(weights[:, None] * self.table[rows] for rows, weights in terms)  # type: ignore[return-value]


class Targets(NamedTuple):
    """`weights [n, k]`, of any sign, on `tokens [n, k]`, and any number of spreads besides.

    The loss of a place is `-sum_v weight(v) log p(v)`. Likelihood, policy gradient and all the
    smoothed losses differ only in their targets.
    """

    tokens: Array
    weights: Array
    spreads: tuple[Spread, ...] = ()

    @classmethod
    def one_hot(cls, tokens: Array, weights: Array) -> "Targets":
        return cls(tokens[:, None], weights[:, None].astype(jnp.float32))

    def cross_entropy(self, logits: Array) -> Array:
        """`[n]` losses from `[n, vocabulary]` logits, which may be `-inf` where no mass lies."""
        log_probs = jax.nn.log_softmax(logits.astype(jnp.float32))
        terms = [(self.weights, jnp.take_along_axis(log_probs, self.tokens, 1))]
        terms += [(spread.dense(), log_probs) for spread in self.spreads]
        return -jnp.stack([(w * jnp.where(w != 0, x, 0)).sum(1) for w, x in terms]).sum(0)
