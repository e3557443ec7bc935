"""The weighted log-likelihood that every objective is made of, and the targets that it takes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import Sequences, as_mask, check_shapes, divide, nan_if_unknown
from nwsil.meshes import on_any_mesh
from nwsil.packing import Chunk, fold_chunks, multiply_rows
from nwsil.sampling.policy import Policy, usable_tokens

_CHUNK_SIZES = (256, 64)
_DENSE_BLOCKS = 4
_NARROW = 100  # Below this width the softmax outweighs the products, and gains by staying in cache.


class Spread(NamedTuple):
    """Place `i` puts `weights[i, j]` on the distribution `table[rows[i, j]]`, for each `j`.

    With `rows` of None, `table[i]` is a mask, and place `i` spreads its weight evenly over that.
    Distributions of the logits' size are then never made.
    """

    table: Array
    rows: Array | None
    weights: Array

    def dense(self) -> Array:
        """`[n, vocabulary]`."""
        assert self.rows is not None
        if len(self.table) == 1:
            return self.weights.sum(1, keepdims=True) * self.table
        terms = zip(self.rows.T, self.weights.T, strict=True)
        return sum(weights[:, None] * self.table[rows] for rows, weights in terms)  # type: ignore[return-value]

    def weighted_logits(self, logits: Array) -> Array:
        """`[n]` sums. A logit may be `-inf` where no mass lies."""
        if self.rows is None:
            return self.weights.sum(1) * divide(*sums_and_sizes(logits, self.table))
        dense = self.dense()
        return (dense * jnp.where(dense != 0, logits, 0)).sum(1)


def evenly(supports: Array) -> tuple[Array, Array]:
    """The uniform distribution on each of `[n, vocabulary]` supports, and their sizes."""
    sizes = supports.sum(1, dtype=jnp.float32)
    return jnp.where(supports, divide(1.0, sizes)[:, None], 0), sizes


@jax.custom_jvp
@jax.jit  # An eager `reduce` would compile at every call.
def sums_and_sizes(logits: Array, supports: Array) -> tuple[Array, Array]:
    """Of each row's support. For a reduction of one operand, a CPU would store that operand."""
    terms = jnp.where(supports, logits, 0), supports.astype(logits.dtype)
    both = jax.lax.reduce(terms, (0.0, 0.0), lambda x, y: (x[0] + y[0], x[1] + y[1]), (1,))
    return jax.lax.optimization_barrier(both)  # So that a call for the sizes alone is shared too.


@sums_and_sizes.defjvp
def _sums_tangent(given: tuple, tangents: tuple) -> tuple:
    sums, sizes = sums_and_sizes(*given)
    return (sums, sizes), (jnp.where(given[1], tangents[0], 0).sum(1), jnp.zeros_like(sizes))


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
        logits = logits.astype(jnp.float32)
        normaliser = jax.nn.logsumexp(logits, 1)  # No log-probabilities of the logits' size exist.
        own = jnp.where(self.weights != 0, jnp.take_along_axis(logits, self.tokens, 1), 0)
        loss = (self.weights * (normaliser[:, None] - own)).sum(1)
        for spread in self.spreads:
            loss += spread.weights.sum(1) * normaliser - spread.weighted_logits(logits)
        return loss


def merge_prefixes(sentences: Sequences, weights: Array) -> Array:
    """Gathers the targets of sentences that begin alike, so that they share one softmax.

    Without dropout, "a man rides" and "a man holds" of one input have equal logits at their first
    three places. There the first sentence takes the targets of both, and the second has none.

    Args:
      sentences: `[count, length]`, of one input.
      weights: `[count, length]`, on each token.

    Returns:
      `[count, length, count]`: at `[i, t, j]`, sentence `i`'s weight on token `t` of sentence `j`.
    """
    tokens, mask = sentences
    differs = tokens[:, None] != tokens
    parted = jnp.cumsum(differs, -1) > differs  # At an earlier place.
    first = (~parted & mask).argmax(1)
    takes = jnp.arange(len(tokens))[:, None, None] == first.T
    return jnp.where(takes & mask.T, weights.T, 0)


@on_any_mesh
def sequence_log_prob(
    logits: Array, tokens: Array, mask: Array, policy: Policy | None = None
) -> Array:
    """`sum_t log p(y_t)` of one sentence. Minus this, times a weight, is any loss here.

    Args:
      logits: `[length, vocabulary]`, from teacher forcing.
      tokens: `[length]` targets. As in every loss, a real one gives NaN if it is outside the
        vocabulary, banned by the policy, or has a logit of about -1e9 or less.
      mask: `[length]`, true on real tokens, EOS included.
      policy: the one that sampled `tokens`, if any did.

    >>> tokens, mask = jnp.array([0, 1, 1]), jnp.array([True, True, False])
    >>> round(float(jnp.exp(sequence_log_prob(jnp.zeros((3, 2)), tokens, mask))), 3)
    0.25
    """
    check_shapes(logits=(logits, "n vocabulary"), tokens=(tokens, "n"), mask=(mask, "n"))
    mask = as_mask(mask)
    logits, usable = under_policy(logits, mask, policy)
    total = -Targets.one_hot(jnp.where(mask, tokens, 0), mask).cross_entropy(logits).sum()
    return total * nan_if_unusable(tokens, mask, usable)


