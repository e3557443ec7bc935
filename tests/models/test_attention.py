"""Attention over whole sequences, in each of its forms, against the formula."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil.models.attention import dot_product_attention
from nwsil.packing import use_layout
from tests.training.cases import equations

# The keys before the queries' own, and whether there are own ones.
KINDS = {"causal": (0, True), "to a source": (7, False), "after a prompt": (7, True)}


def problem(n, kind, dtype=jnp.float32):
    before, causal = KINDS[kind]
    rng, m = np.random.default_rng(0), before + n * causal
    shapes = (2, n, 4, 8), (2, m, 2, 8), (2, m, 2, 8)
    lengths = np.int32([3, 7]) if before else None
    visible = np.zeros((2, 1, n, m), bool)
    for row, query, key in np.ndindex(2, n, m):
        in_prompt = before and key < lengths[row]
        visible[row, 0, query, key] = in_prompt or (causal and before <= key <= before + query)
    operands = [jnp.asarray(rng.normal(size=shape), dtype) for shape in shapes]
    return operands, partial(dot_product_attention, lengths=lengths, causal=causal), visible


def formula(visible, queries, keys, values, bias):
    keys, values = (jnp.repeat(x, 2, 2) for x in (keys, values))
    scores = jnp.einsum("rqhd,rkhd->rhqk", queries, keys) / 8**0.5 + bias
    return jnp.einsum("rhqk,rkhd->rqhd", jax.nn.softmax(scores, where=visible), values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [5, 301])
def test_values_and_gradients_are_the_formulas_and_no_long_text_holds_all_its_scores(n, kind):
    operands, attend, visible = problem(n, kind)
    operands.append(np.random.default_rng(1).normal(size=(4, *visible.shape[2:])).astype("f4"))

    def with_gradients(function):
        return jax.value_and_grad(lambda x: jnp.sin(function(*x)).sum())

    ours = with_gradients(lambda *x: attend(*x[:3], bias=x[3]))
    with use_layout("dense"):
        found, program = jax.jit(ours)(operands), jax.make_jaxpr(ours)(operands)
    expected = jax.jit(with_gradients(partial(formula, visible)))(operands)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), found, expected)
    scores = [x.outvars[0].aval for x in equations(program.jaxpr) if x.primitive.name == "exp"]
    assert max(x.size for x in scores) == 2 * 4 * min(n, 128) * visible.shape[-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [5, 6])
def test_what_cudnn_is_asked_for_is_the_same_attention_at_even_lengths(n, kind, monkeypatch):
    operands, attend, _ = problem(n, kind, jnp.bfloat16)
    expected, plain, seen = attend(*operands), jax.nn.dot_product_attention, []

    def stand_in(queries, keys, values, implementation, **options):
        seen.append((implementation, queries.shape[1] % 2, keys.shape[1] % 2))
        return plain(queries, keys, values, **options)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    np.testing.assert_allclose(*np.float32([attend(*operands), expected]), atol=0.02)
    assert seen == [("cudnn", 0, 0)]


@pytest.mark.parametrize("kind", ["causal", "after a prompt"])
def test_skipping_the_padded_queries_changes_no_real_one(kind):
    operands, attend, visible = problem(301, kind)
    live = np.int32([130, 301])
    is_real = (np.arange(301) < live[:, None])[..., None, None]

    def with_gradients(function):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(is_real * function(*x)).sum()))

    found = with_gradients(partial(attend, live=live))(operands)
    expected = with_gradients(partial(formula, visible, bias=0))(operands)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), found, expected)
    assert not attend(*operands, live=live)[0, 256:].any()
