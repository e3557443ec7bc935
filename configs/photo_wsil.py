"""Caption your own photographs: likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/photo_wsil.py --config.data.dir=my_photos

The vocabulary, the lengths and the steps follow from the data. docs/photographs.md has the rest.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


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
    config.wsil.update(steps=0, learning_rate=3e-4, final_rate_share=0.1, validate_every=0)
    config.wsil.update(baseline="leave_one_out", samples=5, temperature=0.5, min_references=0)
    config.wsil.reward.wasserstein = 1.0
    config.wsil.imitation.update(form="summed", weight=0.1, first_rate=1.0, baseline="greedy")
    config.wsil.imitation.update(buffer_size=2, store_references=1, visits=2)
    quick = {"mle.steps": 400, "smooth.steps": 400, "wsil.steps": 60, "data.max_eval_images": 200}
    return apply_variant(config, variant, quick=quick | {"model.hidden_size": 128})
