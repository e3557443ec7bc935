"""One RL step on a pretrained model, beside TRL's GRPOTrainer: its time, its memory, and the floor.

pip install trl peft; python -m benchmarks.fine_tuning

Each trainer has a process of its own, and they take turns. Both work in float32 with AdamW, a
group baseline and no KL term, and write completions of the full length. TRL's reward is a
sentence's length, which costs nothing; ours are CIDEr and Wasserstein-F. The floor is the time of
our step's matrix products at the machine's best rate.
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_TURNS = {"TRL": 1, "nwsil": 5}  # Steps. Our trainer takes five in a call on a CPU.
_SEPARATOR = "\n"
_PROMPT_TOKENS = 40


def _experiment(options: Any, rank: int) -> Any:
    from nwsil.config import check_config, load_config

    fields = {"model.pretrained": options.model, "model.lora_rank": rank, "phases": "wsil"}
    fields |= {"data.dir": options.data, "max_length": options.length, "wsil.steps": 10_000}
    fields |= {"wsil.objective": options.objective, "wsil.baseline": "group"}
    fields |= {"wsil.batch_size": options.prompts, "wsil.samples": options.completions}
    fields |= {"wsil.learning_rate": 1e-12}
    return check_config(load_config("text_wsil", {x: str(fields[x]) for x in fields}))


def _ours(options: Any, prompts: list[str], rank: int, between: Callable[[], None]) -> None:
    from benchmarks import harness
    from nwsil.training.compilation import release_memory

    task = (experiment := _experiment(options, rank)).load_task()
    run, phases = task.sized(*experiment)
    network, special = task.pipeline.network, task.pipeline.vocabulary.special
    endless = replace(special, eos=(), reserved=special.ids)  # As TRL's min_new_tokens.
    task.pipeline.network = lambda *weights: network(*weights)._replace(special=endless)
    start = harness.fresh_parameters(task, run)
    stepper = harness.Stepper(task, run, phases["wsil"], start, 4, _TURNS["nwsil"])
    del start
    while True:
        release_memory()
        between()
        stepper()
        assert stepper.mean("length") == options.length


def _theirs(*arguments: Any) -> None:
    from benchmarks import trl_peer

    trl_peer.train(*arguments)


def _work(train: Callable, pipe: Connection, *arguments: Any) -> None:
    def between() -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        pipe.send(peak * (1 if sys.platform == "darwin" else 1024))
        pipe.recv()

    train(*arguments, between)


def _write_data(options: Any) -> tuple[list[str], Any, float]:
    """Prompts of about 40 tokens from the demo set; with the model, and their mean length."""
    from nwsil.data.pairs.demo_facts import demo_facts
    from nwsil.training.pretrained import FineTuning, PretrainedSettings, find_origin

    settings = PretrainedSettings(options.model)
    tuning = FineTuning(find_origin(settings), settings, 0.0)
    target, sources = tuning.origin.target, []
    for example in itertools.islice(demo_facts().examples("train"), 100):
        ids = target.encode(" ".join([example.source, *example.references] * 3))
        sources.append(target.decode(ids[: _PROMPT_TOKENS - 1]))
    rows = ({"source": x, "references": ["It is a small hotel in the town."]} for x in sources)
    Path(options.data).write_text("\n".join(map(json.dumps, rows)))
    lengths = list(map(len, tuning.origin.source.encode_all(sources)))
    return [x + _SEPARATOR for x in sources], tuning.model, sum(lengths) / len(lengths)


def _operations(options: Any, model: Any, prompt: float, rank: int) -> float:
    """A weight costs a token 2 going forward, 2 for the input's gradient and 2 for its own."""
    import jax

    from nwsil.models.pretrained.lora import adapter_shapes
    from nwsil.models.pretrained.parameters import weight_shapes

    layers = sum(x.size for x in jax.tree.leaves(weight_shapes(model)) if x.ndim == 3)
    adapters = sum(x.size for x in jax.tree.leaves(adapter_shapes(model, rank)))
    head, cost = model.vocabulary_size * model.width, 4 if rank else 6
    written = options.prompts * options.completions * options.length
    rollout = 2 * (layers + adapters + head) * written
    learning = (cost * layers + 6 * adapters) * (written + options.prompts * (prompt - 1))
    return rollout + learning + cost * head * written


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="or random")
    parser.add_argument("--ranks", type=int, nargs="+", default=[0, 16], help="0 is no LoRA")
    parser.add_argument("--objective", default="scst", help="ours; wsil-d learns its buffer too")
    for name, default in {"prompts": 4, "completions": 4, "length": 24, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        options.data = str(Path(folder, "prompts.jsonl"))
        if options.model == "random":
            from benchmarks import random_model

            options.model = folder
            random_model.write(Path(folder))
        _compare(options)


def _compare(options: Any) -> None:
    from benchmarks import harness
    from nwsil.training.compilation import Mode

    prompts, model, length = _write_data(options)
    fresh, rate = (
        multiprocessing.get_context("spawn"),
        harness.matmul_rate(Mode.of("auto", "float32")),
    )
    print(f"Prompts have {length:.1f} tokens. The best product runs at {rate / 1e9:.0f} GFLOP/s.")
    for rank in options.ranks:
        steps, peaks, workers, pipes = {}, {}, [], []
        for name, train in {"TRL": _theirs, "nwsil": _ours}.items():
            pipe, other = fresh.Pipe()
            workers.append(
                fresh.Process(
                    target=_work, args=(train, other, options, prompts, rank), daemon=True
                )
            )
            workers[-1].start()
            other.close()
            pipes.append(pipe)
            steps[name] = lambda n=name, p=pipe, peaks=peaks: peaks.update(
                {n: (p.send(None), p.recv())[1]}
            )
        for pipe in pipes:
            pipe.recv()
        turns = harness.milliseconds(steps, 1 + options.rounds)
        times = {name: values[1:] / _TURNS[name] for name, values in turns.items()}
        print(f"LoRA of rank {rank}" if rank else "Full fine-tuning")
        for name, values in times.items():
            warm_up = (turns[name][0] - turns[name][1]) / 1000
            print(
                f"  {name:6}{harness.spread(values / 1000, 3)} s a step, "
                f"{warm_up:.0f} s to warm up, peak {peaks[name] / 1e9:.2f} GB on the host"
            )
        floor = _operations(options, model, length, rank) / rate
        ratio = harness.spread(times["TRL"] / times["nwsil"], 2)
        print(f"  {ratio} times as fast; the floor is {floor:.3f} s", flush=True)
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    main()
