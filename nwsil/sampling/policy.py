"""The distribution that is both sampled and differentiated, and drawing a token from it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil import meshes
from nwsil.arrays import PyTree, Sequences, as_mask
from nwsil.special_tokens import End, SpecialTokens

BANNED = -1e30  # Finite, so that a weight of 0 times a banned logit is 0.

Step = Callable[[PyTree, Array], tuple[PyTree, Array]]
"""`step(state, tokens [rows]) -> (state, logits [rows, vocabulary])`.

The leaves of `state` have rows on their leading axis, or on `row_axes`. Decoders reorder, repeat
and drop rows, so whatever differs between rows belongs in the state, not in the closure.
"""
_BLOCK = 64
_SORTED, _MOST_HALVINGS = 128, 32
_MASKED = -5e8


class Policy(NamedTuple):
    """How a model's logits become a distribution.

    Give the same policy to the sampler and to the likelihood. A word banned only in the sampler
    soaks up the mass that negative advantages push away, and training collapses.

    Attributes:
      allowed: `[vocabulary]`, false on tokens that are never emitted.
      temperature: divides the logits.
    """

    allowed: Array
    temperature: float = 1.0

    @classmethod
    def over_words(
        cls, vocabulary_size: int, *, temperature: float = 1.0, allow_unknown: bool = False
    ) -> "Policy":
        """For nwsil's own vocabularies: bans PAD (id 0), BOS (1) and, unless asked, UNK (3)."""
        with jax.ensure_compile_time_eval():  # So that a decoder can check it under `jit` too.
            return cls(allowed_tokens(vocabulary_size, SpecialTokens(), allow_unknown), temperature)

    def check(self, end: End = None) -> None:
        """Refuses what is not traced, and can be seen to be wrong."""
        if isinstance(self.temperature, int | float) and not self.temperature > 0:
            raise ValueError("`temperature` must be above 0. For the likeliest token, be greedy.")
        if end is None or isinstance(self.allowed, jax.core.Tracer):
            return
        allowed = np.ravel(self.allowed)
        for token in np.ravel(end).tolist() if not _is_traced(end) else ():
            if 0 <= token < len(allowed) and not allowed[token]:
                raise ValueError(
                    f"The policy bans the EOS id {token}, so no sentence could end. "
                    "`Policy.over_words` is for nwsil's own vocabularies. For another tokenizer, "
                    "take the policy and the `end` of `nwsil.lexicon(tokenizer)`."
                )

    def logits(self, raw: Array) -> Array:
        self.check()
        if jnp.shape(self.allowed) != raw.shape[-1:]:
            raise ValueError(
                f"`allowed` must have one entry for each of the {raw.shape[-1]} logits, "
                f"but has shape {list(jnp.shape(self.allowed))}."
            )
        return jnp.where(self.allowed, raw.astype(jnp.float32) / self.temperature, BANNED)


class Decoded(NamedTuple):
    """Decoded sentences.

    Attributes:
      tokens: `[..., max_length]`, 0 or the decoder's `pad` after EOS.
      mask: true up to and including EOS. A sentence cut at `max_length` has none.
      log_prob: `[...]`, under the distribution that was drawn from.
    """

    tokens: Array
    mask: Array
    log_prob: Array

    @property
    def sequences(self) -> Sequences:
        return Sequences(self.tokens, self.mask)


def allowed_tokens(vocabulary_size: int, special: SpecialTokens, allow_unknown: bool) -> Array:
    """`[vocabulary]`, true on the words, on EOS, and if asked on UNK."""
    banned = set(special.ids) - {*special.eos, special.unk if allow_unknown else None}
    ids = jnp.array(sorted(banned), jnp.int32)
    return jnp.ones(vocabulary_size, bool).at[ids].set(False, mode="drop")


def _is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def usable_tokens(logits: Array, policy: Policy | None) -> Array:
    """Like `logits`: false where the policy bans a token, or the caller has masked its logit."""
    # -1e9 is the usual mask. bfloat16 rounds it up, and float16 has only its least number.
    is_masked = logits <= max(_MASKED, float(jnp.finfo(jnp.result_type(logits, 0.0)).min))
    return ~is_masked if policy is None else ~is_masked & as_mask(policy.allowed)


def end_ids(end: End) -> Array:
    """A decoder's `end` as a vector, which is empty if no token ends a sentence."""
    return jnp.atleast_1d(jnp.asarray(() if end is None else end, jnp.int32))


