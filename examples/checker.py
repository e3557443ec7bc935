"""RL from a checker whose successes are rare: putting six animals in alphabetical order.

python examples/checker.py [--objective scst] [--steps 600]

Likelihood on shuffled lists teaches only the form of an answer, so one sample in 720 is right by
luck. No sorted list is ever shown. The checker gives no partial credit, and so cannot be gamed.
"""

import argparse
import random
from typing import Any

import nwsil

ANIMALS = str.split(
    "ant bear cat dog eagle fox goat horse ibis jaguar koala lion mouse newt owl pig quail rabbit "
    "sheep tiger"
)
LISTED = 6
SIZES = {"train": 400, "val": 200, "test": 200}


def is_sorted(completions: list[str], animals: list[list[str]], **_: Any) -> list[bool]:
    """`animals` is a column of the data."""
    return [text.split() == sorted(own) for text, own in zip(completions, animals, strict=True)]


def data() -> dict[str, list[dict[str, Any]]]:
    """No set of animals comes twice."""
    rng = random.Random(0)
    lists: dict[frozenset[str], list[str]] = {}
    while len(lists) < sum(SIZES.values()):
        animals = rng.sample(ANIMALS, LISTED)
        lists[frozenset(animals)] = animals
    rows = [
        {
            "prompt": " ".join(animals),
            "completions": [" ".join(rng.sample(animals, LISTED)) for _ in range(8)],
            "animals": animals,
        }
        for animals in lists.values()
    ]
    return {split: [rows.pop() for _ in range(size)] for split, size in SIZES.items()}


FIELDS: dict[str, Any] = {
    "data": {"swap_names": 0, "max_source_length": 8},
    "max_length": 8,
    "model": {"embedding_size": 96, "hidden_size": 288, "dropout": 0},
    "decode.method": "greedy",
    "mle": {"steps": 400, "select_by": "last", "validate_every": 400},
    "wsil": {
        "batch_size": 16,
        "samples": 8,
        "baseline": "group",
        "final_rate_share": 1,
        "select_by": "last",
        "validate_every": 100,
        "reward": {"cider": 0, "wasserstein_f": 0, "coverage": 0},
        "imitation": {"buffer_size": 1, "store_references": 0},
    },
    "wsil.reward.text_function": f"{__file__}:is_sorted",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objective", default="wsil-d", help="scst is GRPO here")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    own = {"data.dir": data(), "wsil.objective": options.objective, "wsil.steps": options.steps}
    run = nwsil.train("text_wsil", FIELDS | own, workdir=f"runs/sorting-{options.objective}")
    share = run.results["phases"]["wsil"]["test"]["Own-Reward"]
    print(f"It sorts {share:.0%} of the test lists.")


if __name__ == "__main__":
    main()
