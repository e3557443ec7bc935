"""Sampled and greedy rollouts, which stop early and drop finished rows."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil import meshes
from nwsil.arrays import (
    PyTree,
    Sequences,
    StateRows,
    check_rows_or_one,
    is_any,
    row_keys,
    take_rows,
    true_first,
)
from nwsil.meshes import explicit_mesh, is_compiling
from nwsil.packing import shrinking_widths
from nwsil.sampling.policy import (
    Decoded,
    Policy,
    Step,
    draw_token,
    end_ids,
    on_any_device,
    truncate,
)
from nwsil.sampling.traced_step import TracedStep, run_traced
from nwsil.special_tokens import DEFAULT_BOS, DEFAULT_EOS, End


class _Rows(NamedTuple):
    number: Array
    alive: Array
    token: Array
    state: PyTree


_Carry = tuple[Array, _Rows, Decoded]


def sample(
    key: Array,
    step: Step,
    state: PyTree,
    policy: Policy,
    *,
    max_length: int,
    top_k: int = 0,
    top_p: Array | float = 1.0,
    greedy: Array | bool = False,
    start: Array | int = DEFAULT_BOS,
    end: End = DEFAULT_EOS,
    budget: Array | None = None,
    prefix: Sequences | None = None,
    pad: int = 0,
    row_axes: PyTree = 0,
    per_token: bool = False,
    axis_name: str | None = None,
    drops_rows: bool = True,
) -> Decoded:
    """Samples one sentence for each row of `state`.

    Outside `jit` it compiles once for any steps that differ only in the arrays that they close
    over. Inside it is faster still, as `step` is traced once and a CPU drops finished rows.

    Args:
      key: one key, or `[rows]` keys; with those a row's sentence is the same in any batch.
      step: `step(state, tokens) -> (state, logits)`. It must accept any number of rows.
      state: the decoder's state, such as its cache.
      policy: the banned tokens and the temperature.
      max_length: the most tokens, counting EOS.
      top_k: draw only among this many likeliest tokens; 0 for all.
      top_p: draw only within the nucleus of this mass. Truncation is for decoding: the
        likelihood does not share it, so do not train on truncated samples.
      greedy: `[rows]`, true where a row takes the likeliest token, so that a baseline can
        share the samples' batch.
      start: the first input token, or `[rows]` of them.
      end: the EOS id, or several, or None if all sentences have `max_length` tokens.
      budget: `[rows]`, the most tokens of each row, where that is below `max_length`.
      prefix: `[rows, max_length]` tokens and their mask. These are written, not drawn, and add
        nothing to `log_prob`.
      pad: the id that follows EOS in the result.
      row_axes: the axis of the rows in `state`, as `vmap`'s `in_axes`: one for all leaves, or a
        pytree of them, with None for what all rows share. A scalar, such as a cache's index, is
        always shared.
      per_token: gives `log_prob` for each token, as `[rows, max_length]`, and not their sum.
      axis_name: an axis of devices that must all take every step, as when `step` gathers sharded
        weights.
      drops_rows: lets a CPU drop finished rows. That compiles `step` up to four times.
    """
    is_known = not isinstance(top_p, jax.core.Tracer)
    if max_length < 1 or top_k < 0 or (is_known and not 0 < top_p <= 1):
        raise ValueError("Sampling needs max_length >= 1, top_k >= 0 and 0 < top_p <= 1.")
    policy.check(end)
    layout = StateRows(state, row_axes)
    check_rows_or_one(layout.count, greedy=greedy, start=start, budget=budget)
    if prefix is not None:
        shape = layout.count, max_length
        if any(
            np.shape(leaf)[:1] != shape[:1] or np.shape(leaf)[1:] < shape[1:] for leaf in prefix
        ):
            raise ValueError(f"The tokens and the mask of `prefix` must have shape {list(shape)}.")
    nucleus = None if is_known and top_p == 1 else top_p
    return run_decoder(
        _sample,
        step,
        partial(layout.shapes, state),
        (state, key, policy, greedy, start, end_ids(end), budget, prefix, pad, nucleus),
        layout=layout,
        max_length=max_length,
        top_k=top_k,
        per_token=per_token,
        axis_name=axis_name,
        drops_rows=drops_rows,
    )


def run_decoder(
    decoder: Callable[..., PyTree],
    step: Step,
    example: Callable[[], tuple[PyTree, Any]],
    arguments: tuple,
    **settings: Hashable,
) -> PyTree:
    """`decoder(step, *arguments, **settings)`. `example` gives the shapes that `step` will take."""
    with explicit_mesh(arguments) as mesh:
        if mesh is None and is_compiling():
            return decoder(step, *arguments, **settings)
        shapes = example()
    return run_traced(decoder, step, shapes, arguments, tuple(settings.items()))


def _sample(
    step: Step,
    state: PyTree,
    key: Array,
    policy: Policy,
    greedy: Array | bool,
    start: Array | int,
    ends: Array,
    budget: Array | None,
    prefix: Sequences | None,
    pad: int,
    top_p: Array | float | None,
    *,
    layout: StateRows,
    max_length: int,
    top_k: int,
    per_token: bool,
    axis_name: str | None,
    drops_rows: bool,
) -> Decoded:
    count = layout.count
    budget = None if budget is None else jnp.broadcast_to(budget, count)
    keys = row_keys(key, count)
    uniforms = jax.vmap(lambda key: jax.random.uniform(key, (max_length, 2)))(keys)
    is_greedy = jnp.broadcast_to(greedy, count)

    def advance(carry: _Carry) -> _Carry:
        time, rows, decoded = carry
        state, logits = step(rows.state, rows.token)
        token, log_prob = jax.vmap(draw_token)(
            truncate(policy.logits(logits), top_k, top_p),
            uniforms[rows.number, time],
            is_greedy[rows.number],
        )
        if prefix is not None:
            given, forced = (jnp.asarray(leaf)[rows.number, time] for leaf in prefix)
            token, log_prob = jnp.where(forced, given, token), jnp.where(forced, 0, log_prob)
        written = jnp.where(rows.alive, rows.number, count)
        decoded = Decoded(
            decoded.tokens.at[written, time].set(token, mode="drop"),
            decoded.mask.at[written, time].set(True, mode="drop"),
            decoded.log_prob.at[written, time].set(log_prob, mode="drop"),
        )
        alive = rows.alive & ~is_any(token, ends)
        if budget is not None:
            alive &= time + 1 < budget[rows.number]
        return time + 1, _Rows(rows.number, alive, token, state), decoded

    def needs_more_than(width: int, carry: _Carry) -> Array:
        return (carry[0] < max_length) & on_any_device(carry[1].alive.sum() > width, axis_name)

    time = jnp.int32(0)
    alive = jnp.ones(count, bool) if budget is None else budget > 0
    rows = _Rows(jnp.arange(count), alive, jnp.full(count, start, jnp.int32), state)
    shape = (count, max_length)
    decoded = Decoded(
        jnp.full(shape, pad, jnp.int32), jnp.zeros(shape, bool), jnp.zeros(shape, jnp.float32)
    )
    drops_rows &= not isinstance(step, TracedStep) and (bool(ends.size) or budget is not None)
    for width, narrower in shrinking_widths(count) if drops_rows else [(count, 0)]:
        if width < count:
            kept = true_first(rows.alive)[:width]
            rows = take_rows(rows._replace(state=None), kept)._replace(
                state=layout.take(rows.state, kept)
            )
        time, rows, decoded = meshes.while_loop(
            partial(needs_more_than, narrower), advance, (time, rows, decoded)
        )
    return decoded if per_token else decoded._replace(log_prob=decoded.log_prob.sum(1))


def greedy_decode(
    step: Step,
    state: PyTree,
    policy: Policy,
    *,
    max_length: int,
    start: Array | int = DEFAULT_BOS,
    end: End = DEFAULT_EOS,
    pad: int = 0,
    row_axes: PyTree = 0,
) -> Decoded:
    """Takes the likeliest token at every step. The arguments are those of `sample`."""
    key = jax.random.key(0)
    return sample(
        key,
        step,
        state,
        policy,
        max_length=max_length,
        greedy=True,
        start=start,
        end=end,
        pad=pad,
        row_axes=row_axes,
    )
