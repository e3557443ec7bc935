"""Runs small enough for tests, on the built-in demo sets."""

import json
import signal
from functools import cache, partial

import jax
import numpy as np
import orbax.checkpoint as ocp

from nwsil import devices
from nwsil.algorithms.base import Batch, Given, Groups, Rollouts, Text
from nwsil.algorithms.reward_tables import load_rewards
from nwsil.algorithms.rewards import score
from nwsil.algorithms.text import text_reader
from nwsil.arrays import take_rows
from nwsil.config import apply_variant, check_config, default_config
from nwsil.device_axis import DEVICE_AXIS, gathered, has_shards
from nwsil.tasks.registry import Experiment
from nwsil.training import stages
from nwsil.training.fit import traced_programs
from nwsil.training.phase import make_phase
from nwsil.training.run import random_parameters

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


def placed(phase, parameters):
    """The first state and the tables, on the devices."""
    if phase.pipeline.is_sharded and not has_shards(parameters):
        parameters = devices.arranged(phase.pipeline.shapes, parameters)
    return phase.initial_state(parameters), devices.replicate(phase.program.algorithm.tables)


def advance(phase, parameters, calls=1):
    """The state on the devices after ten steps a call, and each step's metrics."""
    state, tables = placed(phase, parameters)
    logs = []
    for call in range(calls):
        state, metrics = phase.advance(state, tables, phase.batches(10 * call, 10))
        logs.append(metrics)
    sums = jax.tree.map(lambda *parts: np.concatenate(parts), *logs)
    return state, {name: pairs[:, 0] / np.maximum(pairs[:, 1], 1) for name, pairs in sums.items()}


def whole(state):
    """A state that is on the devices, on the host and without shards."""
    return devices.unreplicate(devices.parallel(gathered)(state))


def on_one_device(function):
    """Jitted, and with the device axis bound, as inside a step."""

    @jax.jit
    def bound(*arguments):
        each = jax.vmap(lambda _: function(*arguments), axis_name=DEVICE_AXIS)(np.zeros(1))
        return take_rows(each, 0)

    return bound


def traced_step(phase):
    """The text of a step's programs, the shapes of the state before it, and of its results."""
    programs = traced_programs(phase)
    before = devices.placed_shapes(phase.state_shapes(phase.pipeline.shapes))
    return "".join(str(program.jaxpr) for program in programs), before, programs[-1].out_info


def given(phase, parameters, state, batch, keys=None):
    """What the stages of an update get, as if this were the only device."""
    algorithm, network = phase.program.algorithm, phase.program.network
    network = network._replace(parameters=parameters)
    keys = jax.random.split(jax.random.key(0), len(batch.ids)) if keys is None else keys
    return Given(network, algorithm.tables, state, batch, keys, reference=network, text=Text())


def weigh(phase, parameters, written):
    """The first two stages, with `written` in place of what the policy writes."""
    algorithm = phase.program.algorithm

    def lesson_of(state, batch):
        own = given(phase, parameters, state, batch)
        rollouts, batch = stages.roll_out(algorithm, own)
        drawn = rollouts.sentences
        greedy = written.greedy if drawn.greedy else None
        sentences = drawn._replace(samples=written.samples, greedy=greedy)
        rollouts = Rollouts(sentences, -1.0 * written.samples.mask, rollouts.forced)
        lesson = algorithm.reward(own._replace(batch=batch), rollouts)
        return lesson.weighted._replace(most=None), lesson.experience, batch.inputs

    return on_one_device(lesson_of)


def rewards_of(weights, context, samples, references, inputs=None):
    """The task's reward of some samples, by the host's part of a step and the compiled one."""
    sentences = Groups(samples=samples)
    batch = Batch(np.arange(len(samples.mask)), inputs, references, None)
    text = text_reader(weights, context)(Rollouts(sentences), batch)
    found = jax.jit(score)(load_rewards(weights, context), sentences, references, text)
    return np.asarray(found.task.samples)


def stored_arrays(folder):
    """The newest checkpoint of a phase, as Orbax itself reads it."""
    newest = max((folder / "checkpoints").iterdir(), key=lambda path: int(path.name))
    reader = ocp.PyTreeCheckpointer()

    def on_host(place):
        names = reader.metadata(place).item_metadata.keys()
        how = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
        return reader.restore(place, restore_args=how)

    return {item: on_host(newest / item) for item in ("state", "best")}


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
    kept = (line for line in lines if line["split"] != "outputs")
    return [{name: value for name, value in line.items() if name != "seconds"} for line in kept]


def assert_same_phase(one, other):
    jax.tree.map(np.testing.assert_array_equal, *map(stored_arrays, (one, other)))
    assert log(one) == log(other)


def results(folder):
    return json.loads((folder / "results.json").read_text())
