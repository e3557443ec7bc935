"""Trains a chat model by TRL's GRPO, with nwsil's reward for meaning.

pip install trl peft; python examples/grpo.py [--steps 200] [--metric ROUGE-L]

It learns to describe the hotels of nwsil's demo set. For your own task, change `rows_of`.
"""

import argparse
import statistics
import tempfile

from datasets import Dataset
from peft import LoraConfig
from transformers import set_seed
from trl import GRPOConfig, GRPOTrainer

import nwsil
from nwsil.data.pairs.demo_facts import demo_facts

LONGEST = 48  # Tokens. Twice what a description needs, so that a model has room to loop.
# GRPO only reinforces what it has sampled. Asked to "Describe", this model never stops in time.
ASK = "Describe in one short sentence: "
JUDGES = "Wasserstein-F,ROUGE-L,Sentence-Similarity,chrF,CIDEr"


def rows_of(split: str) -> list[dict]:
    return [
        {"prompt": [{"role": "user", "content": ASK + source}], "references": references}
        for source, references in demo_facts().examples(split)
    ]


def report(title: str, trainer: GRPOTrainer, rows: list[dict]) -> None:
    """Scores the model's greedy answers, also by metrics that it did not train on."""
    tokenizer = trainer.processing_class
    prompts = tokenizer.apply_chat_template(
        [row["prompt"] for row in rows],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
        return_dict=True,
    ).to(trainer.model.device)
    tokens = trainer.model.eval().generate(**prompts, max_new_tokens=LONGEST, do_sample=False)
    tokens = tokens[:, prompts["input_ids"].shape[1] :]
    answers = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    scores = nwsil.score(answers, [row["references"] for row in rows], metrics=JUDGES).metrics
    scores["unfinished"] = 100 * (tokens != tokenizer.eos_token_id).all(1).float().mean().item()
    scores["looping"] = 100 * statistics.mean(map(loops, answers))
    print(f"{title}:", ", ".join(f"{name} {value:.1f}" for name, value in scores.items()))
    print("\n".join(f"  {answer!r}" for answer in answers[:3]))


def loops(answer: str) -> bool:
    """Whether some three words come twice."""
    words = nwsil.tokenize(answer)
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(triples)) < len(triples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--metric", default="Wasserstein-F", help="the reward")
    parser.add_argument("--scored", type=int, default=100, help="test prompts")
    options = parser.parse_args()

    rows = rows_of("train")
    # TRL passes each column of the data set to a reward, and this one reads `references`.
    reward = nwsil.TextReward([row["references"] for row in rows], options.metric)

    settings = GRPOConfig(
        tempfile.mkdtemp(),
        max_steps=options.steps,
        per_device_train_batch_size=4,
        num_generations=4,
        max_completion_length=LONGEST,
        learning_rate=5e-4,
        bf16=False,  # So that it runs on a CPU.
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        save_strategy="no",
        report_to="none",
    )
    set_seed(settings.seed)  # The adapters are drawn before TRL sets it.
    lora = LoraConfig(r=8, lora_alpha=32, target_modules="all-linear")
    trainer = GRPOTrainer(
        options.model, reward, settings, Dataset.from_list(rows), peft_config=lora
    )
    held_out = rows_of("test")[: options.scored]
    report("Before", trainer, held_out)
    trainer.train()
    report("After", trainer, held_out)


if __name__ == "__main__":
    main()
