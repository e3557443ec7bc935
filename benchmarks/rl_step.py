"""Times a WSIL step beside our SCST step and self-critical.pytorch's.

python -m benchmarks.rl_step [--size=paper] [--peer SELF_CRITICAL_CHECKOUT CIDER_CHECKOUT]

The peer needs torch, yacs, six and pycocoevalcap.
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks import harness
from nwsil.training.phase import STEPS_PER_CALL

_SIZES = {"laptop": {"model.embedding_size": "128", "model.hidden_size": "256"}, "paper": {}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=_SIZES, default="laptop")
    parser.add_argument("--peer", nargs=2, metavar="CHECKOUT")
    parser.add_argument("--pretrain", type=int, default=200, help="MLE steps for both models")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()

    task, run, phases = harness.loaded("coco_wsil:paper", _SIZES[options.size])
    mle = replace(phases["mle"], learning_rate=3e-3, warmup_steps=10)
    parameters = harness.fresh_parameters(task, run)
    parameters = harness.pretrained(task, run, mle, parameters, options.pretrain)

    imitation = replace(phases["wsil"].imitation, first_rate=1.0, last_rate=1.0)
    shared = replace(
        phases["wsil"],
        batch_size=16,
        samples=5,
        baseline="greedy",
        min_references=5,
        learning_rate=harness.FROZEN_RATE,
        imitation=imitation,
    )
    steppers = {
        name: harness.warmed_up(task, run, replace(shared, objective=name), parameters)
        for name in ("scst", "wsil-d", "wsil-i")
    }
    with_kl = replace(shared, objective="scst", kl_weight=0.04)
    steppers["scst+kl"] = harness.warmed_up(task, run, with_kl, parameters)
    calls = dict(steppers)
    if options.peer:
        from benchmarks.torch_peer import TorchCaptioner

        peer = TorchCaptioner(options.peer, task, run, shared.samples)
        peer.pretrain(mle, options.pretrain)
        calls["peer"] = peer.stepper(shared, harness.WARM_CALLS, STEPS_PER_CALL)
        calls["peer"]()
        print(f"The peer's samples average {peer.sample_length():.1f} words.")

    times = harness.milliseconds(calls, options.rounds)
    words = steppers["scst"].mean("length")
    print(f"Ours average {words:.1f}. Buffer fill: {steppers['wsil-d'].mean('buffer_fill'):.2f}.")
    for name, values in times.items():
        line = f"{name:7} {harness.spread(values / STEPS_PER_CALL)} ms"
        line += f", {harness.spread(values / times['scst'], 2)} of our SCST"
        if options.peer:
            line += f", {np.median(times['peer'] / values):.2f} times as fast as the peer"
        print(line)


if __name__ == "__main__":
    main()
