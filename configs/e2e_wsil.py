"""Describe restaurants from the slots of the E2E NLG Challenge: likelihood, then WSIL.

python -m nwsil.main --config=configs/e2e_wsil.py
python -m nwsil.main --config=configs/e2e_wsil.py:pretrained   # from flan-t5-small, with LoRA

docs/results/text.md has its run time and scores.
"""

import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nwsil.config import apply_variant, load_config

_TEXT = str(Path(__file__).with_name("text_wsil.py"))


def get_config(variant: str = "") -> ConfigDict:
    if variant == "pretrained":
        model = {"model.pretrained": "google/flan-t5-small", "model.lora_rank": "32"}
        return load_config(__file__, model)
    config = load_config(_TEXT, {})
    config.data.name = "e2e"
    config.score_lowercase = True  # As the challenge does.
    config.model.update(hidden_size=128, attention_size=48, dropout=0.1)
    config.mle.update(steps=2600, batch_size=64, learning_rate=7e-3)
    # Longer RL drops still fewer facts, but has lower BLEU and CIDEr on validation data.
    config.wsil.update(steps=200, learning_rate=5e-4, temperature=0.7)
    config.transport.inner = "wasserstein"  # This recipe was tuned for E2E alone.
    config.wsil.reward.update(wasserstein=2.0, wasserstein_f=0.0, coverage=12.0)
    config.wsil.imitation.update(weight=2.5, visits=0)
    quick = {"mle.steps": 600, "wsil.steps": 50, "data.max_eval_sentences": 100}
    return apply_variant(config, variant, pretrained={}, quick=quick)


def pretrained_values(config: ConfigDict, variant: str) -> dict[str, Any]:
    values = runpy.run_path(_TEXT)["pretrained_values"](config, variant)
    # In the words of an instruction that Flan was tuned on.
    values["model.prompt"] = (
        "Attributes: {source}. Produce a detailed sentence about this restaurant."
    )
    values["wsil.imitation.weight"] = 2.5
    values["wsil.learning_rate"] /= 2
    sizes = {"mle.steps": 220, "mle.batch_size": 16, "wsil.steps": 40}
    return values if variant == "quick" else values | sizes
