"""Runs small enough for tests, on the built-in demo sets."""

import json
import signal
from functools import cache, partial

import jax
import numpy as np

from nwsil.algorithms.base import DEVICE_AXIS
from nwsil.arrays import take_rows
from nwsil.config import apply_variant, check_config, default_config
from nwsil.runs import checkpoints
from nwsil.sampling.policy import Decoded
from nwsil.tasks.registry import Experiment
from nwsil.training import devices
from nwsil.training.phase import make_phase
from nwsil.training.run import random_parameters
from nwsil.training.step import train_step

SIZES = {"embedding_size": 16, "hidden_size": 24, "dropout": 0.1}
ATTENTION = {"model.attention_size": 8, "model.heads": 2}
CRITIC = {"critic.embedding_size": 8, "critic.max_width": 2, "critic.filter_share": 0.04}
FREE = CRITIC | {"model.goal_size": 2, "val_samples": 24, "test_samples": 24, "temperatures": ""}
TASKS = {
    "captioning": ATTENTION | {"data.max_eval_images": 16, "data.max_regions": 3},
    "translation": ATTENTION
    | {"data.max_eval_sentences": 16, "data.source_size": 200, "data.target_size": 200},
    "text_to_text": ATTENTION | {"data.max_eval_sentences": 16, "max_length": 0},
    "video": ATTENTION | {"data.max_eval_videos": 16, "data.max_frames": 3},
    "text": FREE,
    "synthetic": FREE | {"data.words": 30, "data.sentences": 200},
    "style": CRITIC | {"model.attention_size": 8, "data.max_eval_sentences": 16},
}


def config(task, phases, **fields):
    """`fields` have `__` for dots."""
    values = {f"model.{name}": size for name, size in SIZES.items()} | TASKS[task]
    values = {"data.dir": "demo", "max_length": 20, "log_every": 4} | values
    for name in phases:
        values |= {f"{name}.steps": 12, f"{name}.batch_size": 4, f"{name}.learning_rate": 0.01}
    values |= {name.replace("__", "."): value for name, value in fields.items()}
    return apply_variant(default_config(task, **phases), "tiny", tiny=values)


def config_file(folder, task, phases, **fields):
    path = folder / "tiny_config.py"
    path.write_text(
        "from tests.training import tiny\n\n"
        f"def get_config():\n    return tiny.config({task!r}, {phases!r}, **{fields!r})\n"
    )
    return f"--config={path}"


@cache
def loaded(run):
    task = Experiment(run, {}).load_task()
    return task, jax.jit(partial(random_parameters, task, run.seed))


def phase(task, objective, shapes_only=False, **fields):
    """A phase named `p`, and random parameters for it."""
    run, phases = check_config(config(task, {"p": objective}, **fields))
    task, initialise = loaded(run)
    run, phases = task.sized(run, phases)
    parameters = initialise.eval_shape() if shapes_only else jax.tree.map(np.asarray, initialise())
    return make_phase("p", task, run, phases["p"]), parameters


def advance(phase, parameters, calls=1):
    """The state on the devices after ten steps a call, and each step's metrics."""
    state, tables = devices.replicate(
        (phase.initial_state(parameters), phase.program.algorithm.tables)
    )
    logs = []
    for call in range(calls):
        state, metrics = phase.advance(state, tables, phase.batches(10 * call, 10))
        logs.append(metrics)
    sums = jax.tree.map(lambda *parts: np.concatenate(parts), *logs)
    return state, {name: pairs[:, 0] / np.maximum(pairs[:, 1], 1) for name, pairs in sums.items()}


def on_one_device(function):
    """Jitted, and with the device axis bound, as inside a step."""

    @jax.jit
    def bound(*arguments):
        each = jax.vmap(lambda _: function(*arguments), axis_name=DEVICE_AXIS)(np.zeros(1))
        return take_rows(each, 0)

    return bound


def traced_step(phase, parameters):
    """One step's program on two devices, the state's shapes before it, and its results'."""
    state, step = phase.state_shapes(parameters), partial(train_step, phase.program)
    trace = jax.make_jaxpr(step, axis_env=[(DEVICE_AXIS, 2)], return_shape=True)
    tables, batch = phase.program.algorithm.tables, phase.stream.batch(0)
    program, results = trace(phase.hyperparameters, state, tables, batch)
    return program, state, results


def weigh(monkeypatch, module, phase, parameters, written):
    """An RL loss with `written` as its rollouts. It returns what the likelihood would get."""

    def roll_out(*_, greedy=False, **options):
        samples = Decoded(*written.samples, -1.0 * written.samples.lengths)
        return samples, written if greedy else written._replace(greedy=None)

    def surrogate_loss(network, encoded, rollout, weighted, metrics, experience=None):
        return weighted, experience, rollout.inputs

    monkeypatch.setattr(module, "roll_out", roll_out)
    monkeypatch.setattr(module, "surrogate_loss", surrogate_loss)
    algorithm, network = phase.program.algorithm, phase.program.network
    network, keys = network._replace(parameters=parameters), jax.random.split(jax.random.key(0), 4)
    return on_one_device(
        lambda state, batch: algorithm.loss(network, algorithm.tables, state, batch, keys)
    )


def stored_arrays(folder):
    """The newest checkpoint of a phase, as Orbax itself reads it."""
    newest = max((folder / "checkpoints").iterdir(), key=lambda path: int(path.name))
    reader = checkpoints.ocp.StandardCheckpointer()
    return {item: reader.restore(newest / item) for item in ("state", "best")}


def is_rounding(squares):
    """Where Adam's mean squared gradient is mere rounding, of which it still makes whole steps."""
    return (squares > 0) & (squares < 1e-15)


def signal_during(monkeypatch, step, number=signal.SIGTERM):
    """Sends the signal once in each phase, during the call that starts from `step`."""
    seen = set()

    def signalling(name, *arguments):
        phase = make_phase(name, *arguments)

        def compiled(state, *rest):
            if devices.unreplicate(state.step) == step and name not in seen:
                seen.add(name)
                signal.raise_signal(number)
            return phase.compiled(state, *rest)

        return phase._replace(compiled=compiled)

    monkeypatch.setattr("nwsil.training.run.make_phase", signalling)


def log(folder):
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if name != "seconds"} for line in lines]


def assert_same_phase(one, other):
    jax.tree.map(np.testing.assert_array_equal, *map(stored_arrays, (one, other)))
    assert log(one) == log(other)


def results(folder):
    return json.loads((folder / "results.json").read_text())
