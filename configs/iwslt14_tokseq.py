"""IWSLT'14, German to English, at the settings of Elbayad et al. (2018). For an accelerator.

python -m nwsil.main --config=configs/iwslt14_tokseq.py --config.data.dir=FOLDER

The token temperature was published for GloVe vectors trained on the corpus. Name yours with
`vectors.path`, or retune it: see docs/methods.md.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("translation", smooth="smoothed")
    config.data.update(name="iwslt14", units="words", lowercase=True, min_count=2)
    config.data.update(source_size=32_000, target_size=22_000, max_source_length=46)
    config.precision = "bfloat16"
    config.max_length = 48
    config.model.update(embedding_size=128, hidden_size=256, attention_size=256, dropout=0.2)
    config.model.tie_embeddings = False
    config.decode.update(method="beam", beam_size=3)
    config.smooth.update(
        loss="tok-seq-bleu-batch",
        steps=35 * 153_000 // 32,
        batch_size=32,
        learning_rate=1e-3,
        final_rate_share=0.125,
        validate_every=5000,
    )
    config.smooth.token.update(tau=0.045, alpha=0.8)
    config.smooth.sequence.update(alpha=0.7, tau_all=0.10, tau_batch=0.15, reward_tau=0.5)
    quick = {"smooth.steps": 200, "data.max_eval_sentences": 100, "buckets": 1}
    quick |= {"data.source_size": 2000, "data.target_size": 2000}
    quick |= {"smooth.learning_rate": 5e-3, "decode.method": "greedy"}
    return apply_variant(config, variant, quick=quick)
