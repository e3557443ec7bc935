"""Write sentences like COCO's captions: maximum likelihood, then LeakGAN with WSIL.

python -m nwsil.main --config=configs/coco_text_wsil.py [--config.method=seqgan]

docs/results/generation.md has its run time and scores. `:paper` has the sizes of Zhang et al.
(2020), who do not say how long they trained.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("text", mle="mle", adversarial="adversarial")
    config.log_every = 25
    config.decode.batch_size = 100
    config.model.update(embedding_size=64, hidden_size=64, goal_size=2, dropout=0.1)
    config.critic.update(embedding_size=32, max_width=4, filter_share=0.2, hidden_size=32)
    config.mle.update(
        steps=1200,
        batch_size=64,
        learning_rate=1e-2,
        final_rate_share=0.05,
        weight_decay=0.1,
        validate_every=300,
    )
    config.mle.critic.update(every=3, learning_rate=5e-3)
    config.adversarial.update(
        steps=200,
        batch_size=8,
        learning_rate=1e-3,
        validate_every=50,
        signal="rollouts",
        rollouts=2,
    )
    config.adversarial.critic.learning_rate = 2e-3
    config.adversarial.imitation.update(pool_size=1000, weight=10.0)
    return apply_variant(
        config,
        variant,
        quick={
            "data.min_count": 5,
            "val_samples": 200,
            "test_samples": 200,
            "temperatures": "0.7,1.0",
            "critic.max_width": 2,
            "mle.steps": 100,
            "mle.batch_size": 32,
            "adversarial.steps": 20,
            "adversarial.batch_size": 4,
            "adversarial.samples": 3,
            "adversarial.rollouts": 1,
            "adversarial.validate_every": 10,
        },
        paper={
            "max_length": 25,
            "precision": "bfloat16",
            "model.embedding_size": 300,
            "model.hidden_size": 128,
            "model.goal_size": 16,
            "model.dropout": 0.0,
            "critic.embedding_size": 300,
            "critic.max_width": 40,
            "critic.filter_share": 1.0,
            "critic.hidden_size": 128,
            "mle.steps": 40_000,
            "mle.learning_rate": 2e-4,
            "mle.weight_decay": 0.0,
            "mle.validate_every": 2000,
            "mle.critic.learning_rate": 1e-4,
            "adversarial.steps": 10_000,
            "adversarial.batch_size": 16,
            "adversarial.learning_rate": 2e-4,
            "adversarial.validate_every": 500,
            "adversarial.signal": "published",
            "adversarial.rollouts": 4,
            "adversarial.critic.learning_rate": 1e-4,
            "adversarial.leak.intrinsic_share": 1.0,
            "adversarial.leak.mle_steps": 150,
            "adversarial.imitation.pool_size": 100_000,
        },
    )
