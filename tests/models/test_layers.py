import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from nwsil.models.bi_lstm import BothWays
from nwsil.models.layers import Linear, dropout
from nwsil.packing import Packing


def test_live_rows_of_a_linear_layer_equal_a_dense_layer():
    x, count = jax.random.normal(jax.random.key(0), (300, 5)), 270
    parameters = Linear(4).init(jax.random.key(1), x)

    def live(parameters, x):
        return (Linear(4).apply(parameters, x, jnp.int32(count))[:count] ** 2).sum()

    def dense(parameters, x):
        return (nn.Dense(4).apply(parameters, x)[:count] ** 2).sum()

    ours, plain = (jax.value_and_grad(loss, (0, 1))(parameters, x) for loss in (live, dense))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, plain)


def test_both_directions_equal_a_numpy_lstm_over_each_sentence():
    rng, lengths, size = np.random.default_rng(0), [2, 5, 1, 4], 3
    x = rng.normal(size=(4, 5, 2)).astype(np.float32)
    packing = Packing.of(jnp.arange(5) < jnp.array(lengths)[:, None])
    packed, variables = jax.jit(BothWays(size).init_with_output)(
        jax.random.key(0), packing.pack(jnp.asarray(x)), packing
    )

    def run(sentence, kernel):
        output, memory = np.zeros(size), np.zeros(size)
        for word in sentence:
            write, forget, candidate, read = np.split(np.append(word, output) @ kernel, 4)
            memory = memory / (1 + np.exp(-forget - 1)) + np.tanh(candidate) / (1 + np.exp(-write))
            output = np.tanh(memory) / (1 + np.exp(-read))
            yield output

    kernels = jax.tree.map(np.asarray, variables["params"])
    for ours, sentence, length in zip(packing.unpack(packed), x, lengths, strict=True):
        forward = list(run(sentence[:length], kernels["forward"]))
        backward = list(run(sentence[:length][::-1], kernels["backward"]))[::-1]
        np.testing.assert_allclose(ours[:length], np.hstack([forward, backward]), atol=1e-5)


def test_dropout_keeps_the_mean_and_follows_each_rows_seed():
    ones, seeds = jnp.ones((400, 250)), jnp.arange(400, dtype=jnp.uint32)
    first, other_site = (np.asarray(dropout(ones, 0.3, seeds, site)) for site in (0, 1))
    assert abs((first == 0).mean() - 0.3) < 0.01
    assert abs(first.mean() - 1) < 0.01
    for other in (other_site, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(dropout(ones, 0.3, seeds[::-1], 0), first[::-1])
