"""Swap the sentiment of Yelp sentences, without parallel text.

python -m nwsil.main --config=configs/yelp_wsil.py

An auto-encoder and a classifier learn first. The classifier then pulls soft decodes towards the
other style, and RL follows. It beats WSIL on validation data in studies/yelp.toml; for WSIL, add
--config.wsil.objective=wsil-d. docs/results/generation.md has the scores. `:paper` has WSIL, and
the sizes of the code of Hu et al. (2017); the supplement of Zhang et al. (2020) gives none.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("style", rebuild="autoencoder", transfer="autoencoder", wsil="wsil-d")
    config.data.update(split_punctuation=False, min_count=10)
    config.model.update(embedding_size=64, hidden_size=128, attention_size=32)
    config.critic.update(embedding_size=32, max_width=5, filter_share=0.25, hidden_size=64)
    config.rebuild.update(
        steps=2000,
        batch_size=64,
        learning_rate=5e-3,
        warmup_steps=20,
        final_rate_share=0.2,
        style_weight=0.0,
        word_noise=0.2,
        select_by="last",
    )
    config.rebuild.critic.learning_rate = 3e-3
    config.transfer.update(
        steps=600, batch_size=32, learning_rate=1e-3, word_noise=0.2, beta=0.5, validate_every=100
    )
    config.transfer.critic.every = 0
    config.wsil.update(
        objective="scst",
        steps=800,
        style_temperature=2.0,
        anchor_weight=0.03,
        learning_rate=1e-3,
        final_rate_share=0.1,
        baseline="leave_one_out",
        validate_every=200,
    )
    config.wsil.imitation.update(form="summed", weight=0.3, first_rate=1.0)
    return apply_variant(
        config,
        variant,
        quick={
            "data.min_count": 60,
            "data.max_eval_sentences": 100,
            "model.hidden_size": 64,
            "rebuild.steps": 300,
            "rebuild.batch_size": 32,
            "rebuild.learning_rate": 1e-2,
            "transfer.steps": 80,
            "transfer.batch_size": 8,
            "wsil.steps": 50,
            "wsil.batch_size": 8,
        },
        paper={
            "max_length": 16,
            "precision": "bfloat16",
            "data.min_count": 5,
            "model.dropout": 0.5,
            "model.embedding_size": 100,
            "model.hidden_size": 700,
            "model.attention_size": 700,
            "critic.embedding_size": 100,
            "critic.filter_share": 0.64,
            "rebuild.steps": 70_000,
            "rebuild.learning_rate": 5e-4,
            "rebuild.critic.learning_rate": 5e-4,
            "rebuild.word_noise": 0.0,
            "rebuild.validate_every": 7000,
            "transfer.steps": 14_000,
            "transfer.batch_size": 64,
            "transfer.learning_rate": 5e-4,
            "transfer.word_noise": 0.0,
            "transfer.gumbel_noise": True,
            "transfer.validate_every": 1000,
            "wsil.objective": "wsil-d",
            "wsil.steps": 20_000,
            "wsil.learning_rate": 1e-4,
            "wsil.baseline": "greedy",
            "wsil.validate_every": 1000,
            "wsil.imitation.form": "alternate",
            "wsil.imitation.weight": 1.0,
            "wsil.imitation.first_rate": 0.1,
            "wsil.imitation.pool_size": 100_000,
        },
    )
