"""Times each smoothed loss against an MLE step that forwards as many sequences.

python -m benchmarks.smoothing_step [--config=configs/coco_tokseq.py] [LOSS ...]
"""

import argparse
from dataclasses import fields, replace

from benchmarks import harness
from nwsil.algorithms.likelihood.smoothing import Loss
from nwsil.algorithms.settings import PhaseSettings
from nwsil.config import check_config, load_config
from nwsil.tasks.registry import load_sized
from nwsil.training.phase import STEPS_PER_CALL

_LOSSES = [
    "tok",
    "seq-lazy-hamming-refs",
    "seq-hamming-refs",
    "tok-seq-hamming-refs",
    "tok-seq-lazy-cider-refs",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", default=_LOSSES, metavar="LOSS")
    parser.add_argument("--config", default="configs/coco_tokseq.py")
    parser.add_argument("--sequences", type=int, default=96, help="forwarded in each step")
    parser.add_argument("--rounds", type=int, default=70)
    parser.add_argument("--equal-batch", action="store_true", help="and so more sequences")
    options = parser.parse_args()

    experiment = check_config(load_config(options.config, {}))
    task, run, _ = load_sized(experiment)
    parameters = harness.fresh_parameters(task, run)
    smooth = replace(
        experiment.phases["smooth"], batch_size=options.sequences, learning_rate=harness.FROZEN_RATE
    )
    shared = {field.name: getattr(smooth, field.name) for field in fields(PhaseSettings)}
    phases = {"mle": PhaseSettings(**shared | {"objective": "mle"})}
    for name in options.losses:
        parts = Loss.named(name)
        forwards_more = parts.sampler and not parts.form and not options.equal_batch
        each = 1 + smooth.sequence.samples if forwards_more else 1
        phases[name] = replace(smooth, loss=name, batch_size=options.sequences // each)

    steppers = {
        name: harness.Stepper(task, run, phase, parameters, options.rounds)
        for name, phase in phases.items()
    }
    for stepper in steppers.values():
        stepper()
    times = harness.milliseconds(steppers, options.rounds)
    for name, values in times.items():
        print(
            f"{name:24} batch {phases[name].batch_size:3}  "
            f"{harness.spread(values / STEPS_PER_CALL)} ms, "
            f"{harness.spread(values / times['mle'], 3)} of MLE"
        )


if __name__ == "__main__":
    main()
