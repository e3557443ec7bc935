"""Caption Charades from its timed actions: maximum likelihood, then WSIL.

python -m nwsil.main --config=configs/charades_wsil.py

The recipe was chosen by studies/charades.toml. docs/results/captioning.md has its scores. `:paper`
has the method and the video sizes of Zhang et al. (2020).
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("video", mle="mle", wsil="wsil-d")
    config.transport.masses = "idf"
    config.model.update(kind="attention", hidden_size=128, attention_size=64)
    config.data.max_frames = 8
    config.mle.update(
        steps=1500,
        batch_size=64,
        learning_rate=5e-3,
        warmup_steps=50,
        final_rate_share=0.02,
        weight_decay=0.1,
        validate_every=500,
    )
    config.wsil.update(
        steps=1200,
        learning_rate=8e-4,
        final_rate_share=0.1,
        baseline="leave_one_out",
        temperature=0.5,
        validate_every=400,
    )
    config.wsil.reward.wasserstein = 1.0
    config.wsil.imitation.update(form="summed", weight=0.2, first_rate=1.0, baseline="greedy")
    config.wsil.imitation.update(buffer_size=2, store_references=1, visits=2)
    return apply_variant(
        config,
        variant,
        quick={
            "model.kind": "mean_pool",
            "model.dropout": 0.0,
            "mle.steps": 300,
            "mle.learning_rate": 1e-2,
            "wsil.steps": 60,
            "wsil.learning_rate": 2e-4,
            "wsil.max_inputs": 320,
            "data.max_eval_videos": 200,
        },
        paper={
            "precision": "bfloat16",
            "max_length": 30,
            "model.kind": "mean_pool",
            "model.embedding_size": 512,
            "model.hidden_size": 1024,
            "transport.masses": "uniform",
            "mle.steps": 20_000,
            "mle.learning_rate": 1e-4,
            "mle.validate_every": 2000,
            "wsil.steps": 20_000,
            "wsil.learning_rate": 1e-4,
            "wsil.validate_every": 2000,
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
