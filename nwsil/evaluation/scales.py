"""How to read a metric, by its name. NLLs are in nats a token, and shares are scaled by 100."""

OWN_REWARD = "Own-Reward"  # The mean of a phase's own functions, times their weights.
_FAULTS = ("Cut-off", "Broken", "CHAIR-s", "CHAIR-i", "Slot-Errors", "Perplexity", "Seconds")


def lower_is_better(metric: str) -> bool:
    return metric.endswith("NLL") or metric.startswith("Self-BLEU") or metric in _FAULTS


def shown(metric: str, value: float) -> str:
    """
    >>> shown("Oracle-NLL", 9.0712), shown("CIDEr", 91.84)
    ('9.071', '91.8')
    """
    places = 3 if metric.endswith(("NLL", OWN_REWARD)) else 2 if metric == "Broken" else 1
    return f"{value:.{places}f}"
