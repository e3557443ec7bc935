"""Caption COCO from image tags: maximum likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/coco_wsil.py
"""

from ml_collections import ConfigDict

from nwsil.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", mle="mle", wsil="wsil-d")
    config.mle.update(
        steps=4000, learning_rate=4e-3, warmup_steps=100, final_rate_share=0.02, weight_decay=0.1
    )
    config.wsil.update(
        steps=6000,
        learning_rate=4e-4,
        final_rate_share=0.1,
        baseline="leave_one_out",
        min_references=2,
    )
    return config
