"""Preparation, memory and step time, on a tenth of COCO's size and on all of it.

python -m benchmarks.data_scale [--pretrain=100]

The data is generated, with a sparse file of 36 x 2,048 features an image. Reading that file costs
no disk time.
"""

import argparse
import dataclasses
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import generated, harness
from nwsil.config import check_config, load_config
from nwsil.tasks.registry import Experiment, load_sized
from nwsil.training.phase import STEPS_PER_CALL, make_phase


def generate(folder: Path, images: int) -> None:
    generated.write(folder, generated.images(images), held_out=500)
    np.lib.format.open_memmap(folder / "regions.npy", "w+", np.float32, (images, 36, 2048))
    (folder / "regions.ids.txt").write_text("\n".join(map(str, range(images))))


def experiment(folder: Path, min_count: int) -> Experiment:
    fields = {"data.dir": folder, "data.features": folder / "regions.npy", "model.kind": "top_down"}
    fields |= {"data.min_count": min_count, "model.hidden_size": 128, "mle.batch_size": 32}
    fields |= {"model.embedding_size": 128, "wsil.baseline": "leave_one_out"}
    fields |= {"transport.masses": "idf", "mle.learning_rate": 4e-3}
    return check_config(load_config("coco_wsil:paper", {k: str(v) for k, v in fields.items()}))


def prepare(folder: Path, min_count: int) -> tuple[float, float]:
    """In a new process: the seconds and the megabytes that a run needs before it compiles."""
    settings = experiment(folder, min_count)
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    task, run, phases = load_sized(settings)
    make_phase("wsil", task, run, phases["wsil"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - began, (peak - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrain", type=int, default=100, help="MLE steps, to learn to stop")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # The threshold grows with the data, so that the model keeps its size.
        sizes = {factor: (Path(scratch, str(factor)), 5 * factor) for factor in (1, 10)}
        fresh = multiprocessing.get_context("forkserver")
        for factor, size in sizes.items():
            generate(size[0], generated.COCO_IMAGES * factor // 10)
            with ProcessPoolExecutor(1, fresh) as process:
                seconds, megabytes = process.submit(prepare, *size).result()
            print(f"{factor:2}x: prepared in {seconds:.1f} s and {megabytes:,.0f} MB")
        steppers = {}
        for factor, size in sizes.items():
            task, run, phases = load_sized(experiment(*size))
            parameters = harness.fresh_parameters(task, run)
            parameters = harness.pretrained(task, run, phases["mle"], parameters, options.pretrain)
            for name, phase in phases.items():
                frozen = dataclasses.replace(phase, learning_rate=harness.FROZEN_RATE)
                steppers[name, factor] = harness.Stepper(task, run, frozen, parameters, 1000)
                steppers[name, factor]()
            print(f"{factor:2}x: {len(task.pipeline.vocabulary):,} words")
        times = harness.milliseconds(steppers, options.rounds)
    for (name, factor), values in times.items():
        ratio = harness.spread(values / times[name, 1], 2)
        print(f"{factor:2}x {name}: {harness.spread(values / STEPS_PER_CALL)} ms a step, {ratio}")


if __name__ == "__main__":
    main()
