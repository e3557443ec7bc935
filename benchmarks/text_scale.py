"""What ten times the inputs cost a text-to-text run, and the host's share of a WSIL step.

python -m benchmarks.text_scale [--config=e2e_wsil] [--pretrain=300]

The larger set is the config's own, ten times over, with a number in each source to tell the copies
apart. Preparation is all before compiling, from an empty cache. The host's share is the time that
the step spends in `RewardWords.convert`.
"""

import argparse
import dataclasses
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness
from nwsil.config import check_config, load_config
from nwsil.data.pairs.find import find_corpus
from nwsil.data.reward_words import RewardWords
from nwsil.training.phase import STEPS_PER_CALL, make_phase

_on_host: list[float] = []


def timed(convert: Callable) -> Callable:
    def wrapper(*arguments: object) -> object:
        began = time.perf_counter()
        result = convert(*arguments)
        _on_host.append(1000 * (time.perf_counter() - began))
        return result

    return wrapper


def write(config: str, folder: Path, copies: int) -> None:
    corpus = find_corpus(check_config(load_config(config, {})).run.data)
    folder.mkdir()
    for split in ("train", "val", "test"):
        records = (
            {"source": f"{copy} {source}", "references": references}
            for copy in range(copies if split == "train" else 1)
            for source, references in corpus.examples(split)
        )
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="e2e_wsil")
    parser.add_argument("--pretrain", type=int, default=300, help="MLE steps")
    parser.add_argument("--rounds", type=int, default=8)
    options, steppers = parser.parse_args(), {}
    RewardWords.convert = timed(RewardWords.convert)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NWSIL_CACHE"], fields = scratch, {"data.test": ""}
        for copies in (1, 10):
            write(options.config, folder := Path(scratch, str(copies)), copies)
            experiment = check_config(
                load_config(options.config, fields | {"data.dir": str(folder)})
            )
            began = time.perf_counter()
            task = experiment.load_task()
            run, phases = task.sized(*experiment)
            inputs = [make_phase(x, task, run, one).stream.inputs for x, one in phases.items()]
            print(f"{inputs[0]:,} inputs: prepared in {time.perf_counter() - began:.1f} s")
            # More data would get more subwords, and so a larger model.
            fields["data.target_size"] = str(len(task.pipeline.vocabulary))
            parameters = harness.fresh_parameters(task, run)
            parameters = harness.pretrained(task, run, phases["mle"], parameters, options.pretrain)
            for name, phase in phases.items():
                frozen = dataclasses.replace(phase, learning_rate=harness.FROZEN_RATE)
                steppers[name, copies] = harness.Stepper(task, run, frozen, parameters, 1000)
                steppers[name, copies]()
        _on_host.clear()
        times = harness.milliseconds(steppers, options.rounds)
    for (name, copies), values in times.items():
        ratio = harness.spread(values / times[name, 1], 2)
        print(f"{copies:2}x {name}: {harness.spread(values / STEPS_PER_CALL)} ms a step, {ratio}")
    share = sum(_on_host) / sum(
        values.sum() for (name, _), values in times.items() if name != "mle"
    )
    print(f"The host takes {sum(_on_host) / len(_on_host):.1f} ms of a WSIL step, {share:.1%}.")


if __name__ == "__main__":
    main()
