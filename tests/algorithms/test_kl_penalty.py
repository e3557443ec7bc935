"""The KL penalty: its gradient by enumeration, and its use with every RL objective."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import Policy
from nwsil.algorithms import registry
from nwsil.algorithms.base import Groups, Rollouts
from nwsil.algorithms.kl_penalty import kl_weights
from nwsil.arrays import Sequences
from nwsil.main import main
from nwsil.models.generator import Network
from nwsil.training.stages import gradients_of_pass
from tests.objectives.enumeration import BANNED_TOKENS, LENGTH, LOGITS, SENTENCES, TEMPERATURE
from tests.sampling import tiny_model
from tests.training import tiny

POLICY = Policy(~np.isin(np.arange(tiny_model.VOCABULARY), BANNED_TOKENS), TEMPERATURE)
REFERENCE = tiny_model.random_table(9, inputs=1, length=LENGTH)[0] / 2
GAN = {"max_length": 6, "p__samples": 2, "p__rollouts": 1}
EVERY_RL = [
    *(("captioning", name, {}) for name, x in registry.WITH_REFERENCES.items() if x[0].on_policy),
    ("translation", "scst", {"p__micro_batches": 2}),
    ("style", "wsil-d", {"p__anchor_weight": 0.1}),
    ("text", "adversarial", GAN | {"method": "seqgan"}),
    ("synthetic", "adversarial", GAN | {"method": "wsil-d"}),
]


@pytest.mark.parametrize(("samples", "prefix"), [(1, ()), (2, ()), (2, (4,))])
def test_the_expected_gradient_is_that_of_the_exact_divergence(samples, prefix):
    sentences = [one for one in SENTENCES if one[: len(prefix)] == prefix]
    tokens, mask = tiny_model.as_arrays(sentences, LENGTH)
    groups = np.array(list(itertools.product(range(len(sentences)), repeat=samples)))

    def log_probs(table):
        """Given the forced prefix."""
        inputs = np.zeros(len(tokens), np.int32)
        whole = tiny_model.teacher_forced(table[None], inputs, tokens, mask, POLICY)
        return jax.nn.log_softmax(whole)

    def exact(table):
        return jnp.exp(log_probs(table)) @ (log_probs(table) - log_probs(REFERENCE))

    def estimated(table):
        model = tiny_model.TableModel(vocabulary_size=tiny_model.VOCABULARY)
        networks = [Network(model, {"table": one}) for one in (table, REFERENCE)]

        def of_group(tokens, mask):
            drawn, forced = Sequences(tokens[None], mask[None]), np.arange(LENGTH) < len(prefix)
            own, reference = (
                one.token_log_probs(one.encode(jnp.zeros(1, int)), drawn, POLICY)
                for one in networks
            )
            rollouts = Rollouts(Groups(samples=drawn), jax.lax.stop_gradient(own), forced)
            weights, log_ratios = kl_weights(rollouts, reference)
            return (weights * own).sum(), log_ratios

        losses, log_ratios = jax.vmap(of_group)(tokens[groups], mask[groups])
        chances = jnp.exp(log_probs(LOGITS)[groups].sum(1))
        return chances @ losses / samples, chances @ log_ratios.mean((1, 2))

    (_, found), gradient = jax.jit(jax.value_and_grad(estimated, has_aux=True))(LOGITS)
    expected, expected_gradient = jax.jit(jax.value_and_grad(exact))(LOGITS)
    assert np.abs(expected_gradient).max() > 0.05
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)


@pytest.mark.parametrize(("task", "objective", "fields"), EVERY_RL)
def test_every_rl_objective_takes_the_penalty_into_its_one_program(task, objective, fields):
    phase, _ = tiny.phase(task, objective, shapes_only=True, p__kl_weight=0.1, **fields)
    program, state, (after, metrics) = tiny.traced_step(phase)
    assert "kl" in metrics and "callback" not in str(program)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)


@pytest.mark.parametrize(("task", "objective", "fields"), [EVERY_RL[n] for n in (2, 6, -3, -1)])
def test_the_penalty_adds_the_gradient_of_its_own_surrogate(task, objective, fields):
    """In imitation updates too, which otherwise give the samples no weight."""
    fields = fields | {"p__imitation__first_rate": 1.0}
    plain, parameters = tiny.phase(task, objective, **fields)
    penalised, _ = tiny.phase(task, objective, p__kl_weight=0.5, **fields)
    start = parameters | {"output_bias": parameters["output_bias"][::-1]}
    state = plain.program.algorithm.init(parameters, plain.stream.inputs)
    state = jax.tree.map_with_path(lambda path, x: x + ("credit" in str(path)), state)

    @tiny.on_one_device
    def gradients(batch):
        given = tiny.given(plain, parameters, state, batch)
        given = given._replace(reference=given.network._replace(parameters=start))
        found = [
            gradients_of_pass(x.program.algorithm, None, given, None) for x in (plain, penalised)
        ]
        rollouts = found[0][1].rollouts
        policy = given.network.policy(allow_unknown=objective == "adversarial")

        def log_probs(parameters):
            network = given.network._replace(parameters=parameters)
            return network.token_log_probs(network.encode(batch.inputs), rollouts.samples, policy)

        weights, _ = kl_weights(rollouts, log_probs(start))
        expected = jax.grad(lambda x: 0.5 * (weights * log_probs(x)).sum())(parameters)
        return [x[0].gradients["output_bias"] for x in found], expected["output_bias"]

    (without, with_penalty), expected = gradients(plain.stream.batch(0))
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(with_penalty - without, expected, atol=1e-3 * np.abs(expected).max())


def test_the_penalty_keeps_a_run_near_its_start_and_is_fixed_once_it_has_begun(
    tmp_path, monkeypatch, capsys
):
    fields = {"p__steps": 60, "p__baseline": "none", "p__max_inputs": 8, "checkpoint_every": 20}
    config = tiny.config_file(tmp_path, "captioning", {"p": "sil-d"}, **fields)

    def train(name, weight):
        return main([config, f"--workdir={tmp_path / name}", f"--config.p.kl_weight={weight}"])

    assert train("loose", 1e-6) == train("tight", 1) == 0
    loose, tight = (tiny.log(tmp_path / name / "p")[-2]["kl"] for name in ("loose", "tight"))
    assert abs(tight) < 0.2 * loose
    assert json.loads((tmp_path / "tight" / "p" / "buffer.json").read_text())["filled"]

    tiny.signal_during(monkeypatch, 20)
    assert train("resumed", 1) == 143
    assert train("resumed", 0) == 2
    assert "config.p.kl_weight was 1.0 and is now 0.0" in capsys.readouterr().err
    assert train("resumed", 1) == 0
    tiny.assert_same_phase(tmp_path / "resumed" / "p", tmp_path / "tight" / "p")
