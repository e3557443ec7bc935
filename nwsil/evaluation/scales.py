"""How to read a metric, by its name. NLLs are in nats a token, and all others scaled by 100."""


def lower_is_better(metric: str) -> bool:
    return metric.endswith("NLL") or metric.startswith("Self-BLEU") or metric == "Cut-off"


def shown(metric: str, value: float) -> str:
    """
    >>> shown("Oracle-NLL", 9.0712), shown("CIDEr", 91.84)
    ('9.071', '91.8')
    """
    return f"{value:.{3 if metric.endswith('NLL') else 1}f}"
