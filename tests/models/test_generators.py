"""The packed, hand-differentiated training path against plain stepping under autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import Policy
from nwsil.arrays import Sequences, take_rows
from nwsil.models.generator import Network, initial_parameters
from nwsil.models.source import Source
from nwsil.tasks.models import ModelSettings
from tests.special import BOS

WORDS, INPUTS, COPIES, LENGTH, PARTS = 11, 8, 3, 7, 5
POLICY = Policy.over_words(WORDS, temperature=0.8)
CASES = {
    "tag_lstm": ("vector", {"kind": "tag_lstm"}),
    "top_down": ("regions", {"kind": "top_down"}),
    "bi_lstm": ("words", {"kind": "bi_lstm", "layers": 2}),
    "transformer": ("words", {"kind": "transformer", "layers": 2}),
    "transformer_regions": ("regions", {"kind": "transformer", "tie_embeddings": False}),
}


def make_inputs(kind, rng):
    if kind == "vector":
        return rng.normal(size=(INPUTS, 6)).astype(np.float32)
    mask = np.arange(PARTS) < rng.integers(1, PARTS + 1, (INPUTS, 1))
    features = rng.normal(size=(INPUTS, PARTS, 3)).astype(np.float32)
    return Source(mask, rng.integers(0, 9, mask.shape), features if kind == "regions" else None)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    rng, (kind, fields) = np.random.default_rng(0), CASES[request.param]
    settings = ModelSettings(embedding_size=8, hidden_size=10, attention_size=6, heads=2, **fields)
    model, inputs = settings.build(vocabulary_size=WORDS, source_tokens=9), make_inputs(kind, rng)
    shapes = jax.eval_shape(lambda: initial_parameters(model, jax.random.key(0), inputs))
    parameters = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), shapes)
    shape = (INPUTS, COPIES, LENGTH)
    mask = np.arange(LENGTH) < rng.integers(0, LENGTH + 1, (*shape[:2], 1))
    sentences = Sequences(jnp.asarray(rng.integers(4, WORDS, shape) * mask), jnp.asarray(mask))
    return Network(model, parameters), inputs, sentences


def stepped_log_probs(network, inputs, sentences):
    """`[inputs, copies]`, one cached step at a time."""
    tokens, mask = (leaf.reshape(-1, LENGTH).T for leaf in sentences)

    def advance(carry, token):
        state, logits = network.step(*carry)
        log_probs = jax.nn.log_softmax(POLICY.logits(logits))
        return (state, token), log_probs[jnp.arange(token.size), token]

    state = network.start(network.encode(inputs), LENGTH, COPIES)
    _, log_probs = jax.lax.scan(advance, (state, jnp.full_like(tokens[0], BOS)), tokens)
    return jnp.where(mask, log_probs, 0).sum(0).reshape(-1, COPIES)


def test_cached_decoding_equals_teacher_forcing_in_value_and_gradient(case):
    (model, parameters, *_), inputs, sentences = case
    weights = np.random.default_rng(1).normal(size=(INPUTS, COPIES)).astype(np.float32)
    weights[0, 0] = 0

    def forced(parameters):
        network = Network(model, parameters)
        return network.weighted_nll(network.encode(inputs), sentences, jnp.array(weights), POLICY)

    def stepped(parameters):
        return -(weights * stepped_log_probs(Network(model, parameters), inputs, sentences)).sum()

    ours, plain = (jax.jit(jax.value_and_grad(loss))(parameters) for loss in (forced, stepped))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-4), ours, plain)
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(ours[1]))


def test_an_input_scores_the_same_alone_and_with_less_padding(case):
    network, inputs, sentences = case
    together = jax.jit(lambda *batch: stepped_log_probs(network, *batch))
    row = 0 if isinstance(inputs, np.ndarray) else int(np.argmin(abs(inputs.mask.sum(1) - 3)))
    alone = take_rows(inputs, slice(row, row + 1))
    if isinstance(alone, Source):
        alone = take_rows(alone, (slice(None), slice(alone.mask.sum())))
    np.testing.assert_allclose(
        together(alone, take_rows(sentences, slice(row, row + 1)))[0],
        together(inputs, sentences)[row],
        rtol=1e-4,
    )