def on_any_device(flag: Array, axis_name: str | None) -> Array:
    """A loop's condition that all devices of the axis agree on, if there is an axis."""
    return flag if axis_name is None else jax.lax.pmax(flag.astype(jnp.int32), axis_name) > 0


def draw_token(logits: Array, uniforms: Array, greedy: Array) -> tuple[Array, Array]:
    """A token and its log-probability, by inverse CDF: first a block of words, then a word.

    That needs two random numbers where the Gumbel trick needs one for every word.

    Args:
      logits: `[vocabulary]`.
      uniforms: `[2]` in [0, 1).
      greedy: take the likeliest token instead.
    """
    logits = jnp.asarray(logits)
    peaks = _by_block(jnp.max, logits)
    peak = peaks.max()
    masses = _by_block(jnp.sum, jnp.exp(logits - peak))
    block = jnp.where(greedy, peaks.argmax(), invert_cdf(masses, uniforms[0]))
    words = (
        logits.at[block * _BLOCK + jnp.arange(_BLOCK)].get(mode="fill", fill_value=BANNED) - peak
    )
    word = jnp.where(greedy, words.argmax(), invert_cdf(jnp.exp(words), uniforms[1]))
    return (block * _BLOCK + word).astype(jnp.int32), words[word] - jnp.log(masses.sum())


def _by_block(reduce: Callable[..., Array], values: Array) -> Array:
    """The last block may be short. Padding it would copy the row, at twice the cost of all this."""
    whole = (values.size - 1) // _BLOCK * _BLOCK
    return jnp.append(reduce(values[:whole].reshape(-1, _BLOCK), 1), reduce(values[whole:]))


def invert_cdf(masses: Array, uniform: Array) -> Array:
    """The index whose share of the total holds `uniform`. Rounding never selects a zero mass."""
    cumulative, indices = jnp.cumsum(masses), jnp.arange(masses.size)
    last = jnp.where(masses > 0, indices, 0).max()
    return jnp.where((masses > 0) & (cumulative > uniform * cumulative[-1]), indices, last).min()


def truncate(logits: Array, top_k: int, top_p: Array | float | None) -> Array:
    """Keeps the `top_k` likeliest tokens, then the fewest of those that hold `top_p` of the mass.

    Tokens tied with the last one kept stay too. 0 and None keep all.
    """
    if not top_k and top_p is None:
        return logits
    best = jax.lax.top_k(logits, min(top_k, logits.shape[-1]))[0] if top_k else logits
    # A slice of `best` would make XLA sort all the logits.
    least = best.min(-1, keepdims=True) if top_p is None else _least_of_nucleus(best, top_p)
    return jnp.where(logits >= least, logits, BANNED)


def _least_of_nucleus(logits: Array, top_p: Array | float) -> Array:
    """`[..., 1]`. Bisection narrows it down to a few tokens, so that only those are sorted."""
    size, peak = logits.shape[-1], logits.max(-1, keepdims=True)
    masses = jnp.exp(logits - peak)
    total = masses.sum(-1, keepdims=True)
    wanted = top_p * total

    # The masses above `high` hold less than is wanted, and those above `low` enough.
    def is_wide(bracket: tuple) -> Array:
        halvings, (low, above_low), (_, above_high) = bracket
        may_hold = (above_low - above_high) / low
        return (halvings < _MOST_HALVINGS) & (may_hold > _SORTED).any()

    def halved(bracket: tuple) -> tuple:
        halvings, low, high = bracket
        middle = jnp.sqrt(low[0] * high[0])
        new = middle, jnp.where(masses > middle, masses, 0).sum(-1, keepdims=True)
        choose = partial(jax.tree.map, partial(jnp.where, new[1] < wanted))
        return halvings + 1, choose(low, new), choose(new, high)

    negligible = jnp.maximum(total - wanted, 1e-9) / size
    bracket = jnp.int32(0), (negligible, total), (jnp.ones_like(total), jnp.zeros_like(total))
    if size > _SORTED:
        bracket = meshes.while_loop(is_wide, halved, bracket)
    high, above = bracket[2]
    rest, _ = jax.lax.top_k(jnp.where(masses <= high, logits, BANNED), min(_SORTED, size))
    shares = jnp.exp(rest - peak)
    is_kept = above + jnp.cumsum(shares, -1) - shares < wanted
    return jnp.where(is_kept, rest, jnp.inf).min(-1, keepdims=True)
