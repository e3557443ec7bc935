"""The text of `nwsil preview`: each split's size, and a few examples as the model gets them."""

import itertools

import numpy as np

from nwsil.data.batches import evenly_spaced
from nwsil.data.io.location import SPLITS
from nwsil.tables import Table, as_text, indented
from nwsil.training.task import Fed, Task

_SHOWN_REFERENCES = 2


def preview(task: Task, count: int) -> str:
    rows = [["split", "inputs", "references", "source tokens", "reference tokens"]]
    sizes = {split: [_lengths(fed) for fed in task.fed(split)] for split in SPLITS}
    for split, inputs in sizes.items():
        references = [length for _, lengths in inputs for length in lengths]
        spreads = _spread([source for source, _ in inputs]), _spread(references)
        rows.append([split, f"{len(inputs):,}", f"{len(references):,}", *spreads])
    lines = ["", as_text(Table(f"{task.data_name}, with the median and the most tokens:", rows))]
    chosen = set(evenly_spaced(range(len(sizes["train"])), count))
    shown = itertools.compress(task.fed("train"), map(chosen.__contains__, range(max(chosen) + 1)))
    for number, fed in zip(sorted(chosen), shown, strict=True):
        lines += ["", f"Training input {number + 1:,}:"]
        lines += [_quoted(fed.source)] if fed.source else []
        for text, ids in list(zip(fed.references, fed.reference_ids, strict=True))[
            :_SHOWN_REFERENCES
        ]:
            lines += [
                f"The model learns to write, in {len(ids):,} tokens with its end:",
                _quoted(text),
            ]
    if notes := task.preview_notes():
        lines += ["", notes[0], *map(_quoted, notes[1:])]
    return "\n".join(lines)


def _lengths(fed: Fed) -> tuple[int, list[int]]:
    return len(fed.source_ids), list(map(len, fed.reference_ids))


def _spread(lengths: list[int]) -> str:
    return f"{np.median(lengths):,.0f} / {max(lengths):,}" if any(lengths) else "-"


def _quoted(text: str) -> str:
    """A margin shows where its lines begin, and that it may end with an empty one."""
    return "  | " + indented(text, "  | ")
