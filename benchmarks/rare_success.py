"""Self-imitation beside tuned GRPO, on the task of examples/checker.py, at equal samples.

python -m benchmarks.rare_success FOLDER [--steps 600] [--seeds 5]

Settings are chosen on the validation lists, with a seed that is not reported: GRPO's by its last
score, and the others' by their score after half the steps. The five seeds are then followed on the
test lists, which choose nothing. All methods have GRPO's baseline. FOLDER keeps the runs.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np

import nwsil
from examples import checker
from nwsil.evaluation.scales import OWN_REWARD
from nwsil.runs.finished import FinishedRun
from nwsil.training.compilation import start_quickly

_TUNING_SEED = 100
_RATES = {"wsil.learning_rate": (3e-4, 1e-3)}
_IMITATING = _RATES | {"wsil.imitation.weight": (2, 8)}
GRIDS: dict[str, dict[str, tuple]] = {
    "scst": {"wsil.learning_rate": (1e-4, 3e-4, 1e-3), "wsil.temperature": (0.7, 1.0)},
    "wsil-d": _IMITATING,
    "wsil-i": _IMITATING,
    "sil-i": _IMITATING | {"wsil.reward.cider": (0.1,)},  # It compares outputs by that.
}
_NAMES = {"scst": "GRPO", "wsil-d": "WSIL-D, which is SIL-D", "wsil-i": "WSIL-I", "sil-i": "SIL-I"}


def curve(folder: Path, seed: int, fields: dict[str, Any]) -> dict[int, float]:
    """By step, how many held-out lists in 100 greedy decoding sorts."""
    data = checker.data()
    if seed != _TUNING_SEED:
        data["val"], data["test"] = data["test"], data["val"]
    shared = checker.FIELDS | {"seed": seed, "score_test": False}
    start = folder / f"mle-{seed}"
    if not (start / "results.json").exists():
        nwsil.train("text_wsil", shared | {"data.dir": data, "phases": "mle"}, workdir=start)
    run = folder / "-".join(map(str, [*fields.values(), seed]))
    if not (run / "results.json").exists():
        own = {"data.dir": data, "data.target": "none", "phases": "wsil", "init_from": start}
        nwsil.train("text_wsil", shared | own | fields, workdir=run)
    log = FinishedRun.read(run).log("wsil")
    return {line["step"]: 100 * line[OWN_REWARD] for line in log if line["split"] == "val"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=600, help="a multiple of 200")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    start_quickly()
    lines = []
    for objective, grid in GRIDS.items():
        fixed = {"wsil.objective": objective, "wsil.steps": options.steps}
        tried = [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())]
        step = options.steps if objective == "scst" else options.steps // 2
        scores = [curve(options.folder, _TUNING_SEED, fixed | one)[step] for one in tried]
        best = tried[np.argmax(scores)]
        curves = [curve(options.folder, seed, fixed | best) for seed in range(options.seeds)]
        lines.append(f"{_NAMES[objective]}: {best}, of trials with {np.round(scores).tolist()}")
        for step in curves[0]:
            values = [one[step] for one in curves]
            spread = f"{min(values):.1f} to {max(values):.1f}"
            lines.append(f"  after {step:4} steps {np.mean(values):5.1f} ({spread})")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
