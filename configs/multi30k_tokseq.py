"""Translate Multi30k from German to English, with a Bi-LSTM and loss smoothing at both levels.

python -m nwsil.main --config=configs/multi30k_tokseq.py [--config.smooth.loss=mle]

docs/methods.md lists the losses.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("translation", smooth="smoothed")
    config.data.update(source_size=5000, target_size=4000)
    config.model.update(attention_size=64, dropout=0.2)
    config.decode.update(method="beam", beam_size=5, length_penalty=1.0)
    config.smooth.update(
        loss="tok-seq-lazy-bleu-batch",
        steps=4000,
        batch_size=64,
        learning_rate=4e-3,
        warmup_steps=100,
        final_rate_share=0.02,
        weight_decay=0.05,
        clip_norm=1.0,
    )
    config.smooth.token.update(tau=0.045, top_k=16)
    config.smooth.sequence.update(tau_all=0.09, tau_batch=0.125, tau_refs=0.2)
    quick = {"smooth.steps": 300, "smooth.warmup_steps": 20, "smooth.batch_size": 32, "buckets": 1}
    quick |= {"data.max_eval_sentences": 100}
    return apply_variant(config, variant, quick=quick | {"decode.method": "greedy"})
