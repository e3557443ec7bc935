"""Learn the language of a random LSTM: maximum likelihood, then LeakGAN with WSIL.

python -m nwsil.main --config=configs/synthetic_wsil.py [--config.method=seqgan]

docs/results/generation.md has its run time and scores. `:paper` has the sizes of Zhang et al.
(2020), who do not say how long they trained.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("synthetic", mle="mle", adversarial="adversarial")
    config.log_every = 25
    config.decode.batch_size = 100
    config.update(val_samples=1000, test_samples=5000)
    config.model.update(embedding_size=32, hidden_size=32, goal_size=2)
    config.critic.update(embedding_size=64, max_width=5, hidden_size=64)
    config.mle.update(
        steps=2000,  # With more, LeakGAN's generator overfits.
        batch_size=64,
        learning_rate=1e-2,
        final_rate_share=0.1,
        weight_decay=0.1,
        validate_every=500,
        select_by="last",
    )
    config.mle.critic.update(every=2, learning_rate=2e-3)
    config.mle.leak.decay_factor = 5.0
    config.adversarial.update(
        steps=150, batch_size=16, samples=4, learning_rate=4e-3, validate_every=30, rollouts=2
    )
    config.adversarial.leak.update(rate_factor=0.25, decay_factor=5.0, mle_steps=3)
    config.adversarial.imitation.update(pool_size=1000, weight=30.0)
    return apply_variant(
        config,
        variant,
        quick={
            "data.sentences": 1000,
            "val_samples": 200,
            "test_samples": 200,
            "temperatures": "0.7,1.0",
            "critic.max_width": 2,
            "critic.filter_share": 0.2,
            "mle.steps": 100,
            "mle.batch_size": 32,
            "adversarial.steps": 20,
            "adversarial.batch_size": 4,
            "adversarial.samples": 3,
            "adversarial.rollouts": 1,
            "adversarial.validate_every": 10,
        },
        paper={
            "precision": "bfloat16",
            "test_samples": 10_000,
            "adversarial.leak.rate_factor": 1.0,
            "model.embedding_size": 300,
            "model.hidden_size": 128,
            "model.goal_size": 16,
            "model.dropout": 0.0,
            "critic.embedding_size": 300,
            "critic.max_width": 40,
            "critic.hidden_size": 128,
            "mle.steps": 18_750,
            "mle.learning_rate": 2e-4,
            "mle.weight_decay": 0.0,
            "mle.validate_every": 1000,
            "mle.critic.every": 5,
            "mle.critic.learning_rate": 1e-4,
            "adversarial.steps": 10_000,
            "adversarial.samples": 5,
            "adversarial.learning_rate": 2e-4,
            "adversarial.validate_every": 500,
            "adversarial.rollouts": 4,
            "adversarial.critic.learning_rate": 1e-4,
            "adversarial.leak.intrinsic_share": 1.0,
            "adversarial.leak.mle_steps": 150,
            "adversarial.imitation.pool_size": 100_000,
        },
    )
