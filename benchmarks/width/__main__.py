"""Times everything that a user calls, at a usual size and at ten times that. The worst come first.

python -m benchmarks.width [PART_OF_A_NAME ...]

A ratio is our time over a peer's or a floor's, from calls that take turns. Growth is our time at
the larger size over ten times that at the usual one, and ranks the cases that have no peer.
"""

import argparse
import logging
import sys
import time

import numpy as np

from benchmarks import harness
from benchmarks.width import commands, functions, runs, scoring  # noqa: F401  (They add cases.)
from benchmarks.width.cases import CASES, Case, Race
from nwsil.errors import logger
from nwsil.tables import Table, as_text

_ROUNDS, _SECONDS = 9, 2.0  # Fewer rounds, if they take longer than this.


def timed(race: Race) -> tuple[float, float | None]:
    """Our milliseconds, and their ratio to the other's: medians, after a first call of each."""
    calls = {name: call for name, call in zip(("ours", "other"), race, strict=False) if call}
    harness.milliseconds(calls, 1)
    rounds, began = [], time.perf_counter()
    while len(rounds) < _ROUNDS and (not rounds or time.perf_counter() - began < _SECONDS):
        rounds.append(np.concatenate(list(harness.milliseconds(calls, 1).values())))
    times = np.array(rounds)
    ratio = float(np.median(times[:, 0] / times[:, 1])) if race.other else None
    return float(np.median(times[:, 0])), ratio


def row_of(case: Case) -> tuple[float, list[str]]:
    usual, usual_ratio = timed(case.race(case.size))
    large, large_ratio = timed(race := case.race(10 * case.size))
    growth, ratios = large / usual / 10, [usual_ratio, large_ratio]
    worst = max(filter(None, ratios), default=growth)
    numbers = [f"{usual:.1f}", *("" if x is None else f"{x:.2f}" for x in (*ratios, growth))]
    note = " ".join(filter(None, [race.note, case.why]))
    return worst, [case.name, case.against, f"{case.size:,}", *numbers, note]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], metavar="PART_OF_A_NAME")
    names = parser.parse_args().names
    if not (chosen := [one for one in CASES if any(name in one.name for name in names)]):
        parser.error(f"The cases are: {'; '.join(one.name for one in CASES)}.")
    logger.setLevel(logging.ERROR)
    rows = []
    for one in chosen:
        rows.append(row_of(one))
        print(*rows[-1][1], sep=" | ", file=sys.stderr, flush=True)
    head = ["Case", "Against", "Size", "ms", "Ratio", "At ten times", "Growth", "Note"]
    print(as_text(Table("Worst first", [head, *(row for _, row in sorted(rows)[::-1])], labels=2)))


if __name__ == "__main__":
    main()
