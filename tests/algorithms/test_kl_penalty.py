"""The KL penalty: its gradient by enumeration, and its use with every RL objective."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import Decoded, Policy
from nwsil.algorithms import registry
from nwsil.algorithms.base import Rollout
from nwsil.algorithms.kl_penalty import kl_surrogate
from nwsil.main import main
from nwsil.models.generator import Network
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
            drawn, forced = Decoded(tokens[None], mask[None], None), np.arange(LENGTH) < len(prefix)
            return kl_surrogate(*networks, Rollout(jnp.zeros(1, int), POLICY, drawn, forced))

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
    phase, shapes = tiny.phase(task, objective, shapes_only=True, p__kl_weight=0.1, **fields)
    program, state, (after, metrics) = tiny.traced_step(phase, shapes)
    assert "kl" in metrics and "callback" not in str(program)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)


@pytest.mark.slow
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
