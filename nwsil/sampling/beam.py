"""Beam search."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import meshes
from nwsil.arrays import PyTree, StateRows, check_rows_or_one, is_any, take_rows
from nwsil.sampling.policy import BANNED, Decoded, Policy, Step, end_ids, on_any_device
from nwsil.sampling.rollout import run_decoder
from nwsil.special_tokens import DEFAULT_BOS, DEFAULT_EOS, End


class _Search(NamedTuple):
    """The open and the finished hypotheses of one input, each best first."""

    open: Decoded
    finished: Decoded
    done: Array
    broken: Array  # Whether an open one has had logits that are NaN.


def beam_search(
    step: Step,
    state: PyTree,
    policy: Policy,
    *,
    max_length: int,
    beam_size: int,
    length_penalty: Array | float = 0.0,
    start: Array | int = DEFAULT_BOS,
    end: End = DEFAULT_EOS,
    pad: int = 0,
    row_axes: PyTree = 0,
    axis_name: str | None = None,
) -> Decoded:
    """The `beam_size` best sentences for each row of `state`, best first.

    Sentences are ranked by `log_prob / length ** length_penalty`. An input's search ends when it
    has `beam_size` finished sentences that all outrank its open ones, whatever else is in the
    batch. If fewer sentences exist, the rest of the list has an all-false mask. Logits that are
    NaN make all of their input's `log_prob` NaN.

    The other arguments are those of `sample`. The result's shapes start `[rows, beam_size]`.
    """
    if max_length < 1 or beam_size < 1:
        raise ValueError("Beam search needs max_length >= 1 and beam_size >= 1.")
    policy.check(end)
    layout = StateRows(state, row_axes)
    check_rows_or_one(layout.count, start=start)
    return run_decoder(
        _beam_search,
        step,
        partial(layout.shapes, state, beam_size),
        (state, policy, start, end_ids(end), pad, length_penalty),
        layout=layout,
        max_length=max_length,
        beam_size=beam_size,
        axis_name=axis_name,
    )


def _beam_search(
    step: Step,
    state: PyTree,
    policy: Policy,
    start: Array | int,
    ends: Array,
    pad: int,
    length_penalty: Array | float,
    *,
    layout: StateRows,
    max_length: int,
    beam_size: int,
    axis_name: str | None,
) -> Decoded:
    count = layout.count
    shape = (count, beam_size, max_length)
    nothing = Decoded(
        jnp.zeros(shape, jnp.int32),
        jnp.zeros(shape, bool),
        jnp.full(shape[:2], BANNED, jnp.float32),
    )
    root = nothing._replace(log_prob=nothing.log_prob.at[:, 0].set(0))

    def advance(carry: tuple) -> tuple:
        time, state, token, search = carry
        state, logits = step(state, token)
        log_probs = jax.nn.log_softmax(policy.logits(logits)).reshape(count, beam_size, -1)
        extend = partial(_extend, time=time, eos=ends, length_penalty=length_penalty)
        search, parent = jax.vmap(extend)(search, log_probs)
        state = layout.take(state, (parent + beam_size * jnp.arange(count)[:, None]).ravel())
        return time + 1, state, search.open.tokens[..., time].ravel(), search

    *_, search = meshes.while_loop(
        lambda carry: (carry[0] < max_length) & on_any_device(~carry[3].done.all(), axis_name),
        advance,
        (
            jnp.int32(0),
            layout.take(state, jnp.repeat(jnp.arange(count), beam_size)),
            jnp.repeat(jnp.full(count, start, jnp.int32), beam_size),
            _Search(root, nothing, jnp.zeros(count, bool), jnp.zeros(count, bool)),
        ),
    )
    tokens, mask, log_prob = search.finished
    mask &= (log_prob > BANNED / 2)[..., None]
    log_prob = jnp.where(search.broken[:, None], jnp.nan, log_prob)
    return Decoded(jnp.where(mask, tokens, pad), mask, log_prob)


def _extend(
    search: _Search, log_probs: Array, *, time: Array, eos: Array, length_penalty: Array | float
) -> tuple[_Search, Array]:
    """Extends one input's open hypotheses by a token; also returns the parent of each new one."""
    beam_size, vocabulary = log_probs.shape
    totals = jnp.fmax(search.open.log_prob[:, None] + log_probs, BANNED)
    # At most `beam_size` candidates end with each EOS id, so the others always refill the beam.
    totals, choices = jax.lax.top_k(totals.ravel(), min((1 + eos.size) * beam_size, totals.size))
    parent, token = jnp.divmod(choices, vocabulary)
    candidates = Decoded(
        search.open.tokens[parent].at[:, time].set(token),
        search.open.mask[parent].at[:, time].set(True),
        totals,
    )
    ends = is_any(token, eos) | (time == search.open.tokens.shape[1] - 1)

    def rank(group: Decoded) -> Array:
        score = group.log_prob / jnp.maximum(group.mask.sum(-1), 1) ** jnp.float32(length_penalty)
        return jnp.where(group.log_prob > BANNED / 2, score, BANNED)

    finishing = ends & (jnp.arange(ends.size) < beam_size) & ~search.done
    pool = jax.tree.map(
        lambda old, new: jnp.concatenate([old, new]),
        search.finished,
        candidates._replace(log_prob=jnp.where(finishing, totals, BANNED)),
    )
    scores, best = jax.lax.top_k(rank(pool), beam_size)
    open_totals, kept = jax.lax.top_k(jnp.where(ends, BANNED, totals), beam_size)
    still_open = take_rows(candidates, kept)._replace(log_prob=open_totals)
    # The softmax spreads one NaN over its whole row.
    live = (search.open.log_prob > BANNED / 2) & ~search.done
    broken = search.broken | (live & jnp.isnan(log_probs[:, 0])).any()
    done = search.done | broken | (scores[-1] >= rank(still_open)[0])
    return _Search(still_open, take_rows(pool, best), done, broken), parent[kept]
