"""Learn the language of a random LSTM: maximum likelihood, then adversarial training.

python -m nwsil.main --config=configs/synthetic_wsil.py [--config.method=seqgan]

docs/results.md has its run times and scores. `:paper` has the sizes of Zhang et al. (2020).
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("synthetic", mle="mle", adversarial="adversarial")
    config.update(test_samples=5000, val_samples=1000, log_every=25)
    config.decode.batch_size = 100
    config.model.update(embedding_size=32, hidden_size=32, goal_size=2)
    config.critic.update(embedding_size=32, max_width=4, filter_share=0.2, hidden_size=32)
    config.mle.update(
        steps=3000,
        batch_size=64,
        learning_rate=1e-2,
        final_rate_share=0.1,
        weight_decay=0.1,
        validate_every=500,
        select_by="last",
    )
    config.mle.critic.update(every=5, learning_rate=5e-3)
    config.adversarial.update(
        steps=300,
        batch_size=8,
        learning_rate=2e-3,
        validate_every=50,
        signal="rollouts",
        rollouts=2,
    )
    config.adversarial.imitation.update(pool_size=1000, weight=10.0)
    return apply_variant(config, variant, quick={}, paper={})
