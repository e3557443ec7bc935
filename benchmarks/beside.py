"""Runs this checkout's steps beside another's: are the updates the same, and is either faster?

python -m benchmarks.beside CHECKOUT --updates    # every objective, tiny, on the demo sets
python -m benchmarks.beside CHECKOUT              # the shipped configs' steps, taking turns

Each checkout works in a process of its own, through its own benchmarks/harness.py. Updates are
compared from the same parameters, which CHECKOUT trains briefly. For timing each trains its own, as
their tokenizers may differ.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

_TINY = "data.dir=demo model.embedding_size=16 model.hidden_size=24"
_RL = "wsil.batch_size=4 wsil.samples=3 wsil.max_inputs=8 wsil.imitation.first_rate=1"
_GAN = "adversarial.imitation.first_rate=1 adversarial.imitation.pool_size=24 max_length=12"
_GAN += " adversarial.leak.mle_every=4"
_PAPER = "wsil.imitation.form=alternate wsil.baseline=greedy wsil.imitation.store_references=0"
_IMITATING = ("sil-d", "sil-i", "wsil-d", "wsil-i")
_LOSSES = ("mle", "uniform", "tok", "seq-edit-batch", "seq-closed-hamming-refs")
_LOSSES += ("tok-seq-cider-refs", "tok-seq-lazy-bleu-similar-all")
# Each case is a config and its overrides. Its last phase is the one that is compared.
_UPDATES = [
    "coco_wsil:quick phases=mle model.dropout=0.2 mle.micro_batches=2",
    *(f"coco_tokseq:quick smooth.loss={loss}" for loss in _LOSSES),
    *(
        f"coco_wsil:quick {_RL} {_PAPER} wsil.objective={name}"
        for name in ("scst", "minimum-risk", "mixer", "best-of-k", *_IMITATING)
    ),
    f"coco_wsil:quick {_RL}",
    f"coco_wsil:quick {_RL} wsil.imitation.store_beams=2 wsil.imitation.store_greedy=1"
    " wsil.imitation.baseline=greedy wsil.reward.nested_wasserstein=1 wsil.reward.bleu=1",
    f"coco_wsil:quick {_RL} wsil.objective=wsil-i wsil.imitation.gated=1 wsil.baseline=group",
    "multi30k_tokseq:quick buckets=2",
    f"charades_wsil:quick {_RL} model.kind=transformer transport.solver=sinkhorn",
    *(f"coco_text_wsil:quick method={name} phases=mle" for name in ("mle", "leakgan")),
    *(
        f"coco_text_wsil:quick {_GAN} method={name}"
        for name in ("seqgan", "leakgan", "lstm-wsil-i", "sil-d", "wsil-d")
    ),
    *(
        f"synthetic_wsil:quick {_GAN} data.words=50 method={name} adversarial.signal={signal}"
        for name, signal in (("lstm-wsil-d", "both"), ("sil-i", "published"))
    ),
    "yelp_wsil:quick phases=rebuild,transfer transfer.gumbel_noise=1 transfer.critic.every=2",
    *(
        "yelp_wsil:quick wsil.imitation.form=alternate wsil.imitation.first_rate=1 "
        f"wsil.objective={name}"
        for name in ("scst", *_IMITATING)
    ),
    "yelp_wsil:quick wsil.objective=wsil-d wsil.imitation.form=summed wsil.baseline=greedy",
]
_PAPERS_STEP = "coco_wsil:paper model.embedding_size=128 model.hidden_size=256"
_PAPERS_STEP += " mle.learning_rate=3e-3 mle.warmup_steps=10 wsil.imitation.first_rate=1"
_TIMED = [
    "coco_wsil phases=mle",
    "coco_wsil",
    *(f"{_PAPERS_STEP} wsil.objective={name}" for name in ("scst", "wsil-d", "wsil-i")),
    "coco_tokseq",
    "multi30k_tokseq buckets=1",
    "e2e_wsil phases=mle",
    "e2e_wsil",
    "yelp_wsil",
    "coco_text_wsil",
]

_stepper: Any = None  # A worker's.


def _load(case: str) -> tuple[Any, Any, list]:
    import jax

    from nwsil.config import check_config, load_config

    jax.clear_caches()  # The programs of all cases would exhaust a process's memory maps.
    name, *fields = case.split()
    experiment = check_config(load_config(name, dict(field.split("=") for field in fields)))
    task = experiment.load_task()
    run, phases = task.sized(*experiment)
    return task, run, list(phases.values())


def _pretrained(case: str, steps: int = 100) -> Any:
    from benchmarks import harness

    task, run, phases = _load(case)
    fresh = harness.fresh_parameters(task, run)
    return harness.pretrained(task, run, phases[0], fresh, steps) if steps else fresh


def _updated(case: str, parameters: Any) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    import jax

    from benchmarks import harness

    task, run, phases = _load(case)
    (stepper := harness.Stepper(task, run, phases[-1], parameters, 1))()
    return [np.array(x[0]) for x in jax.tree.leaves(stepper.state.parameters)], stepper.metrics[0]


def _warm_up(case: str, pretrain: int, steps: int) -> None:
    from benchmarks import harness

    global _stepper
    parameters = _pretrained(case, pretrain)
    task, run, phases = _load(case)
    frozen = replace(phases[-1], learning_rate=harness.FROZEN_RATE)
    _stepper = harness.Stepper(task, run, frozen, parameters, harness.WARM_CALLS, steps)
    for _ in range(2 * harness.WARM_CALLS):  # Until the buffers of these few batches are full.
        _stepper()


def _call() -> None:
    _stepper()


def _use(checkout: str) -> None:
    sys.path.insert(0, checkout)


def compare_updates(workers: dict[str, ProcessPoolExecutor], case: str) -> str:
    case = f"{case} {_TINY}"
    start = workers["theirs"].submit(_pretrained, case).result()
    pending = [worker.submit(_updated, case, start) for worker in workers.values()]
    (ours, our_log), (theirs, their_log) = (one.result() for one in pending)
    gap = max(np.abs(x - y).max() for x, y in zip(ours, theirs, strict=True))
    unequal = [
        name
        for name, values in their_log.items()
        if name not in our_log or not np.allclose(our_log[name], values, 1e-3, 1e-4)
    ]
    return f"parameters within {gap:.0e}, logs {f'differ in {unequal}' if unequal else 'agree'}"


def compare_times(
    workers: dict[str, ProcessPoolExecutor], options: argparse.Namespace, case: str
) -> str:
    from benchmarks import harness

    arguments = case, options.pretrain, options.steps
    for pending in [worker.submit(_warm_up, *arguments) for worker in workers.values()]:
        pending.result()
    calls = {name: lambda own=own: own.submit(_call).result() for name, own in workers.items()}
    ours, theirs = harness.milliseconds(calls, options.rounds).values()
    each = np.median(ours) / options.steps
    return f"{each:.1f} ms, {harness.spread(ours / theirs, 3)} of theirs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--updates", action="store_true", help="compare ten steps' results")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases that contain it")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--case", action="append", metavar="'CONFIG FIELD=VALUE'", help="your own")
    parser.add_argument("--pretrain", type=int, default=100, help="steps of the first phase")
    parser.add_argument("--steps", type=int, default=10, help="in each timed call")
    options = parser.parse_args()

    fresh = multiprocessing.get_context("spawn")
    checkouts = {"ours": Path(__file__).parents[1], "theirs": options.checkout.resolve()}
    workers = {
        name: ProcessPoolExecutor(1, fresh, _use, (str(path),)) for name, path in checkouts.items()
    }
    cases, compare = _TIMED, partial(compare_times, workers, options)
    if options.updates:
        cases, compare = _UPDATES, partial(compare_updates, workers)
    for case in (case for case in options.case or cases if options.only in case):
        print(f"{case}\n  {compare(case)}", flush=True)


if __name__ == "__main__":
    main()
