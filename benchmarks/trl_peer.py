"""TRL's side of benchmarks/fine_tuning.py. It imports nothing of nwsil's."""

import tempfile
from collections.abc import Callable
from typing import Any


def train(options: Any, rows: list[dict], rank: int, between: Callable[[float], None]) -> None:
    """Calls `between` before the first turn, and after each with its completions' tokens a step."""
    import datasets
    import peft
    import torch
    import transformers
    import trl

    lengths: list[int] = []

    class Turns(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
            assert not model.is_gradient_checkpointing and model.dtype.itemsize == 4
            between(0)

        def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if state.global_step % options.steps == 0:
                between(sum(lengths) / options.steps)
                lengths.clear()

    class Supervised(trl.SFTTrainer):
        def training_step(self, model: Any, inputs: Any, *rest: Any, **more: Any) -> Any:
            lengths.append(int((inputs["labels"] >= 0).sum()))
            return super().training_step(model, inputs, *rest, **more)

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [sum(ids) % 100 / 100 for ids in completion_ids]

    shared = {
        "output_dir": tempfile.mkdtemp(),
        "model_init_kwargs": {"dtype": "float32"},
        "learning_rate": 1e-12,
        "max_steps": 10_000,
        "gradient_checkpointing": False,
        "bf16": False,
        "use_cpu": not torch.cuda.is_available(),
        "report_to": "none",
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
    }
    lora = peft.LoraConfig(r=rank, lora_alpha=32, target_modules="all-linear") if rank else None
    parts = {"train_dataset": datasets.Dataset.from_list(rows), "callbacks": [Turns()]}
    if options.supervised:  # Passes of one chat have no padding, and need the least memory.
        settings = trl.SFTConfig(
            **shared,
            per_device_train_batch_size=options.peer_batch,
            gradient_accumulation_steps=options.batch // options.peer_batch,
            train_sampling_strategy="group_by_length",
        )
        Supervised(options.model, settings, **parts, peft_config=lora).train()
        return
    settings = trl.GRPOConfig(
        **shared,
        per_device_train_batch_size=options.prompts * options.completions,
        num_generations=options.completions,
        max_completion_length=options.length,
        generation_kwargs={} if options.alpaca else {"min_new_tokens": options.length},
        beta=0.0,
    )
    trl.GRPOTrainer(options.model, reward, settings, **parts, peft_config=lora).train()
