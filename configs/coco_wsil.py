"""Caption COCO from image tags: maximum likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/coco_wsil.py

docs/results.md has its run time and scores. `:paper` has the sizes of Zhang et al. (2020).
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", mle="mle", wsil="wsil-d")
    config.transport.masses = "idf"
    config.mle.update(
        steps=4000, learning_rate=4e-3, warmup_steps=100, final_rate_share=0.02, weight_decay=0.1
    )
    config.wsil.update(
        steps=3000,
        learning_rate=8e-4,
        final_rate_share=0.1,
        baseline="leave_one_out",
        min_references=2,
    )
    config.wsil.imitation.weight = 3.0
    return apply_variant(
        config,
        variant,
        quick={
            "mle.steps": 500,
            "mle.batch_size": 48,
            "mle.warmup_steps": 10,
            "mle.learning_rate": 1e-2,
            "wsil.steps": 100,
            "wsil.learning_rate": 2e-4,
            "wsil.max_inputs": 800,
            "model.hidden_size": 128,
            "model.dropout": 0.0,
            "data.max_eval_images": 200,
        },
        paper={
            "model.embedding_size": 512,
            "model.hidden_size": 1024,
            "transport.masses": "uniform",
            "mle.steps": 100_000,
            "mle.learning_rate": 2e-4,
            "mle.validate_every": 5000,
            "wsil.steps": 100_000,
            "wsil.learning_rate": 2e-4,
            "wsil.validate_every": 5000,
            "wsil.baseline": "greedy",
        },
    )
