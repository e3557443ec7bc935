"""A pretrained model's training step beside TRL's: its time, its memory, and the floor.

pip install trl peft
python -m benchmarks.fine_tuning                                  # GRPOTrainer, 24 tokens
python -m benchmarks.fine_tuning --alpaca FILE --length 256       # real prompts and lengths
python -m benchmarks.fine_tuning --alpaca FILE --supervised       # SFTTrainer

Each trainer has a process of its own, and they take turns. Both work in float32 with AdamW. RL has
a group baseline and no KL term, and without --alpaca writes completions of the full length. TRL's
reward is a sum of ids, which costs nothing; ours are CIDEr and Wasserstein-F. The floor is
the time of the matrix products of our step's real tokens, at the machine's best rate.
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

_SEPARATOR = "\n"
_PROMPT_TOKENS, _SUPERVISED_BATCH, _CHATS = 40, 8, 32
Between = Callable[[float], None]
"""Waits for the next turn. It takes the tokens that a step of the last one wrote or learnt."""


def _experiment(options: Any, rank: int) -> Any:
    from nwsil.config import check_config, load_config

    fields = {"model.pretrained": options.model, "model.lora_rank": rank, "data.dir": options.data}
    if options.supervised:
        fields |= {"phases": "mle", "mle.batch_size": options.batch, "mle.learning_rate": 1e-12}
    else:
        fields |= {"phases": "wsil", "max_length": options.length, "wsil.steps": 10_000}
        fields |= {"wsil.objective": options.objective, "wsil.baseline": "group"}
        fields |= {"wsil.batch_size": options.prompts, "wsil.samples": options.completions}
        fields |= {"wsil.learning_rate": 1e-12, "wsil.temperature": 1.0}
    return check_config(load_config("text_wsil", {x: str(fields[x]) for x in fields}))


def _ours(options: Any, rows: list[dict], rank: int, between: Between) -> None:
    from benchmarks import harness
    from nwsil.training.compilation import release_memory

    task = (experiment := _experiment(options, rank)).load_task()
    run, phases = task.sized(*experiment)
    if not options.alpaca:
        network, special = task.pipeline.network, task.pipeline.vocabulary.special
        endless = replace(special, eos=(), reserved=special.ids)  # As TRL's min_new_tokens.
        task.pipeline.network = lambda *weights: network(*weights)._replace(special=endless)
    start, calls = harness.fresh_parameters(task, run), 1 if options.supervised else 4
    stepper = harness.Stepper(task, run, *phases.values(), start, calls, options.steps)
    del start
    between(0)
    while True:
        stepper.metrics.clear()
        stepper()
        release_memory()
        between(stepper.per_step("loss" if options.supervised else "learnt_tokens")[1])


def _theirs(*arguments: Any) -> None:
    from benchmarks import trl_peer

    trl_peer.train(*arguments)


def _work(train: Callable, pipe: Connection, *arguments: Any) -> None:
    def between(tokens: float) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        pipe.send((peak * (1 if sys.platform == "darwin" else 1024), tokens))
        pipe.recv()

    train(*arguments, between)


def _write_data(options: Any) -> tuple[list[dict], Any, float]:
    """The rows as TRL takes them; the model; and the prompts' mean length."""
    from nwsil.data.io.files import read_json
    from nwsil.data.pairs.demo_facts import demo_facts
    from nwsil.training.pretrained import FineTuning, PretrainedSettings, find_origin

    settings = PretrainedSettings(options.model)
    tuning = FineTuning(find_origin(settings), settings, 0.0)
    target, pairs = tuning.origin.target, []
    if options.alpaca:
        for row in read_json(options.alpaca)[: _CHATS + 2]:
            pairs.append((f"{row['instruction']}\n\n{row['input']}".strip(), row["output"]))
    else:
        for example in itertools.islice(demo_facts().examples("train"), 100):
            ids = target.encode(" ".join([example.source, *example.references] * 3))
            pairs.append((target.decode(ids[: _PROMPT_TOKENS - 1]), "It is a hotel in the town."))
    *train, val, test = pairs
    for split, own in {"train": train, "val": [val], "test": [test]}.items():
        lines = (json.dumps({"source": x, "references": [y]}) for x, y in own)
        Path(options.data, f"{split}.jsonl").write_text("\n".join(lines))
    rows: list[dict] = [{"prompt": x + _SEPARATOR} for x, _ in train]
    if options.alpaca:
        rows = [
            {
                "prompt": [{"role": "user", "content": x}],
                "completion": [{"role": "assistant", "content": y}],
            }
            for x, y in train
        ]
    lengths = list(map(len, tuning.origin.source.encode_all([x for x, _ in train])))
    return rows, tuning.model, sum(lengths) / len(lengths)


