"""Which metrics a phase's training paid for. A gain in one of those is no independent evidence."""

from collections.abc import Mapping
from typing import Any

from nwsil.evaluation.metrics.captions import BLEUS, VECTOR_METRICS
from nwsil.evaluation.scales import OWN_REWARD

_BLEUS = (*BLEUS, "sacreBLEU")
_BY_REWARD = {
    "cider": ("CIDEr", "Long-CIDEr"),
    "bleu": _BLEUS,
    "wasserstein": VECTOR_METRICS,
    "wasserstein_f": VECTOR_METRICS,
    "nested_wasserstein": VECTOR_METRICS,
    "coverage": ("Concept-Coverage", "Slot-Errors"),  # It pays for the same facts.
}


def trained_on(manifest: Mapping[str, Any], phase: str) -> frozenset[str]:
    """By the rewards of that phase, and of those before it in the same run."""
    config, metrics = manifest["config"], set[str]()
    for name in manifest["phases"][: manifest["phases"].index(phase) + 1]:
        section = config[name]
        rewards = {x for x, weight in section.get("reward", {}).items() if weight}
        rewards |= set(section.get("loss", "").split("-"))
        if section["objective"].startswith("wsil"):
            rewards.add("nested_wasserstein")
        metrics.update(*(_BY_REWARD.get(reward, ()) for reward in rewards))
        if rewards & {"text_function", "function"}:
            metrics.add(OWN_REWARD)
        if config["task"] == "style" and section["objective"] != "autoencoder":
            metrics |= {"Source-BLEU", "G-score"}
        imitates = "sil" in config.get("method", "") and section["objective"] == "adversarial"
        if config["task"] == "text" and imitates:  # Its pool ranks sentences by F1-BLEU.
            metrics |= {f"{x}BLEU-{n}" for x in ("", "Self-", "F1-") for n in range(2, 6)}
    return frozenset(metrics)
