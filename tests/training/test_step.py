"""The compiled step, run for real."""

import sys
import tomllib
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import nwsil
from nwsil import devices
from nwsil.training.fit import traced_programs
from nwsil.training.phase import make_phase
from tests.pretrained import ours
from tests.training import tiny

MODELS = [
    ("captioning", "tag_lstm"),
    ("captioning", "top_down"),
    ("captioning", "transformer"),
    ("translation", "bi_lstm"),
    ("translation", "transformer"),
]


@pytest.mark.parametrize(
    ("task", "kind", "objective"),
    [("captioning", "top_down", "wsil-i"), ("translation", "transformer", "wsil-d")],
)
def test_two_devices_keep_identical_parameters_and_buffers(task, kind, objective):
    fields = {"model__kind": kind, "p__imitation__first_rate": 1.0, "p__samples": 2}
    phase, parameters = tiny.phase(task, objective, **fields)
    state, metrics = tiny.advance(phase, parameters)
    assert devices.count() == 2
    for leaf in jax.tree.leaves(state):
        np.testing.assert_array_equal(*np.asarray(leaf))
    assert all(np.isfinite(values).all() for values in metrics.values())
    assert metrics["imitation_share"].tolist() == [0, 1] * 5

    state = devices.unreplicate(state)
    visited = np.unique([phase.stream.batch(step).ids for step in range(10)])
    np.testing.assert_array_equal(np.flatnonzero(state.algorithm.buffer.lengths[:, 0]), visited)
    assert (state.parameters["output_bias"] != parameters["output_bias"]).any()


@pytest.mark.parametrize("objective", ["mle", "sil-d"])
def test_micro_batches_add_up_to_the_whole_batch(objective):
    found = []
    for parts in (1, 2):
        fields = {"p__micro_batches": parts, "p__batch_size": 8, "p__learning_rate": 1e-9}
        phase, parameters = tiny.phase("captioning", objective, p__max_inputs=8, **fields)
        state, metrics = tiny.advance(phase, parameters)
        found.append((devices.unreplicate((state.optimizer, state.algorithm)), metrics))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-6), *found)


@pytest.mark.parametrize("task", tiny.TASKS)
def test_the_hosts_shares_make_up_the_batch(task):
    stream = tiny.phase(task, "autoencoder" if task == "style" else "mle")[0].stream
    shares = [stream.batch(7, share) for share in (slice(2), slice(2, 4))]
    assert len(shares[0].ids) == 2
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *shares)
    jax.tree.map(np.testing.assert_array_equal, joined, stream.batch(7))


def test_the_policy_gradient_raises_its_reward():
    mle, parameters = tiny.phase("captioning", "mle", p__steps=400, p__batch_size=16)
    state, metrics = tiny.advance(mle, parameters, calls=40)
    assert metrics["loss"][-10:].mean() < 0.7 * metrics["loss"][0]
    fields = {"p__batch_size": 8, "p__learning_rate": 0.003, "p__baseline": "leave_one_out"}
    scst, _ = tiny.phase("captioning", "scst", p__steps=200, **fields)
    _, metrics = tiny.advance(scst, devices.unreplicate(state.parameters), calls=20)
    assert metrics["reward"][-50:].mean() > 1.3 * metrics["reward"][:20].mean()


@pytest.mark.parametrize("task", ["captioning", "translation"])
def test_max_inputs_limits_the_stream_and_the_buffer(task):
    phase, parameters = tiny.phase(task, "wsil-d", p__max_inputs=6)
    assert set(np.ravel([phase.stream.batch(step).ids for step in range(6)])) == set(range(6))
    assert len(phase.state_shapes(parameters).algorithm.buffer.tokens) == 6


@pytest.mark.parametrize(("task", "kind"), MODELS)
def test_a_new_model_starts_at_the_targets_frequencies(task, kind):
    phase, parameters = tiny.phase(task, "mle", model__kind=kind)
    targets = [phase.stream.batch(step).target for step in range(500)]
    tokens = np.concatenate([target.tokens[target.mask] for target in targets])
    prior = np.exp(parameters["output_bias"])
    shares = np.bincount(tokens, minlength=len(prior)) / len(tokens)
    np.testing.assert_allclose(prior, shares, atol=0.01)


def captioning_phase():
    return tiny.phase("captioning", "wsil-d", shapes_only=True)[0]


def pretrained_phase():
    task, run, phases = ours.loaded("llama", {"phases": "wsil", "model.lora_rank": 2})
    return make_phase("wsil", task, run, phases["wsil"])


@pytest.mark.parametrize(("make", "most_files"), [(captioning_phase, 24), (pretrained_phase, 30)])
def test_a_wsil_step_enters_few_files_and_calls_only_downwards(make, most_files, monkeypatch):
    root = Path(nwsil.__file__).parent
    contracts = tomllib.loads((root.parent / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers, entered, upwards = contracts["contracts"][0]["layers"], set(), set()
    phase = make()

    def place(frame):
        path = Path(frame.f_code.co_filename)
        return path.relative_to(root) if path.is_relative_to(root) else None

    def note(frame, event, _):
        if event != "call" or not frame.f_code.co_filename.startswith(str(root)):
            return
        entered.add(callee := place(frame))
        # A function that is handed down, such as a model's step, has to be called from below.
        handed_down = "<" in frame.f_code.co_qualname or frame.f_code.co_qualname == "Network.step"
        back = frame.f_back
        if back.f_code.co_qualname == "on_any_mesh.<locals>.wrapped":  # It stands for its caller.
            back = back.f_back
        if (caller := place(back)) and not handed_down:
            above, below = (layers.index(x.parts[0].removesuffix(".py")) for x in (caller, callee))
            upwards.update([(caller, frame.f_code.co_qualname)] * (below < above))

    def watched(function, *arguments, **options):
        def step(*values):
            sys.setprofile(note)
            try:
                return function(*values)
            finally:
                sys.setprofile(None)

        return traced(step, *arguments, **options)

    traced = devices.traced
    monkeypatch.setattr(devices, "traced", watched)
    jax.clear_caches()  # Or functions that earlier tests traced would not be entered.
    traced_programs(phase)
    entered -= {Path("training/compilation.py")}  # It only sets the layout around the step.
    assert Path("algorithms/wsil.py") in entered and len(entered) <= most_files, " ".join(
        map(str, sorted(entered))
    )
    assert not {path.parts[0] for path in entered} & {"tasks", "runs", "data"}
    assert not upwards


@pytest.mark.parametrize("task", ["captioning", "translation"])
def test_a_short_imitation_phase_comes_back_to_inputs_from_all_over_the_data(task):
    phase, _ = tiny.phase(task, "wsil-d", shapes_only=True, p__imitation__visits=3)
    visits = np.bincount(np.ravel([phase.stream.batch(step).ids for step in range(12)]))
    assert visits.tolist() == [3] * 16
    whole = tiny.phase(task, "wsil-d", shapes_only=True)[0].stream
    assert phase.stream.example(0) == whole.example(0)
    assert phase.stream.example(15) == whole.example(whole.inputs - 1)


@pytest.mark.parametrize(
    ("objective", "fields"),
    [("scst", {}), ("wsil-d", {"p__steps": 5000}), ("wsil-d", {"p__epochs": 0.5})],
)
def test_visits_leave_out_no_input_where_they_would_not_help(objective, fields):
    usual = tiny.phase("captioning", objective, shapes_only=True, **fields)[0]
    phase = tiny.phase("captioning", objective, True, p__imitation__visits=3, **fields)[0]
    assert phase.stream.inputs == usual.stream.inputs == 2000
    assert phase.program.settings == usual.program.settings
