"""The dense layout against the packed one."""

import jax
import numpy as np
import optax
import pytest

from nwsil.algorithms.registry import BETWEEN_STYLES, WITH_REFERENCES
from nwsil.arrays import take_rows
from nwsil.main import main
from nwsil.training.compilation import Mode
from nwsil.training.stages import gradients_of_pass
from tests.training import tiny
from tests.training.cases import CASES, each_case


def two_losses(phase, parameters, mode):
    """A batch's loss, gradients and samples, and those after its samples have filled any buffer."""
    algorithm, keys = phase.program.algorithm, jax.random.split(jax.random.key(0), 4)
    # Likely enough that sentences end at different places, and share their first words.
    parameters = parameters | {"output_bias": parameters["output_bias"] * 1.5}

    @tiny.on_one_device
    @mode.applied
    def step(parameters, state, batch, keys):
        given = tiny.given(phase, parameters, state, batch, keys)
        sums, (experience, rollouts) = gradients_of_pass(algorithm, None, given, None)
        found = {"gradients": sums.gradients, "rollouts": rollouts, "log": sums.metrics}
        return found, algorithm.update(state, experience, parameters)

    state, found = jax.device_get(algorithm.init(parameters, phase.stream.inputs)), []
    for some in (keys, keys[::-1]):
        results, state = step(parameters, state, phase.stream.batch(0), some)
        state = jax.device_get(state)
        found.append(jax.device_get(results))
    return found


def test_the_cases_have_every_objective():
    assert {case[1] for case in CASES.values()} >= {
        *WITH_REFERENCES,
        *BETWEEN_STYLES,
        "adversarial",
    }


@each_case()
def test_both_layouts_give_the_same_samples_loss_and_gradients(task, objective, fields, rollouts):
    phase, parameters = tiny.phase(task, objective, **fields)
    packed, dense = (two_losses(phase, parameters, Mode(x, "float32")) for x in ("packed", "dense"))
    largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(packed[1]["gradients"]))
    assert largest > 1e-4
    if rollouts and task != "synthetic":
        assert len(np.unique(packed[1]["rollouts"].samples.mask.sum(-1))) > 1
    for (path, expected), found in zip(
        jax.tree.leaves_with_path(packed), jax.tree.leaves(dense), strict=True
    ):
        name = jax.tree_util.keystr(path)
        tolerance = 1e-4 * largest if "gradients" in name else 1e-4
        np.testing.assert_allclose(found, expected, 1e-4, tolerance, err_msg=name)


def test_a_run_moves_between_layouts_and_precisions(tmp_path, monkeypatch, capsys):
    fields = {"method": "mle", "max_length": 5, "mle__critic__every": 0, "mle__steps": 8}
    config = tiny.config_file(tmp_path, "synthetic", {"mle": "mle"}, **fields)
    moved, unbroken = (f"--workdir={tmp_path / name}" for name in ("moved", "unbroken"))
    assert main([config, unbroken]) == 0
    first_line = capsys.readouterr().err.splitlines()[0]
    assert first_line == "Devices: 2 x cpu. The layout is packed, in float32."
    with monkeypatch.context() as patch:
        tiny.signal_during(patch, 0)
        assert main([config, moved, "--config.layout=dense"]) == 143
    assert "The layout is dense" in capsys.readouterr().err
    assert main([config, moved, "--config.precision=bfloat16"]) == 0
    assert "precision was float32, and is bfloat16" in capsys.readouterr().err
    found, expected = (tiny.log(tmp_path / name / "mle") for name in ("moved", "unbroken"))
    assert [line.keys() for line in found] == [line.keys() for line in expected]
    assert [line.pop("split") for line in found] == [line.pop("split") for line in expected]
    numbers = map(jax.tree.leaves, (found, expected))
    np.testing.assert_allclose(*numbers, rtol=1e-3)


@pytest.mark.parametrize("kind", ["tag_lstm", "transformer"])
def test_bfloat16_keeps_less_for_the_gradient_and_nearly_the_same_gradient(kind):
    phase, parameters = tiny.phase("captioning", "mle", model__kind=kind, p__batch_size=32)
    batch, found = phase.stream.batch(0), {}

    def outputs(parameters):
        network = phase.program.network._replace(parameters=parameters)
        sentences = take_rows(batch.target, np.s_[:, None])
        encoded = network.encode(batch.inputs)
        return network.weighted_nll(encoded, sentences, np.ones((32, 1)), network.policy())

    for precision in ("float32", "bfloat16"):
        in_mode = Mode("dense", precision).applied
        kept = jax.eval_shape(in_mode(lambda x: jax.vjp(outputs, x)[1]), parameters)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(kept))
        found[precision] = size, jax.jit(in_mode(jax.grad(outputs)))(parameters)
    (whole, expected), (halved, gradients) = found.values()
    assert halved < 0.85 * whole
    assert {leaf.dtype for leaf in jax.tree.leaves(gradients)} == {np.dtype("float32")}
    error = optax.tree.norm(optax.tree.sub(gradients, expected)) / optax.tree.norm(expected)
    assert 1e-5 < error < 0.05
