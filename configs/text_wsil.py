"""Any text-to-text task, on your own file: likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/text_wsil.py --config.data.dir=my_data

The vocabulary, the lengths and the steps follow from the data. docs/tutorial.md has the rest.
"""

from typing import Any

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config
from nwsil.training.pretrained import usual_learning_rate, weights_tuned_in_full


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("text_to_text", mle="mle", smooth="smoothed", wsil="wsil-d")
    config.phases = "mle,wsil"  # For loss smoothing, put smooth in place of mle.
    config.model.update(embedding_size=96, hidden_size=192, attention_size=64, dropout=0.2)
    config.decode.update(method="beam", beam_size=5, length_penalty=1.0)
    config.transport.update(masses="idf", iterations=25, inner="wasserstein-f")
    config.mle.update(steps=0, batch_size=32, learning_rate=4e-3, warmup_steps=100, clip_norm=1.0)
    config.mle.update(final_rate_share=0.02, weight_decay=0.05, validate_every=0)
    config.smooth.update({**config.mle, "objective": "smoothed"})
    config.wsil.update(steps=0, learning_rate=7e-4, final_rate_share=0.1, validate_every=0)
    config.wsil.baseline = "leave_one_out"
    config.wsil.reward.update(wasserstein_f=4.0, coverage=-1.0)  # -1 follows the data.
    config.wsil.imitation.update(
        form="summed", weight=2.0, first_rate=1.0, buffer_size=2, store_references=1, visits=2
    )
    quick = {"token_budget": 2_000_000, "data.max_eval_sentences": 200, "model.hidden_size": 128}
    return apply_variant(config, variant, quick=quick | {"wsil.batch_size": 8})


def pretrained_values(config: ConfigDict, variant: str) -> dict[str, Any]:
    """What --config.model.pretrained changes above. Your other flags still have the last word."""
    rate = usual_learning_rate(config.model)
    likelihood = {"batch_size": 16, "learning_rate": rate, "warmup_steps": 10, "weight_decay": 0.0}
    values = {f"{phase}.{x}": likelihood[x] for phase in ("mle", "smooth") for x in likelihood}
    values |= {"wsil.batch_size": 8, "wsil.samples": 4, "wsil.learning_rate": rate / 5}
    values |= {"wsil.warmup_steps": 5, "wsil.temperature": 0.7, "wsil.imitation.weight": 0.25}
    values["wsil.reward.coverage"] = 0.0  # Such a model copies well, and loses CIDEr by more of it.
    values |= {"model.dropout": 0.0, "decode.beam_size": 4, "decode.batch_size": 32}
    quick = {"token_budget": 50_000, "data.max_eval_sentences": 100, "wsil.batch_size": 4}
    if variant == "quick" and weights_tuned_in_full(config.model) > 100_000_000:
        quick |= {"token_budget": 12_000, "decode.method": "greedy"}  # Or it takes 20 minutes.
    return values | quick if variant == "quick" else values
