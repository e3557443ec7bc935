"""Times each phase of the tag LSTM captioner against its floor.

python -m benchmarks.floor [--config=coco_wsil:paper] [FIELD=VALUE ...]

The floor is the step's matrix products on live tokens, at the machine's best rate.
"""

import argparse
from dataclasses import replace

from benchmarks import harness
from nwsil.tasks.captions.images import CaptioningSettings
from nwsil.training.phase import STEPS_PER_CALL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", metavar="FIELD=VALUE")
    parser.add_argument("--config", default="coco_wsil")
    parser.add_argument("--pretrain", type=int, default=200, help="MLE steps")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()

    fields = dict(field.split("=", 1) for field in options.fields)
    task, run, phases = harness.loaded(options.config, fields)
    parameters = harness.fresh_parameters(task, run)
    mle = replace(phases["mle"], learning_rate=3e-3)
    parameters = harness.pretrained(task, run, mle, parameters, options.pretrain)
    steppers = {
        name: harness.warmed_up(
            task, run, replace(phase, learning_rate=harness.FROZEN_RATE), parameters
        )
        for name, phase in phases.items()
    }
    times, rate = (
        harness.milliseconds(steppers, options.rounds),
        harness.matmul_rate(steppers["mle"].phase.mode),
    )

    print(f"The machine multiplies at {rate / 1e9:.0f} GFLOP/s.")
    for name, stepper in steppers.items():
        floor = 1000 * operations(stepper, run) / rate
        each = times[name] / STEPS_PER_CALL
        print(f"{name:5} {harness.spread(each)} ms, floor {floor:.1f} ms:", end=" ")
        print(f"{harness.spread(each / floor, 2)} times")


def operations(stepper: harness.Stepper, run: CaptioningSettings) -> float:
    """Of one step's matrix products, on live tokens."""
    hidden, words = run.model.hidden_size, stepper.phase.program.network.model.vocabulary_size
    return passes(stepper) * 2 * hidden * (4 * (run.model.embedding_size + hidden) + words)


def passes(stepper: harness.Stepper) -> float:
    """In one step: a pass for each token that is written, and three for each that is learnt."""
    if "learnt_tokens" not in stepper.metrics[0]:
        return 3 * stepper.per_step("loss")[1]
    learnt, sampled = stepper.per_step("learnt_tokens")
    settings = stepper.phase.program.settings
    baselines = settings.baseline, settings.imitation.baseline
    greedy = ("greedy" in baselines or settings.imitation.store_greedy) / settings.samples
    return 3 * learnt + sampled * (1 + greedy)


if __name__ == "__main__":
    main()
