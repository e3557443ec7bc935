"""TRL's side of benchmarks/fine_tuning.py. It imports nothing of nwsil's."""

import tempfile
from collections.abc import Callable
from typing import Any


def train(options: Any, prompts: list[str], rank: int, between: Callable[[], None]) -> None:
    """Calls `between` before the first step, and after each."""
    import datasets
    import peft
    import torch
    import transformers
    import trl

    class Turns(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
            assert not model.is_gradient_checkpointing and model.dtype.itemsize == 4
            between()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            between()

    def reward(completions: list[str], **_: Any) -> list[float]:
        return [len(text) / 100 for text in completions]

    settings = trl.GRPOConfig(
        tempfile.mkdtemp(),
        per_device_train_batch_size=options.prompts * options.completions,
        num_generations=options.completions,
        max_completion_length=options.length,
        generation_kwargs={"min_new_tokens": options.length},
        model_init_kwargs={"dtype": "float32"},
        learning_rate=1e-12,
        max_steps=10_000,
        gradient_checkpointing=False,
        bf16=False,
        beta=0.0,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    lora = peft.LoraConfig(r=rank, lora_alpha=32, target_modules="all-linear") if rank else None
    trl.GRPOTrainer(
        options.model,
        reward,
        settings,
        datasets.Dataset.from_dict({"prompt": prompts}),
        callbacks=[Turns()],
        peft_config=lora,
    ).train()
