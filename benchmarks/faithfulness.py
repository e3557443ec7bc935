"""The share of outputs that drop, repeat or invent a fact, by checks that no training uses.

python -m benchmarks.faithfulness e2e OUTPUTS ... [--train FILE]
python -m benchmarks.faithfulness commongen OUTPUTS ...

OUTPUTS are phases' `val_outputs.json` or `test_outputs.json`, or tables with a column of sources
and one of outputs. Patterns look for E2E's slots, so they miss some wordings: the first row puts
the human references through the same check. With --train, E2E's CIDEr is also given for the inputs
whose set of slots training lacks. A CommonGen concept counts if a word has its Porter stem.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

import nwsil
from nwsil.data.io.files import read_json
from nwsil.data.records.columns import Columns
from nwsil.data.records.reading import read_records
from nwsil.evaluation.judges.concepts import concept_coverage
from nwsil.evaluation.judges.slots import PlaceNames, place_names, slot_errors, slots


def read_pairs(path: Path) -> list[tuple[str, str]]:
    if path.suffix == ".json":
        return [(record["input"], record["text"]) for record in read_json(path)]
    rows = Columns().rows(read_records(path, Columns().is_column))
    return [(source, text) for _, source, texts, _ in rows for text in texts]


def shares(check: Callable, pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    found = [check(*pair) | {"words": len(pair[1].split()) / 100} for pair in pairs]
    return {name: 100 * float(np.mean([one[name] for one in found])) for name in found[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["e2e", "commongen"])
    parser.add_argument("outputs", nargs="+", type=Path, help="the first must be a phase's")
    parser.add_argument("--train", type=Path, help="E2E's training file")
    options = parser.parse_args()
    references = {x["input"]: x["references"] for x in read_json(options.outputs[0])}
    names = PlaceNames(place_names(references))
    seen = {frozenset(slots(x)) for x, _ in read_pairs(options.train)} if options.train else None

    def check(source: str, text: str) -> dict[str, float]:
        if options.data == "e2e":
            return {x: count > 0 for x, count in slot_errors(source, text, names)._asdict().items()}
        covered = concept_coverage(source, text)
        return {"concepts covered": covered, "dropped": covered < 1}

    human = [(source, text) for source, texts in references.items() for text in texts]
    rows = [{"outputs": "the references", **shares(check, human)}]
    for path in options.outputs:
        pairs = read_pairs(path)
        rows.append({"outputs": str(path), **shares(check, pairs)})
        if seen:
            groups = [references[source] for source, _ in pairs]
            items = nwsil.score([text for _, text in pairs], groups, metrics="CIDEr").items
            new = [frozenset(slots(source)) not in seen for source, _ in pairs]
            scores = np.array([item["CIDEr"] for item in items])[new]
            rows[-1][f"CIDEr on {sum(new)} new sets"] = scores.mean() if any(new) else None
    print(tabulate(rows, "keys", floatfmt=".1f"))


if __name__ == "__main__":
    main()
