"""What a very long caption, and an image with very many captions, cost a run on 400 images.

python -m benchmarks.outliers

Training and validation data both have the two outliers. Steps are timed one at a time, so that the
median is an ordinary batch's. Memory is the peak of a whole run of the trainer.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import generated, harness
from nwsil.config import check_config, load_config
from nwsil.tasks.registry import load_sized

_TRAINING, _HELD_OUT = 400, 50
_OUTLIERS = {"clean": None, "300 words, 50 captions": (300, 50)}
_OUTLIERS["990 words, 200 captions"] = 990, 200
_FIELDS = {"data.min_count": "1", "mle.steps": "200", "wsil.steps": "100"}


def generate(folder: Path, outliers: tuple[int, int] | None) -> None:
    records = generated.images(_TRAINING + 2 * _HELD_OUT, longest=25)
    if outliers:
        # From the clean data's words, so that the model keeps its size.
        words = " ".join(x for record in records[:_TRAINING] for x in record["captions"]).split()
        rng, (length, count) = np.random.default_rng(1), outliers
        for first in (1, _TRAINING):
            records[first]["captions"][0] = " ".join(rng.choice(words, length))
            records[first + 1]["captions"] += map(" ".join, rng.choice(words, (count - 5, 10)))
    generated.write(folder, records, _HELD_OUT)


def whole_run(fields: dict[str, str], workdir: Path) -> str:
    command = [sys.executable, "-m", "nwsil.main", "--config=coco_wsil", f"--workdir={workdir}"]
    command += [f"--config.{name}={value}" for name, value in fields.items()]
    began, cold = time.perf_counter(), os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=cold)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return f"{time.perf_counter() - began:.0f} s and {usage.ru_maxrss / 2**20:.2f} GB"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fields = {name: _FIELDS | {"data.dir": f"{scratch}/{name}"} for name in _OUTLIERS}
        for name, outliers in _OUTLIERS.items():
            generate(Path(scratch, name), outliers)
            print(f"{name}: a run takes {whole_run(fields[name], Path(scratch, name, 'run'))}")

        steppers, parameters, steps = {}, None, 100
        for name in _OUTLIERS:
            task, run, phases = load_sized(check_config(load_config("coco_wsil", fields[name])))
            parameters = harness.fresh_parameters(task, run)
            parameters = harness.pretrained(task, run, phases["mle"], parameters, steps)
            for phase, settings in phases.items():
                frozen = replace(settings, learning_rate=harness.FROZEN_RATE)
                steppers[phase, name] = harness.Stepper(task, run, frozen, parameters, steps, 1)
        harness.milliseconds(steppers, steps)  # Compiles every shape, and fills the buffers.
        times = harness.milliseconds(steppers, steps)
    for (phase, name), values in times.items():
        ratio = np.median(values) / np.median(times[phase, "clean"])
        print(
            f"{name}, {phase}: {harness.spread(values)} ms a step, {ratio:.2f} of the clean data's."
            f" The mean is {values.mean():.0f} ms, and the slowest {values.max():.0f}."
        )


if __name__ == "__main__":
    main()