def under_policy(logits: Array, mask: Array, policy: Policy | None) -> tuple[Array, Array]:
    """A caller's `[n, vocabulary]` logits as the policy has them, and where mass may be put."""
    logits = jnp.where(mask[:, None], logits, 0)
    applied = logits.astype(jnp.float32) if policy is None else policy.logits(logits)
    return applied, usable_tokens(logits, policy)


def nan_if_unusable(tokens: Array, mask: Array, usable: Array) -> Array:
    """A factor of 1, or of NaN if a real token is one that the model cannot write there."""
    is_banned = mask & ~usable[jnp.arange(tokens.size), tokens]
    return nan_if_unknown(jnp.where(is_banned, -1, tokens), mask, usable.shape[1])


class OutputLayer(NamedTuple):
    """`logits = hidden @ kernel.T + bias`, with `kernel` of shape `[vocabulary, dim]`."""

    kernel: Array
    bias: Array

    def __call__(self, hidden: Array) -> Array:
        return multiply_rows(hidden, self.kernel, transpose=True) + self.bias


@jax.custom_vjp
def weighted_nll(
    hidden: Array, output: OutputLayer, targets: Targets, count: Array, policy: Policy
) -> Array:
    """The loss of `targets`, summed over the first `count` rows of `hidden [n, dim]`.

    The output layer, the softmax and their gradients run together on a chunk of tokens at a
    time, so the full logits never exist.
    """
    return _loss_and_gradients(hidden, output, targets, count, policy)[0]


def _loss_and_gradients(
    hidden: Array, output: OutputLayer, targets: Targets, count: Array, policy: Policy
) -> tuple[Array, tuple[Array, OutputLayer]]:
    def visit(chunk: Chunk, totals: tuple) -> tuple:
        loss, (d_hidden, d_output) = totals
        states = chunk.keep(chunk.read(hidden))
        tokens, weights = chunk.read(targets.tokens), chunk.keep(chunk.read(targets.weights))
        spreads = [
            Spread(table, jax.tree.map(chunk.read, rows), chunk.keep(chunk.read(shares)))
            for table, rows, shares in targets.spreads
        ]
        weight = weights.sum(1) + sum(spread.weights.sum(1) for spread in spreads)
        logits = policy.logits(output(states))
        peak = logits.max(1)
        masses = jnp.exp(logits - peak[:, None])
        total = masses.sum(1)
        rows = jnp.arange(chunk.size)[:, None]
        loss += (weight * (jnp.log(total) + peak) - (weights * logits[rows, tokens]).sum(1)).sum()

        d_logits = masses * (weight / total)[:, None]
        if spreads:
            dense = sum(spread.dense() for spread in spreads)
            loss, d_logits = loss - (dense * logits).sum(), d_logits - dense
        d_logits = (
            (d_logits / policy.temperature).at[rows, tokens].add(-weights / policy.temperature)
        )
        d_output = OutputLayer(
            d_output.kernel + d_logits.T @ states, d_output.bias + d_logits.sum(0)
        )
        return loss, (chunk.write(d_hidden, d_logits @ output.kernel), d_output)

    zeros = jnp.float32(0), jax.tree.map(jnp.zeros_like, (hidden, output))
    large, small = _CHUNK_SIZES
    sizes = small if hidden.shape[1] < _NARROW else large, small
    return fold_chunks(visit, zeros, count, len(hidden), sizes, _DENSE_BLOCKS)


def _scale_gradients(gradients: tuple[Array, OutputLayer], d_loss: Array) -> tuple:
    return *jax.tree.map(lambda leaf: leaf * d_loss, gradients), None, None, None


weighted_nll.defvjp(_loss_and_gradients, _scale_gradients)


@jax.custom_vjp
def token_log_probs(
    hidden: Array, output: OutputLayer, tokens: Array, count: Array, policy: Policy
) -> Array:
    """`[n]` log-probabilities of `tokens [n]`, and 0 past the first `count`.

    Like `weighted_nll` it works a chunk at a time, and so does its gradient.
    """

    def visit(chunk: Chunk, found: Array) -> Array:
        logits = policy.logits(output(chunk.keep(chunk.read(hidden))))
        chosen = logits[jnp.arange(chunk.size), chunk.read(tokens)]
        return chunk.write(found, chosen - jax.nn.logsumexp(logits, 1))

    zeros = jnp.zeros(len(hidden))
    return fold_chunks(visit, zeros, count, len(hidden), _CHUNK_SIZES, _DENSE_BLOCKS)


def _log_prob_gradients(saved: tuple, d_log_probs: Array) -> tuple:
    hidden, output, tokens, count, policy = saved
    targets = Targets.one_hot(tokens, -d_log_probs)
    return *_loss_and_gradients(hidden, output, targets, count, policy)[1], None, None, None


token_log_probs.defvjp(lambda *saved: (token_log_probs(*saved), saved), _log_prob_gradients)
