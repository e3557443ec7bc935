"""Trains a chat model by TRL's GRPO, with nwsil's reward for meaning.

pip install trl peft; python examples/grpo.py

It learns to describe the hotels of nwsil's demo set. For your own task, change `rows`.
"""

import argparse
import statistics
import tempfile

from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

import nwsil
from nwsil.data.pairs.demo_facts import demo_facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()

    rows = [
        {"prompt": [{"role": "user", "content": f"Describe: {source}"}], "references": references}
        for source, references in demo_facts().examples("train")
    ]
    # TRL passes each column of the data set to a reward, and this one reads `references`.
    reward = nwsil.TextReward([row["references"] for row in rows])

    settings = GRPOConfig(
        tempfile.mkdtemp(),
        max_steps=options.steps,
        per_device_train_batch_size=4,
        num_generations=4,
        max_completion_length=24,
        learning_rate=5e-4,
        bf16=False,  # So that it runs on a CPU.
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    lora = LoraConfig(r=8, lora_alpha=32, target_modules="all-linear")
    trainer = GRPOTrainer(
        options.model, reward, settings, Dataset.from_list(rows), peft_config=lora
    )
    trainer.train()
    rewards = [line["reward"] for line in trainer.state.log_history if "reward" in line]
    third = max(len(rewards) // 3, 1)
    first, last = statistics.mean(rewards[:third]), statistics.mean(rewards[-third:])
    print(f"Wasserstein-IDF went from {first:.2f} in the first third to {last:.2f} in the last.")


if __name__ == "__main__":
    main()
