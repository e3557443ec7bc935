"""The text that ends a run: the score table and a few outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nwsil.evaluation.scales import shown
from nwsil.tables import Table, as_text, indented

_EXAMPLES = 4
_COLUMNS = 10
_LINES, _CHARACTERS = 12, 800  # Of an example.


def summary(results: Mapping[str, Any], outputs: Mapping[str, Sequence[Mapping]]) -> str:
    lines, indent = [], max(map(len, ["reference", *outputs]))
    first = next(iter(outputs.values()))
    for index in range(0, len(first), -(-len(first) // _EXAMPLES)):
        texts = {name: phase[index]["text"] for name, phase in outputs.items()}
        if references := first[index].get("references"):
            texts["reference"] = references[0].strip("\n")
        lines += ["", _excerpt(first[index]["input"], "")]
        margin = " " * (indent + 4)
        lines += [f"  {name:{indent}}  {_excerpt(text, margin)}" for name, text in texts.items()]

    decoding = _describe(results["decode"])
    lines += ["", f"Scores on {results['data']}, seed {results['seed']}, {decoding}:"]
    entries = {
        "-" * number: {"objective": name, **scores}
        for number, (name, scores) in enumerate(results.get("baselines", {}).items(), 1)
    } | results["phases"]
    rows = [
        ([name, entry["objective"], split], entry[split])
        for name, entry in entries.items()
        for split in ("val", "test")
        if split in entry
    ]
    metrics = list(dict.fromkeys(metric for _, scores in rows for metric in scores))
    for block in np.array_split(metrics, -(-len(metrics) // _COLUMNS)):
        lines.append(_table(rows, block.tolist()))
    lines += [note for name, entry in results["phases"].items() for note in _notes(name, entry)]
    return "\n".join([*lines, *filter(None, [results["signature"], results["notice"]])])


def kept_start_note(phase: str, entry: Mapping[str, Any]) -> str:
    """Empty unless the phase's best parameters are those that it began with."""
    if not entry.get("kept_start"):
        return ""
    metric, reached = entry["reached"]["metric"], entry["reached"]["val"]
    return (
        f"{phase} kept its starting parameters, as training made them no better on validation: "
        f"{metric} {shown(metric, entry['val'][metric])} at the start, and "
        f"{shown(metric, reached[metric])} at the end."
    )


def _notes(phase: str, entry: Mapping[str, Any]) -> list[str]:
    notes = [kept_start_note(phase, entry)]
    if step := entry.get("stopped_at"):
        notes.append(
            f"{phase} stopped at step {step:,}, out of patience (config.{phase}.patience)."
        )
    if counts := entry.get("unfinished"):
        stopped = " and ".join(f"{count:,} {split}" for split, count in counts.items())
        notes.append(
            f"{phase}: {stopped} output(s) had not ended at their limit (config.max_length)."
        )
    return list(filter(None, notes))


def _excerpt(text: str, margin: str) -> str:
    """The files of outputs have long ones whole."""
    start = "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
    return indented(start if start == text else f"{start} [...]", margin)


def _table(rows: Sequence[tuple[list[str], Mapping[str, float]]], metrics: list[str]) -> str:
    cells = [["phase", "objective", "split", *metrics]] + [
        [*names, *(shown(name, scores[name]) if name in scores else "-" for name in metrics)]
        for names, scores in rows
    ]
    return as_text(Table("", cells, labels=3))


def _describe(decode: Mapping[str, Any]) -> str:
    """
    >>> _describe({"method": "beam", "beam_size": 3, "ensemble": "runs/other"})
    'beam 3, in an ensemble with runs/other'
    """
    names = {"greedy": "greedy", "sample": "sampled", "beam": f"beam {decode['beam_size']}"}
    others = decode["ensemble"] and f", in an ensemble with {decode['ensemble']}"
    return names[decode["method"]] + others
