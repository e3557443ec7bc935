"""Describe restaurants from the slots of the E2E NLG Challenge: likelihood, then WSIL.

python -m nwsil.main --config=configs/e2e_wsil.py

docs/results.md has its run time and scores.
"""

from pathlib import Path

from ml_collections import ConfigDict

from nwsil.config import apply_variant, load_config


def get_config(variant: str = "") -> ConfigDict:
    config = load_config(str(Path(__file__).with_name("text_wsil.py")), {})
    config.data.name = "e2e"
    config.score_lowercase = True  # As the challenge does.
    quick = {"mle.steps": 600, "wsil.steps": 50, "data.max_eval_sentences": 100}
    return apply_variant(config, variant, quick=quick | {"model.hidden_size": 128})
