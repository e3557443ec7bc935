"""The temperature sweep of a run without inputs, and the charts of one run or several."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.files import read_json, read_json_lines, write_json
from nwsil.data.io.location import name_of
from nwsil.data.io.storage import write_atomically
from nwsil.errors import InputError, intact
from nwsil.evaluation.plots import Line, Panel, chart
from nwsil.evaluation.scales import lower_is_better
from nwsil.runs import hosts
from nwsil.training.task import Evaluate

_SWEEP = "sweep.json"
_PRETRAINING = ("mle", "leakgan-mle")  # The labels of such phases.


class _Curve(NamedTuple):
    """Scores over steps or temperatures. `base` is true for pretraining."""

    label: str
    run: str
    points: list[dict[str, Any]]
    base: bool


def sweep(
    evaluate: Evaluate, temperatures: Sequence[float], split: str, label: str, folder: Path
) -> None:
    """Scores samples at each temperature, into `folder`."""
    if temperatures:
        points = [{"temperature": t} | evaluate(split, t) for t in temperatures]
        content = {"label": label, "split": split, "points": points}
        hosts.on_first(lambda: write_json(folder / _SWEEP, content))


def draw(runs: Sequence[Path], folder: Path) -> list[Path]:
    """Writes `training.png`, and `quality_diversity.png` if there are sweeps, into `folder`."""
    with intact(", ".join(map(str, runs))):
        pictures = _pictures({run: _read_results(run) for run in runs})
    for name, picture in pictures.items():
        write_atomically(folder / name, picture)
    return [folder / name for name in pictures]


def _read_results(run: Path) -> dict[str, Any]:
    if not (run / "results.json").exists():
        raise InputError(f"{run} has no results.json. Name the workdir of a finished run.")
    results = read_json(run / "results.json")
    if "trade_offs" not in results:
        raise InputError(f"{run} has nothing to plot: charts are of the tasks text and synthetic.")
    return results


def _pictures(results: dict[Path, dict[str, Any]]) -> dict[str, bytes]:
    first = next(iter(results.values()))
    data, pairs = first["data"], first["trade_offs"]
    logs, sweeps, splits = [], [], set()
    for run, result in results.items():
        if (result["data"], result["trade_offs"]) != (data, pairs):
            raise InputError(f"{run} was trained on {result['data']}, not {data}. Plot it apart.")
        for name, phase in result["phases"].items():
            label, log = phase["objective"], read_json_lines(run / name / "log.jsonl")
            lines = [line for line in log if line["split"] == "val"]
            logs.append(_Curve(label, name_of(run), lines, label in _PRETRAINING))
        for place in (run, *(run / name for name in result["phases"])):
            if (place / _SWEEP).exists():
                found = read_json(place / _SWEEP)
                base = place == run or found["label"] in _PRETRAINING
                sweeps.append(_Curve(found["label"], name_of(run), found["points"], base))
                splits.add(found["split"])
    if len(splits) > 1:
        raise InputError("Some of these runs swept the test split, and some not. Plot them apart.")

    pictures = {"training.png": chart(f"{data}, validation", _training_panels(logs, pairs[0]))}
    for split in splits:
        real = [(name, x[split]) for name, x in first["baselines"].items() if split in x]
        panels = [_trade_off_panel(_distinct(sweeps), real, *pair) for pair in sorted(pairs)]
        pictures["quality_diversity.png"] = chart(f"{data}, {split}, by temperature", panels)
    return pictures


def _training_panels(logs: list[_Curve], metrics: Sequence[str]) -> list[Panel]:
    logs = _distinct(logs)

    def line(curve: _Curve, metric: str) -> Line:
        steps, values = ([point[name] for point in curve.points] for name in ("step", metric))
        return Line(curve.label, steps, values, curve.base)

    groups = {
        "Pretraining steps": [curve for curve in logs if curve.base],
        "Adversarial steps": [curve for curve in logs if not curve.base],
    }
    return [
        Panel(axis, _axis(metric), [line(curve, metric) for curve in curves])
        for axis, curves in groups.items()
        for metric in metrics
        if curves
    ]


def _trade_off_panel(
    sweeps: list[_Curve], real: list[tuple[str, dict[str, float]]], quality: str, diversity: str
) -> Panel:
    lines = []
    for number, (label, _, points, base) in enumerate(sweeps):
        xs, ys, temperatures = (
            [point[n] for point in points] for n in (diversity, quality, "temperature")
        )
        lines.append(Line(label, xs, ys, base, [f"{t:g}" for t in temperatures if number == 0]))
    lines += [Line(name, [scores[diversity]], [scores[quality]], True) for name, scores in real]
    return Panel(_axis(diversity), _axis(quality), lines)


def _distinct(curves: list[_Curve]) -> list[_Curve]:
    """Runs that share a pretraining show it once. Curves of one method are named by their runs."""
    kept = [
        c for n, c in enumerate(curves) if all(c.points != other.points for other in curves[:n])
    ]
    uses = collections.Counter(curve.label for curve in kept)
    return [c._replace(label=f"{c.label} ({c.run})") if uses[c.label] > 1 else c for c in kept]


def _axis(metric: str) -> str:
    name = "Held-out NLL" if metric == "NLL" else metric
    return f"{name} ({'lower' if lower_is_better(metric) else 'higher'} is better)"
