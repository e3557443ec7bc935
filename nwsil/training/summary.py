"""The text that ends a run: the score table and a few outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from nwsil.training.task import Output

_EXAMPLES = 4


def summary(results: Mapping[str, Any], outputs: Mapping[str, Sequence[Output]]) -> str:
    phases = results["phases"]
    metrics = list(next(iter(phases.values()))["val"])
    rows = [["phase", "objective", "split", *metrics]] + [
        [name, phase["objective"], split, *(f"{phase[split][metric]:.1f}" for metric in metrics)]
        for name, phase in phases.items()
        for split in ("val", "test")
        if split in phase
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    lines, indent = [], max(map(len, ["reference", *outputs]))
    shown = next(iter(outputs.values()))
    for index in range(0, len(shown), -(-len(shown) // _EXAMPLES)):
        texts = {name: phase[index].text for name, phase in outputs.items()}
        texts["reference"] = " ".join(shown[index].references[0].split())
        lines += [
            "",
            shown[index].input,
            *(f"  {name:{indent}}  {text}" for name, text in texts.items()),
        ]

    decoding = _describe(results["decode"])
    lines += ["", f"Scores on {results['data']}, seed {results['seed']}, {decoding}:"]
    for row in rows:
        cells = zip(row, widths, strict=True)
        lines.append(
            "  ".join(c.ljust(w) if i < 3 else c.rjust(w) for i, (c, w) in enumerate(cells))
        )
    return "\n".join([*lines, *filter(None, [results["signature"], results["notice"]])])


def _describe(decode: Mapping[str, Any]) -> str:
    """
    >>> _describe({"method": "beam", "beam_size": 3, "ensemble": "runs/other"})
    'beam 3, in an ensemble with runs/other'
    """
    names = {"greedy": "greedy", "sample": "sampled", "beam": f"beam {decode['beam_size']}"}
    others = decode["ensemble"] and f", in an ensemble with {decode['ensemble']}"
    return names[decode["method"]] + others
