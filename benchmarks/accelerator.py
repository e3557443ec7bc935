"""Checks the dense layout against the packed one, then times steps at the paper's size.

python -m benchmarks.accelerator [--peer SELF_CRITICAL CIDER] [--trl] [FIELD=VALUE ...]

It runs on whatever device JAX finds, on generated captions. A batch is that many images on one
device: with five captions each for MLE, and five samples and a greedy decode each for RL. The
share of the device's rate counts only the matrix products of tokens that are not padding.

--peer names checkouts of self-critical.pytorch and of cider. --trl adds benchmarks.fine_tuning, on
random weights of SmolLM2-135M's shapes. Nothing is downloaded.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax

from benchmarks import fine_tuning, floor, generated, harness
from nwsil.algorithms.base import Given
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import PyTree
from nwsil.config import check_config, load_config
from nwsil.device_axis import DEVICE_AXIS
from nwsil.tasks.registry import load_sized
from nwsil.training.compilation import Mode
from nwsil.training.phase import Phase, make_phase
from nwsil.training.stages import gradients_of_pass

_SAMPLES = 5
_ROUNDING = 1e-3


def one_loss(phase: Phase, parameters: PyTree, layout: str) -> tuple[PyTree, PyTree]:
    """The first batch's gradients and samples, in float32."""
    algorithm, batch = phase.program.algorithm, phase.stream.batch(0)

    def one_pass(parameters: PyTree, *arguments: PyTree) -> tuple:
        given = Given(phase.program.network._replace(parameters=parameters), *arguments)
        sums, (_, rollouts) = gradients_of_pass(algorithm, None, given, None)
        return sums.gradients, rollouts and rollouts.samples.tokens

    gradients = Mode(layout, "float32").applied(one_pass)
    on_one_device = jax.vmap(gradients, None, axis_name=DEVICE_AXIS, axis_size=1)
    state = algorithm.init(parameters, phase.stream.inputs)
    keys = jax.random.split(jax.random.key(0), len(batch.ids))
    return jax.jit(on_one_device)(parameters, algorithm.tables, state, batch, keys)


def layouts_agree(phase: Phase, parameters: PyTree) -> bool:
    with ThreadPoolExecutor() as compilers:
        both = compilers.map(partial(one_loss, phase, parameters), ("packed", "dense"))
    (expected, samples), (found, dense_samples) = both
    error = optax.tree.norm(optax.tree.sub(found, expected)) / optax.tree.norm(expected)
    line, same = f"{phase.name}: dense gradients are within {error:.1e} of packed ones", 1.0
    if samples is not None:
        same = float(np.mean((samples == dense_samples).all(-1)))
        line += f", and {same:.0%} of the samples are equal"
    print(f"{line}.")
    # Rounding can tip a draw that falls between two words. The gradients then differ too.
    return bool(error < _ROUNDING) if same == 1 else same > 0.9


def phases_of(phases: dict[str, PhaseSettings], images: int) -> dict[str, PhaseSettings]:
    rl = replace(
        phases["wsil"],
        batch_size=images,
        samples=_SAMPLES,
        learning_rate=harness.FROZEN_RATE,
        imitation=replace(phases["wsil"].imitation, first_rate=1.0),
    )
    mle = replace(phases["mle"], batch_size=_SAMPLES * images, learning_rate=harness.FROZEN_RATE)
    return {"mle": mle, "scst": replace(rl, objective="scst"), "wsil-d": rl}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", metavar="FIELD=VALUE")
    parser.add_argument("--peer", nargs=2, metavar="CHECKOUT")
    parser.add_argument("--trl", action="store_true", help="a pretrained step too, beside TRL's")
    options, began = parser.parse_args(), time.perf_counter()
    if jax.device_count() > 1:
        sys.exit("This times one device. Hide the others, as with CUDA_VISIBLE_DEVICES=0.")
    on_cpu = jax.default_backend() == "cpu"
    sizes, steps, rounds, pretraining = ([16], 2, 5, 40) if on_cpu else ([16, 64, 256], 10, 5, 200)

    with tempfile.TemporaryDirectory() as folder:
        generated.write(Path(folder), generated.images(generated.COCO_IMAGES // 10), 16)
        fields = {"data.dir": folder, "data.min_count": "1"}  # For about 9,000 words, as COCO has.
        fields |= dict(field.split("=", 1) for field in options.fields)
        task, run, phases = load_sized(check_config(load_config("coco_wsil:paper", fields)))
    mode = Mode.of(run.layout, run.precision)
    rate = harness.matmul_rate(mode)
    print(f"{jax.devices()[0].device_kind}, {mode.layout}, {mode.precision}:", end=" ")
    print(f"{rate / 1e9:,.0f} GFLOP/s on one product. {len(task.pipeline.vocabulary):,} words.")

    # A model that has not learnt to stop would make every sample as long as can be.
    warm_up = replace(phases["mle"], batch_size=32, learning_rate=3e-3, warmup_steps=5)
    parameters = harness.fresh_parameters(task, run)
    parameters = harness.pretrained(task, run, warm_up, parameters, pretraining)
    checked = {name: x for name, x in phases_of(phases, 8).items() if name != "scst"}
    agree = [layouts_agree(make_phase(n, task, run, x), parameters) for n, x in checked.items()]

    steppers = {
        (images, name): harness.Stepper(task, run, settings, parameters, 1, steps)
        for images in sizes
        for name, settings in phases_of(phases, images).items()
    }
    with ThreadPoolExecutor() as compilers:  # The first call also fills the buffer.
        list(compilers.map(harness.Stepper.__call__, steppers.values()))
    for stepper in steppers.values():
        stepper.metrics.clear()
    calls = dict(steppers)
    if options.peer:
        from benchmarks.torch_peer import TorchCaptioner

        peer = TorchCaptioner(options.peer, task, run, _SAMPLES, "cpu" if on_cpu else "cuda")
        peer.pretrain(warm_up, pretraining)
        print(f"The peer's samples average {peer.sample_length():.1f} words.")
        for images in sizes:
            calls[images, "peer"] = peer.stepper(phases_of(phases, images)["scst"], 1, 1)
            calls[images, "peer"]()
    # The peer's call is one step, which takes seconds at the largest size.
    turns = harness.milliseconds(calls, rounds)
    times = {key: turns[key] / (1 if key[1] == "peer" else steps) for key in turns}

    print(f"Our samples average {steppers[sizes[0], 'scst'].mean('length'):.1f} words.")
    for (images, name), values in sorted(times.items()):
        line = f"{images:3} images, {name:6} {harness.spread(values)} ms"
        if name != "peer":
            least = floor.operations(steppers[images, name], run) / rate * 1000
            line += f", {least / np.median(values):.1%} of the device's rate"
        if options.peer and name not in ("mle", "peer"):
            line += f", {np.median(times[images, 'peer'] / values):.1f} times as fast as the peer"
        print(line)
    if options.trl:
        fine_tuning.main(["--model=random"])
    print(f"All this took {time.perf_counter() - began:.0f} s.")
    if not all(agree):
        sys.exit("The layouts differ by more than rounding.")


if __name__ == "__main__":
    main()
