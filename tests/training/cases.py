"""Steps that between them have every model and every objective, and a walk over their programs."""

from pathlib import Path

import pytest
from jax.extend.core import subjaxprs

_OWN_MODEL = f"{Path(__file__).parents[2] / 'examples' / 'own_parts.py'}:Gru"
_RL = {"p__samples": 3, "p__imitation__first_rate": 1.0}
_SUMMED = _RL | {"p__imitation__form": "summed"}
_GAN = _SUMMED | {"p__samples": 2, "p__rollouts": 1, "p__imitation__pool_size": 64}
_TRANSFORMER = {"model__kind": "transformer"}

# The task, the objective, other fields, and the number of rollouts.
CASES = {
    "mle": ("translation", "mle", _TRANSFORMER | {"buckets": 1}, 0),
    "smoothed": (
        "captioning",
        "smoothed",
        _TRANSFORMER | {"p__loss": "tok-seq-cider-edit-refs"},
        0,
    ),
    "lazy": ("translation", "smoothed", {"p__loss": "tok-seq-lazy-hamming-batch", "buckets": 1}, 0),
    "copying": ("text_to_text", "mle", {}, 0),
    "scst": ("captioning", "scst", _RL | _TRANSFORMER, 1),
    "minimum-risk": ("captioning", "minimum-risk", _RL | {"model__kind": _OWN_MODEL}, 1),
    "mixer": ("captioning", "mixer", _RL | {"p__kl_weight": 0.1}, 1),
    "best-of-k": ("video", "best-of-k", _RL | {"model__kind": "attention"}, 1),
    "sil-d": ("captioning", "sil-d", _RL | {"p__imitation__store_beams": 2}, 2),
    "sil-i": ("captioning", "sil-i", _RL | {"p__imitation__gated": True}, 1),
    "wsil-d": ("captioning", "wsil-d", _SUMMED | {"model__kind": "top_down"}, 1),
    "wsil-i": ("captioning", "wsil-i", _RL | {"transport__solver": "sinkhorn"}, 1),
    "seqgan": ("synthetic", "adversarial", _GAN | {"method": "seqgan", "max_length": 6}, 2),
    "leakgan": ("text", "adversarial", _GAN | {"p__signal": "both", "max_length": 14}, 2),
    "autoencoder": ("style", "autoencoder", {}, 0),
    "transfer": ("style", "sil-d", _SUMMED | {"p__anchor_weight": 0.1}, 1),
}


def each_case():
    cases = [pytest.param(*case, id=name) for name, case in CASES.items()]
    return pytest.mark.parametrize(("task", "objective", "fields", "rollouts"), cases)


def equations(program):
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)
