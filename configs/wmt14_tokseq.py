"""WMT'14, English to French, at the settings of Elbayad et al. (2018). For accelerators.

python -m nwsil.main --config=configs/wmt14_tokseq.py --config.vectors.path=FRENCH.vec

The data comes from TFDS. The authors trained on a selection of 12 million of its pairs: to use
that, set `data.tfds` to nothing and name its folder with `data.dir`. The settings are those of
the WMT'14 configs in their code (elbayadm/seq2seq), which leave the embedding's size unstated.
"""

from ml_collections import ConfigDict

from nwsil.config import apply_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config("translation", smooth="smoothed")
    config.data.update(name="wmt14", tfds="wmt14_translate/fr-en", source="en", target="fr")
    config.data.update(units="words", source_size=30_000, target_size=30_000, max_source_length=81)
    config.precision = "bfloat16"
    config.max_length = 81
    config.model.update(embedding_size=512, hidden_size=1024, attention_size=1024, layers=3)
    config.model.update(dropout=0.2, tie_embeddings=False)
    config.decode.update(method="beam", beam_size=3)
    config.checkpoint_every = 10_000
    config.smooth.update(
        loss="tok-seq-bleu-batch",
        steps=4 * 12_000_000 // 32,
        batch_size=32,
        learning_rate=5e-4,
        final_rate_share=0.1,
        validate_every=20_000,
    )
    config.smooth.token.update(tau=0.05, alpha=0.4, top_k=64)
    config.smooth.sequence.update(alpha=0.3, tau_batch=0.3, reward_tau=0.5)
    quick = {"smooth.steps": 200, "data.max_eval_sentences": 100, "buckets": 1, "model.layers": 1}
    quick |= {"model.embedding_size": 64, "model.hidden_size": 128, "model.attention_size": 64}
    quick |= {"data.source_size": 2000, "data.target_size": 2000}
    quick |= {"smooth.learning_rate": 5e-3, "decode.method": "greedy"}
    return apply_variant(config, variant, quick=quick)
