"""Caption COCO with both cures: loss smoothing first, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/coco_tokseq_wsil.py

Apart from the first phase's loss this is coco_wsil.py, so the two can be compared.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", smooth="smoothed", wsil="wsil-d")
    config.data.min_count = 10
    config.model.update(embedding_size=80, hidden_size=160, dropout=0.2)
    config.transport.masses = "idf"
    config.smooth.update(
        loss="tok-seq-lazy-cider-refs",
        steps=3000,
        learning_rate=8e-3,
        warmup_steps=100,
        final_rate_share=0.02,
        weight_decay=0.1,
    )
    config.smooth.token.top_k = 16
    config.smooth.sequence.update(tau_all=0.09, tau_batch=0.13, tau_refs=0.2)
    config.wsil.update(steps=3000, learning_rate=1.5e-3, final_rate_share=0.1, min_references=2)
    config.wsil.update(baseline="leave_one_out", temperature=0.7)
    config.wsil.reward.wasserstein = 2.0
    config.wsil.imitation.update(
        form="summed", weight=0.2, first_rate=1.0, buffer_size=2, store_references=1
    )
    quick = {"smooth.steps": 500, "smooth.batch_size": 48, "smooth.warmup_steps": 10}
    quick |= {"smooth.learning_rate": 1e-2, "model.hidden_size": 128, "model.dropout": 0.0}
    quick |= {"wsil.steps": 100, "wsil.learning_rate": 1e-3, "wsil.max_inputs": 800}
    quick |= {"data.max_eval_images": 200}
    return apply_variant(config, variant, quick=quick)
