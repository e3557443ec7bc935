"""The adversarial step: what it is made of, and what it teaches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import bleu_reward, devices, nested_wasserstein_reward
from nwsil.algorithms.pooled_wsil import PoolState, update_pool
from nwsil.algorithms.pooled_wsil import weights as pooled_weights
from nwsil.algorithms.registry import WITHOUT_INPUTS
from nwsil.algorithms.wsil import VARIANTS, Imitation
from nwsil.arrays import Sequences, join, take_rows
from nwsil.models.generator import split_discriminator
from nwsil.rewards.corpus_bleu import corpus_bleu_reward, f1_bleu, self_bleu_reward
from tests.special import EOS, FIRST_WORD
from tests.training import tiny

SMALL = {"max_length": 6, "p__samples": 3, "p__rollouts": 2, "p__imitation__pool_size": 24}


def adversarial(task, method, **fields):
    return tiny.phase(task, "adversarial", method=method, **SMALL | fields)


@pytest.mark.parametrize("method", [name for name in WITHOUT_INPUTS if name != "mle"])
def test_every_method_is_one_program_that_never_calls_python(method):
    task = "text" if method.endswith("-d") else "synthetic"
    phase, parameters = adversarial(task, method, p__signal="both", p__imitation__gated=True)
    program, state, (after, metrics) = tiny.traced_step(phase)
    assert "callback" not in str(program)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)
    assert ("manager" in parameters) == (not method.startswith(("lstm", "seqgan")))
    assert ("buffer_fill" in metrics) == ("sil" in method)


@pytest.mark.parametrize("signal", ["rollouts", "soft_argmax"])
def test_either_signal_teaches_the_generator_to_please_a_fixed_discriminator(signal):
    fields = {"p__signal": signal, "p__beta": 0.1, "p__critic__every": 0, "p__steps": 60}
    phase, parameters = adversarial("synthetic", "seqgan", p__batch_size=8, **fields)
    parameters = parameters | {"critic": jax.tree.map(lambda x: 3 * x, parameters["critic"])}
    state, metrics = tiny.advance(phase, parameters, calls=6)
    before, after = metrics["reward"][:3].mean(), metrics["reward"][-10:].mean()
    assert 1 - after < 0.6 * (1 - before)
    critic = devices.unreplicate(state.parameters)["critic"]
    jax.tree.map(np.testing.assert_array_equal, critic, parameters["critic"])


def test_the_discriminator_learns_on_its_own_steps_and_tells_noise_from_text():
    fields = {"p__critic__every": 2, "p__critic__learning_rate": 0.02, "p__learning_rate": 1e-9}
    phase, parameters = tiny.phase("text", "mle", method="mle", p__batch_size=32, **fields)
    _, metrics = tiny.advance(phase, parameters, calls=12)
    assert metrics["critic_loss"][::2].all()
    assert not metrics["critic_loss"][1::2].any()
    assert metrics["critic_accuracy"][-20::2].mean() > 0.9


def test_the_rollout_policy_trails_the_generator():
    phase, parameters = adversarial("synthetic", "seqgan")
    algorithm = phase.program.algorithm
    state = algorithm.init(jax.tree.map(np.zeros_like, parameters), 1)
    for _ in range(2):
        state = algorithm.update(state, None, parameters)
    expected = jax.tree.map(lambda leaf: (1 - 0.8**2) * leaf, split_discriminator(parameters)[0])
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, 1e-5), state.rollout_policy, expected)


def test_leakgan_interleaves_likelihood_and_two_devices_keep_one_pool():
    fields = {"p__leak__mle_every": 3, "p__leak__mle_steps": 2, "p__imitation__first_rate": 1.0}
    phase, parameters = adversarial("synthetic", "wsil-d", p__signal="rollouts", **fields)
    state, metrics = tiny.advance(phase, parameters)
    for leaf in jax.tree.leaves(state):
        np.testing.assert_array_equal(*np.asarray(leaf))
    assert metrics["mle_share"].tolist() == [0, 0, 0, 1, 1] * 2
    assert metrics["imitation_share"].tolist() == [0, 1, 0, 0, 0, 1, 0, 1, 0, 0]
    # An untrained model gives each of 6 words about the log of the vocabulary's size.
    assert 0.6 < metrics["loss"][3] / (6 * np.log(30)) < 1.1
    pool = devices.unreplicate(state).algorithm.imitation.pool
    assert len(np.unique(pool.tokens, axis=0)) == 24
    assert pool.tokens.min() >= FIRST_WORD


@pytest.mark.parametrize(("task", "method"), [("text", "lstm-wsil-d"), ("synthetic", "lstm-sil-d")])
def test_the_pool_is_scored_and_imitated_as_the_formulas_say(task, method):
    fields = {"p__imitation__weight": 2.0, "p__imitation__pool_size": 12}
    phase, parameters = adversarial(task, method, **fields)
    network = phase.program.network._replace(parameters=jax.tree.map(jnp.asarray, parameters))
    algorithm, corpus = phase.program.algorithm, phase.program.algorithm.tables.corpus
    how = Imitation(VARIANTS[method.removeprefix("lstm-")], phase.program.settings.imitation)
    real, old, samples = (phase.stream.batch(step).references for step in range(3))
    pool, schedule = algorithm.init(parameters, 1).imitation
    pool = pool.add(*(leaf.reshape(12, 6) for leaf in old), jnp.full(12, 99.0))
    state = PoolState(pool, schedule._replace(credit=jnp.float32(1)))

    @tiny.on_one_device
    def update(keys):
        whole = algorithm.init(parameters, 1)._replace(imitation=state)
        given = tiny.given(phase, network.parameters, whole, phase.stream.batch(0))
        weighted, _, experience = pooled_weights(how, given, 4, samples, jnp.ones((4, 3, 6)), keys)
        return weighted._replace(most=None), experience[1].stored, update_pool(state, experience)

    weighted, slots, after = update(jax.random.split(jax.random.key(0), 4))
    stored = pool.read(slots)
    for row in range(4):
        scored, references = take_rows((join(stored, samples), real), row)
        if corpus:
            vectors = network.parameters["words"]["embedding"]
            masks = (one.mask & (one.tokens != EOS) for one in (scored, references))
            scores = jax.jit(nested_wasserstein_reward)(
                vectors[scored.tokens], vectors[references.tokens], *masks
            )
        else:
            pairs = zip(*scored, strict=True)
            scores = np.array(
                [smooth_bleu(x, references.tokens, m, references.mask) for x, m in pairs]
            )
        gains = 2 * np.maximum(scores[:3] - scores[3:].mean(), 0)
        np.testing.assert_allclose(weighted.weights[row, :, 0], [0, 0, 0, *gains], atol=5e-3)

    seen = jax.tree.map(lambda leaf: leaf.reshape(-1, 6), join(stored, samples, old))
    kept = after.pool.read(jnp.arange(12))
    if corpus:
        score = jax.vmap(
            lambda x: f1_bleu(corpus_bleu_reward(x, corpus), self_bleu_reward(x, seen))
        )
    else:
        score = jax.vmap(lambda x: jax.nn.sigmoid(network.discriminate(Sequences(*x))))
    candidates = dict(zip(map(tuple, seen.tokens.tolist()), jax.jit(score)(seen), strict=True))
    best = sorted(candidates.values())[-after.pool.filled :]
    np.testing.assert_allclose(np.sort(after.pool.scores)[-len(best) :], best, atol=1e-5)
    assert all(tuple(row) in candidates for row in kept.tokens[kept.present].tolist())


@jax.jit
def smooth_bleu(*arguments):
    return bleu_reward(*arguments, smooth=True)
