"""Write a sentence from CommonGen's concepts: likelihood, then WSIL.

python -m nwsil.main --config=configs/commongen_wsil.py
python -m nwsil.main --config=configs/commongen_wsil.py:pretrained   # from flan-t5-small, with LoRA

CommonGen's test references are not public, so its dev split is the test split here, and the
validation split is cut from training.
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
    config.data.update(name="commongen", test="dev", swap_names=0.0)
    config.score_lowercase = True
    config.transport.inner = "wasserstein"  # As its results in docs/results/text.md have it.
    config.wsil.reward.update(wasserstein=2.0, wasserstein_f=0.0, coverage=6.0)
    config.wsil.imitation.visits = 0
    quick = {"mle.steps": 800, "wsil.steps": 50, "data.max_eval_sentences": 100}
    return apply_variant(config, variant, pretrained={}, quick=quick | {"model.hidden_size": 128})


def pretrained_values(config: ConfigDict, variant: str) -> dict[str, Any]:
    values = runpy.run_path(_TEXT)["pretrained_values"](config, variant)
    # In the words of an instruction that Flan was tuned on.
    values["model.prompt"] = "Concepts: {source} Write a sentence that includes all these words."
    values |= {"wsil.reward.wasserstein": 10.0, "wsil.imitation.weight": 1.0}
    sizes = {"mle.steps": 320, "mle.batch_size": 32, "wsil.steps": 320}
    return values if variant == "quick" else values | sizes
