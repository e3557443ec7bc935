"""Caption COCO with both cures: loss smoothing first, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/coco_tokseq_wsil.py

Apart from the first phase's loss this is coco_wsil.py, so the two can be compared.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", smooth="smoothed", wsil="wsil-d")
    config.data.min_count = 20
    config.model.update(embedding_size=64, hidden_size=128, encoder_size=256, dropout=0.25)
    config.transport.masses = "idf"
    config.smooth.update(
        loss="tok-seq-lazy-cider-refs",
        steps=7000,
        learning_rate=1e-2,
        warmup_steps=100,
        final_rate_share=0.02,
        weight_decay=0.1,
    )
    config.smooth.token.tau = 0.09
    config.smooth.sequence.update(tau_all=0.09, tau_batch=0.13)
    config.wsil.update(steps=6000, learning_rate=1e-3, final_rate_share=0.1, min_references=2)
    config.wsil.update(baseline="leave_one_out", samples=5, temperature=0.5)
    config.wsil.reward.wasserstein = 1.0
    config.wsil.imitation.update(form="summed", weight=0.1, first_rate=1.0, baseline="greedy")
    config.wsil.imitation.update(buffer_size=2, store_references=1, visits=2)
    quick = {"smooth.steps": 500, "smooth.batch_size": 48, "smooth.warmup_steps": 10}
    quick |= {"wsil.steps": 300, "wsil.learning_rate": 2e-3, "model.dropout": 0.0}
    quick |= {"wsil.samples": 10, "wsil.imitation.weight": 0.2, "data.max_eval_images": 500}
    return apply_variant(config, variant, quick=quick)