def _operations(options: Any, model: Any, prompt: float, written: float, rank: int) -> float:
    """A weight costs a token 2 going forward, 2 for the input's gradient and 2 for its own."""
    import jax

    from nwsil.models.pretrained.lora import adapter_shapes
    from nwsil.models.pretrained.parameters import weight_shapes

    layers = sum(x.size for x in jax.tree.leaves(weight_shapes(model)) if x.ndim == 3)
    adapters = sum(x.size for x in jax.tree.leaves(adapter_shapes(model, rank)))
    head, cost = model.vocabulary_size * model.width, 4 if rank else 6
    rollout = 2 * (layers + adapters + head) * written * (not options.supervised)
    inputs = options.batch if options.supervised else options.prompts
    learning = (cost * layers + 6 * adapters) * (written + inputs * (prompt - 1))
    return rollout + learning + cost * head * written


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="SmolLM2-135M, another, or random")
    parser.add_argument("--alpaca", type=Path, help="a file of instructions in Alpaca's format")
    parser.add_argument("--supervised", action="store_true")
    parser.add_argument("--peer-batch", type=int, default=1, help="of SFTTrainer's passes")
    parser.add_argument("--ranks", type=int, nargs="+", default=[0, 16], help="0 is no LoRA")
    parser.add_argument("--objective", default="scst", help="ours; wsil-d learns its buffer too")
    for name, default in {"prompts": 4, "completions": 4, "length": 24, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args(arguments)
    if options.supervised and not options.alpaca:
        parser.error("--supervised needs --alpaca")
    options.model = options.model or "HuggingFaceTB/SmolLM2-135M" + "-Instruct" * bool(
        options.alpaca
    )
    # A supervised turn is one pass over the chats, so both sides learn the same tokens.
    options.batch = _SUPERVISED_BATCH
    options.steps = _CHATS // options.batch if options.supervised else 1
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as options.data:
        if options.model == "random":
            from benchmarks import random_model

            options.model = folder
            random_model.write(Path(folder))
        _compare(options)


def _compare(options: Any) -> None:
    from benchmarks import harness
    from nwsil.training.compilation import Mode

    rows, model, length = _write_data(options)
    fresh, rate = (
        multiprocessing.get_context("spawn"),
        harness.matmul_rate(Mode.of("auto", "float32")),
    )
    print(f"Prompts have {length:.1f} tokens. The best product runs at {rate / 1e9:.0f} GFLOP/s.")
    for rank in options.ranks:
        steps, reports, workers, pipes = {}, {"TRL": [], "nwsil": []}, [], []
        for name, train in {"TRL": _theirs, "nwsil": _ours}.items():
            pipe, other = fresh.Pipe()
            workers.append(
                fresh.Process(target=_work, args=(train, other, options, rows, rank), daemon=True)
            )
            workers[-1].start()
            other.close()
            pipes.append(pipe)
            steps[name] = lambda p=pipe, own=reports[name]: (p.send(None), own.append(p.recv()))
        for pipe in pipes:
            pipe.recv()
        turns = harness.milliseconds(steps, 1 + options.rounds)
        times = {name: values[1:] / options.steps for name, values in turns.items()}
        tokens = {
            name: sum(n for _, n in own[1:]) / options.rounds for name, own in reports.items()
        }
        print(f"LoRA of rank {rank}" if rank else "Full fine-tuning")
        for name, values in times.items():
            warm_up = (turns[name][0] - turns[name][1]) / 1000
            print(
                f"  {name:6}{harness.spread(values / 1000, 3)} s a step of {tokens[name]:.0f} "
                f"tokens, {warm_up:.0f} s to warm up, peak {reports[name][-1][0] / 1e9:.2f} GB"
            )
        floor = _operations(options, model, length, tokens["nwsil"], rank) / rate
        ratio = harness.spread(times["TRL"] / times["nwsil"], 2)
        print(f"  {ratio} times as fast; the floor is {floor:.3f} s", flush=True)
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    main()
