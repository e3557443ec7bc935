"""Caption COCO from image tags: maximum likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/coco_wsil.py

The recipe was chosen by studies/recipes.toml and default.toml. docs/results/captioning.md has its
scores. `:paper` has the method and the sizes of Zhang et al. (2020).
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", mle="mle", wsil="wsil-d")
    config.data.min_count = 20
    config.model.update(embedding_size=64, hidden_size=128, encoder_size=256, dropout=0.25)
    config.transport.masses = "idf"
    config.mle.update(
        steps=7000, learning_rate=1e-2, warmup_steps=100, final_rate_share=0.02, weight_decay=0.1
    )
    config.wsil.update(steps=6000, learning_rate=1e-3, final_rate_share=0.1, min_references=2)
    config.wsil.update(baseline="leave_one_out", samples=5, temperature=0.5)
    config.wsil.reward.wasserstein = 1.0
    config.wsil.imitation.update(form="summed", weight=0.1, first_rate=1.0, baseline="greedy")
    config.wsil.imitation.update(buffer_size=2, store_references=1, visits=2)
    return apply_variant(
        config,
        variant,
        quick={
            "mle.steps": 500,
            "mle.batch_size": 48,
            "mle.warmup_steps": 10,
            "wsil.steps": 300,
            "wsil.learning_rate": 2e-3,
            "wsil.samples": 10,
            "wsil.imitation.weight": 0.2,
            "model.dropout": 0.0,
            "data.max_eval_images": 500,
        },
        paper={
            "max_length": 25,
            "precision": "bfloat16",
            "data.min_count": 5,
            "model.embedding_size": 512,
            "model.hidden_size": 1024,
            "model.encoder_size": 0,
            "model.dropout": 0.3,
            "transport.masses": "uniform",
            "mle.steps": 100_000,
            "mle.learning_rate": 2e-4,
            "mle.validate_every": 5000,
            "wsil.steps": 100_000,
            "wsil.learning_rate": 2e-4,
            "wsil.validate_every": 5000,
            "wsil.baseline": "greedy",
            "wsil.temperature": 1.0,
            "wsil.reward.wasserstein": 0.0,
            "wsil.imitation.form": "alternate",
            "wsil.imitation.baseline": "samples",
            "wsil.imitation.weight": 3.0,
            "wsil.imitation.first_rate": 0.1,
            "wsil.imitation.buffer_size": 5,
            "wsil.imitation.store_references": 0,
        },
    )
