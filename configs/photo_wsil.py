"""Caption your own photographs: likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/photo_wsil.py --config.data.dir=my_photos

The model, the vocabulary and the steps follow from the data. docs/photographs.md has the rest.
"""

from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config
from nwsil.tasks.captions.photo_task import model_for_photographs
from nwsil.training.pretrained import usual_learning_rate


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", mle="mle", smooth="smoothed", wsil="wsil-d")
    config.phases = "mle,wsil"  # For loss smoothing, put smooth in place of mle.
    config.data.update(name="", encoder="google/siglip-base-patch16-224", max_regions=50)
    config.data.units = "pieces"
    config.model.update(kind="top_down", embedding_size=128, hidden_size=256, attention_size=64)
    config.model.dropout = 0.4
    config.decode.update(method="beam", beam_size=3)
    config.transport.masses = "idf"
    config.mle.update(steps=0, batch_size=64, learning_rate=3e-3, warmup_steps=50, clip_norm=1.0)
    config.mle.update(final_rate_share=0.02, weight_decay=0.1, validate_every=0)
    config.smooth.update({**config.mle, "objective": "smoothed"})
    config.smooth.token.tau = 0.09
    config.wsil.update(steps=0, learning_rate=3e-4, final_rate_share=0.1, validate_every=0)
    config.wsil.update(baseline="leave_one_out", samples=5, temperature=0.5, min_references=0)
    config.wsil.reward.wasserstein = 1.0
    config.wsil.imitation.update(form="summed", weight=0.1, first_rate=1.0, baseline="greedy")
    config.wsil.imitation.update(buffer_size=2, store_references=1, visits=2)
    quick = {"mle.steps": 400, "smooth.steps": 400, "wsil.steps": 60, "data.max_eval_images": 200}
    return apply_variant(config, variant, quick=quick | {"model.hidden_size": 128})


def chosen_model(config: ConfigDict, overridden: Collection[str]) -> dict[str, str]:
    """SmolVLM with LoRA, if the photographs are too few for the captioner above."""
    return model_for_photographs(config, overridden)


def pretrained_values(config: ConfigDict, variant: str) -> dict[str, Any]:
    """What a pretrained model changes above. Your other flags still have the last word."""
    rate = usual_learning_rate(config.model) / 4
    likelihood = {"batch_size": 16, "learning_rate": rate, "warmup_steps": 10, "weight_decay": 0.0}
    likelihood |= {"steps": 20} if variant == "quick" else {}
    values = {f"{phase}.{x}": likelihood[x] for phase in ("mle", "smooth") for x in likelihood}
    values |= {"wsil.batch_size": 8, "wsil.samples": 4, "wsil.learning_rate": rate / 5}
    values |= {"wsil.warmup_steps": 5, "wsil.temperature": 0.7, "decode.batch_size": 32}
    values |= {"model.prompt": "Describe the image in one short sentence.", "model.dropout": 0.0}
    values["data.encoder"] = "auto"
    values["smooth.token.tau"] = 0.045  # Its tokens have other vectors.
    quick = {"wsil.steps": 10, "wsil.batch_size": 4, "data.max_eval_images": 32}
    return values | quick if variant == "quick" else values
