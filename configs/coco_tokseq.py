"""Caption COCO with top-down attention and loss smoothing at both levels.

python -m nwsil.main --config=configs/coco_tokseq.py [--config.smooth.loss=tok-seq-cider-refs]

docs/methods.md lists the losses. `:paper` has the sizes and settings of Elbayad et al. (2018).
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("captioning", smooth="smoothed")
    config.model.update(kind="top_down", hidden_size=192, attention_size=64, dropout=0.2)
    config.data.max_regions = 10
    config.decode.method = "beam"
    config.smooth.update(
        loss="tok-seq-lazy-cider-refs",
        steps=3000,
        learning_rate=4e-3,
        warmup_steps=100,
        final_rate_share=0.02,
        weight_decay=0.1,
    )
    config.smooth.token.tau = 0.09
    config.smooth.sequence.update(tau_all=0.09, tau_batch=0.13)
    return apply_variant(
        config,
        variant,
        quick={
            "smooth.steps": 600,
            "smooth.batch_size": 32,
            "smooth.warmup_steps": 10,
            "smooth.learning_rate": 1e-2,
            "model.hidden_size": 128,
            "model.dropout": 0.0,
            "data.max_eval_images": 200,
            "decode.method": "greedy",
        },
        paper={
            "max_length": 25,
            "precision": "bfloat16",
            "model.embedding_size": 512,
            "model.hidden_size": 512,
            "model.attention_size": 512,
            "model.dropout": 0.5,
            "data.max_regions": 36,
            "smooth.loss": "tok-seq-cider-refs",
            "smooth.steps": 300_000,
            "smooth.batch_size": 50,
            "smooth.validate_every": 10_000,
            "smooth.learning_rate": 4e-4,
            "smooth.weight_decay": 0.0,
            "smooth.sequence.tau_all": 0.10,
            "smooth.sequence.tau_batch": 0.17,
        },
    )
