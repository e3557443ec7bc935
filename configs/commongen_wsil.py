"""Write a sentence from CommonGen's concepts: likelihood, then WSIL.

python -m nwsil.main --config=configs/commongen_wsil.py

CommonGen's test references are not public, so its dev split is the test split here, and the
validation split is cut from training.
"""

from pathlib import Path

from ml_collections import ConfigDict

from nwsil.config import apply_variant, load_config


def get_config(variant: str = "") -> ConfigDict:
    config = load_config(str(Path(__file__).with_name("text_wsil.py")), {})
    config.data.update(name="commongen", test="dev", swap_names=0.0)
    config.score_lowercase = True
    quick = {"mle.steps": 800, "wsil.steps": 50, "data.max_eval_sentences": 100}
    return apply_variant(config, variant, quick=quick | {"model.hidden_size": 128})
