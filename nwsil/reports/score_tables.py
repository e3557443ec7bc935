"""The page's tables of scores. A number is bold only if a test finds it the best."""

from collections.abc import Iterator, Mapping, Sequence

from nwsil.errors import InputError
from nwsil.evaluation.scales import lower_is_better, shown
from nwsil.evaluation.significance import Estimate, estimates
from nwsil.reports.comparison import TRAINED, TRAINED_NOTE, shared_metrics
from nwsil.reports.markup import Markup, tag
from nwsil.reports.systems import Outputs, System, in_one_order, phase_outputs
from nwsil.runs.finished import FinishedRun

_LEVEL = 0.05
_TESTED = (
    "Under a score is its 95% interval. Bold beats every other phase in its column at "
    f"p < {_LEVEL}, by a paired bootstrap over the items. A score without an interval was not "
    "tested. Each row is one seed, so none of this says how training again would end; for that, "
    "give several seeds to nwsil compare."
)
_UNTESTED = "Nothing is tested or bold, as these runs differ in their items or their scoring."


def labelled_phases(runs: Sequence[FinishedRun]) -> Iterator[tuple[FinishedRun, str, str]]:
    for run in runs:
        for phase in run.phases:
            yield run, phase, f"{run.name}/{phase}" if len(runs) > 1 else phase


def score_tables(runs: Sequence[FinishedRun]) -> Iterator[Markup]:
    notes = {}
    for split in ("test", "val"):
        rows = [x for x in labelled_phases(runs) if split in x[0].results["phases"][x[1]]]
        if not rows:
            continue
        outputs = [phase_outputs(run, phase, split) for run, phase, _ in rows]
        baselines = {
            x: y[split] for x, y in runs[0].results.get("baselines", {}).items() if split in y
        }
        scores = [*(one.sample.scores for one in outputs), *baselines.values()]
        metrics = list(dict.fromkeys(name for one in scores for name in one))
        found = _estimates(outputs)
        notes[_TESTED if found[0] else _UNTESTED] = True
        notes[f"{TRAINED_NOTE}."] = any(one.trained_on for one in outputs)
        heads = (tag("th", name, class_="number") for name in metrics)
        lines = [tag("tr", tag("th", split), tag("th", "objective"), heads)]
        for (run, phase, label), own, estimate in zip(rows, outputs, found, strict=True):
            rivals = [other for other in found if other is not estimate]
            cells = (_cell(name, own, estimate.get(name), rivals) for name in metrics)
            objective = run.results["phases"][phase]["objective"]
            lines.append(tag("tr", tag("td", label), tag("td", objective), cells))
        for label, values in reversed(baselines.items()):
            texts = (shown(name, values[name]) if name in values else "" for name in metrics)
            numbers = (tag("td", text, class_="number") for text in texts)
            lines.insert(1, tag("tr", tag("td", label), tag("td"), numbers))
        yield tag("div", tag("table", lines), class_="scrolls")
    yield tag("p", " ".join(note for note, holds in notes.items() if holds), class_="note")


def _estimates(outputs: Sequence[Outputs]) -> list[dict[str, Estimate]]:
    """Each row's intervals by metric, or none if the rows cannot be paired."""
    nothing: list[dict[str, Estimate]] = [{} for _ in outputs]
    try:
        systems = in_one_order([System("", [one]) for one in outputs])
    except InputError:
        return nothing
    if len({one.basis for one in outputs}) > 1:
        return nothing
    return estimates([[x.seeds[0].sample] for x in systems], shared_metrics(systems))


def _cell(
    metric: str, own: Outputs, estimate: Estimate | None, rivals: Sequence[Mapping[str, Estimate]]
) -> Markup:
    if metric not in own.sample.scores:
        return tag("td")
    text = shown(metric, own.sample.scores[metric])
    mark = TRAINED * (metric in own.trained_on)
    if not (estimate and (interval := estimate.interval())):
        return tag("td", text + mark, class_="number")
    sign = -1 if lower_is_better(metric) else 1
    gains = [estimate.minus(rival[metric]) for rival in rivals]
    wins = gains and all(sign * x.mean > 0 and (x.p_value() or 1) < _LEVEL for x in gains)
    ends = tag("small", " to ".join(shown(metric, end) for end in interval))
    return tag("td", tag("b" if wins else "span", text), mark, ends, class_="number")
