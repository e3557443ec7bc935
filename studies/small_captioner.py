"""The captioner of the studies: small enough that a phase takes one or two minutes of one core."""

from ml_collections import ConfigDict

from nwsil.config import default_config


def get_config() -> ConfigDict:
    config = default_config("captioning", mle="mle", smooth="smoothed", wsil="scst")
    config.phases = "mle,wsil"
    config.data.min_count = 20
    config.model.update(embedding_size=64, hidden_size=128, dropout=0.1)
    for first in (config.mle, config.smooth):
        first.update(steps=1200, validate_every=1200, learning_rate=1e-2, warmup_steps=100)
        first.update(final_rate_share=0.02, weight_decay=0.1)
    config.smooth.token.top_k = 16
    config.smooth.sequence.update(tau_all=0.09, tau_batch=0.13, tau_refs=0.2)
    config.wsil.update(steps=1500, validate_every=1500, learning_rate=2e-3, final_rate_share=0.1)
    config.wsil.update(baseline="leave_one_out", min_references=2)
    return config
