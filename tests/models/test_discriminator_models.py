"""The models that have a second network: samplers against likelihoods, and against formulas."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import Policy, greedy_decode, sample
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.models.generator import Network, initial_parameters
from nwsil.models.leak_gan import LeakGan
from nwsil.models.recurrent import PlainLstm
from nwsil.models.style_gru import Restyling, StyleGru
from nwsil.models.text_cnn import TextCnn
from nwsil.tasks.models import DiscriminatorSettings
from nwsil.training.compilation import Mode
from tests.special import BOS

WORDS, ROWS, LENGTH = 9, 12, 7
POLICY = Policy.over_words(WORDS, temperature=0.9)
CRITIC = TextCnn(WORDS, 4, ((1, 3), (2, 2), (5, 3)), 5)
SIZES = {"vocabulary_size": WORDS, "critic": CRITIC, "embedding_size": 6, "hidden_size": 5}
MODELS = {
    "leakgan": LeakGan(goal_size=3, horizon=2, **SIZES),
    "lstm": PlainLstm(**SIZES),
    "gru": StyleGru(attention_size=4, **SIZES),
}


def prepared(name):
    rng, model, inputs = np.random.default_rng(0), MODELS[name], np.zeros(ROWS, np.float32)
    if name == "gru":
        mask = np.arange(5) < rng.integers(1, 6, (ROWS, 1))
        inputs = Restyling(rng.integers(4, WORDS, mask.shape), mask, rng.integers(0, 2, ROWS))
    shapes = jax.eval_shape(lambda: initial_parameters(model, jax.random.key(0), inputs))
    parameters = jax.tree.map(lambda x: jnp.float32(rng.normal(0, 0.5, x.shape)), shapes)
    return Network(model, parameters), inputs


def sampled(network, inputs):
    state = network.start(network.encode(inputs), LENGTH)
    return sample(jax.random.key(1), network.step, state, POLICY, max_length=LENGTH)


def trained_by(gradients):
    return {name for name, own in gradients.items() if any(x.any() for x in jax.tree.leaves(own))}


@pytest.mark.parametrize("name", MODELS)
def test_the_sampler_and_the_likelihood_agree_on_every_sentence(name):
    network, inputs = prepared(name)
    decoded = jax.jit(lambda: sampled(network, inputs))()
    sentences = jax.tree.map(lambda leaf: leaf[:, None], decoded.sequences)

    @jax.jit
    def nll(weights):
        return network.weighted_nll(network.encode(inputs), sentences, weights[:, None], POLICY)

    assert len(set(decoded.mask.sum(1).tolist())) > 2
    np.testing.assert_allclose(
        [nll(row) for row in np.eye(ROWS, dtype="f")], -decoded.log_prob, 1e-4
    )


@pytest.mark.parametrize("name", MODELS)
def test_soft_argmax_is_greedy_and_carries_the_critics_gradient(name):
    network, inputs = prepared(name)

    def soft(parameters, beta):
        own = network._replace(parameters=parameters)
        decoded = own.soft_decode(own.encode(inputs), POLICY, None, max_length=LENGTH, beta=beta)
        return network.discriminate(decoded).sum(), decoded

    run = jax.jit(jax.value_and_grad(soft, has_aux=True))
    (verdict, decoded), _ = run(network.parameters, 1e-6)
    state = network.start(network.encode(inputs), LENGTH)
    hard = jax.jit(lambda: greedy_decode(network.step, state, POLICY, max_length=LENGTH))()
    np.testing.assert_array_equal(decoded.mixtures[:, 0].argmax(-1), hard.tokens)
    np.testing.assert_allclose(verdict, jax.jit(network.discriminate)(hard.sequences).sum(), 1e-4)
    assert {"words", "output_bias"} <= trained_by(run(network.parameters, 0.3)[1])


def test_leakgans_worker_and_manager_each_learn_from_their_own_loss_alone():
    network, inputs = prepared("leakgan")
    sentences = jax.tree.map(
        lambda leaf: leaf[:, None], jax.jit(lambda: sampled(network, inputs).sequences)()
    )

    def losses(parameters):
        own = network._replace(parameters=parameters)
        worker = own.weighted_nll(inputs, sentences, jnp.ones((ROWS, 1)), POLICY)
        return worker, own.call("goal_cosines", *(x[:, 0] for x in sentences))[0].sum()

    worker, manager = (
        trained_by(jax.jit(jax.grad(lambda p, n=n: losses(p)[n]))(network.parameters))
        for n in (0, 1)
    )
    assert worker == {"words", "worker", "projection", "output_kernel", "output_bias"}
    assert manager == {"manager", "goal"}


def test_the_features_of_a_prefix_are_those_of_a_plain_cnn_on_it_alone():
    network, inputs = prepared("lstm")
    own, (tokens, mask, _) = network.parameters["critic"], sampled(network, inputs)
    found = CRITIC.apply({"params": own}, tokens, mask, method="prefix_features")
    own = jax.tree.map(np.asarray, own)
    for row, kept in np.ndindex(ROWS, LENGTH + 1):
        prefix = [BOS, *np.asarray(tokens)[row, :kept][np.asarray(mask)[row, :kept]]]
        expected = []
        for number, (width, _) in enumerate(CRITIC.filters):
            layer = own[f"convolutions_{number}"]
            words = np.pad(own["words"][prefix], ((width - 1, 0), (0, 0)))
            windows = [words[at : at + width] for at in range(len(prefix))]
            responses = np.einsum("twe,wef->tf", windows, layer["kernel"]) + layer["bias"]
            expected.append(np.maximum(responses, 0).max(0))
        np.testing.assert_allclose(found[row, kept], np.concatenate(expected), atol=1e-5)


def test_the_default_discriminator_is_the_papers_less_filters_wider_than_a_sentence():
    build = partial(DiscriminatorSettings().build, Vocabulary.build([["a"]]))
    assert build(50).feature_size == 100 + 4 * 200 + 5 * 100 + 4 * 160
    assert [width for width, _ in build(25).filters][-3:] == [10, 16, 20]


@pytest.mark.parametrize(("layout", "convolutions"), [("packed", False), ("dense", True)])
def test_a_cpu_takes_products_in_place_of_convolutions(layout, convolutions):
    """XLA's gradient of a convolution is slow on a CPU. The layouts' tests compare the values."""
    model, tokens = TextCnn(9, 4, ((1, 2), (3, 2)), 5), np.ones((2, 6), np.int32)
    start = Mode(layout, "float32").applied(model.init)
    program = jax.make_jaxpr(start)(jax.random.key(0), tokens, tokens > 0)
    assert ("conv_general_dilated" in str(program)) == convolutions
