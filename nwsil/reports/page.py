"""One self-contained HTML page about some runs."""

from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from nwsil.data.batches import evenly_spaced
from nwsil.evaluation.plots import Line, Panel, chart
from nwsil.reports.comparison import HEADLINES
from nwsil.reports.markup import Markup, tag
from nwsil.reports.pictures import data_address, gaze, photograph
from nwsil.reports.score_tables import labelled_phases, score_tables
from nwsil.reports.summary import kept_start_note
from nwsil.runs.finished import FinishedRun
from nwsil.schema import flatten

_WATCHED = {
    "reward": "Reward",
    "entropy": "Entropy, nats a token",
    "length": "Words in a sample",
    "buffer_score": "Stored sentences' score",
    "critic_accuracy": "Discriminator's accuracy",
}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(runs: Sequence[FinishedRun], examples: int) -> str:
    title = ", ".join(run.name for run in runs)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"nwsil: {title}"),
        tag("style", Markup(resources.files(__package__).joinpath("page.css").read_text("utf-8"))),
    )
    by_data: dict[str, list[FinishedRun]] = {}
    for run in runs:
        by_data.setdefault(run.results["data"], []).append(run)
    body = [tag("h1", title)]
    for data, group in by_data.items():
        split = "test" if all(run.has("test") for run in group) else "val"
        notices = dict.fromkeys(run.results[x] for run in group for x in ("notice", "signature"))
        body += [tag("h2", f"Scores on {data}"), *score_tables(group)]
        body += [tag("p", notice, class_="note") for notice in notices if notice]
        phases = ((label, run.results["phases"][x]) for run, x, label in labelled_phases(group))
        kept = filter(None, (kept_start_note(*phase) for phase in phases))
        body += [tag("p", note, class_="warning") for note in kept]
        body += [tag("h2", "Learning curves"), *_curves(group)]
        body += [tag("h2", f"Outputs on the {split} split"), *_outputs(group, split, examples)]
        if buffers := list(_buffers(group, examples)):
            body += [tag("h2", "What the buffer held"), *buffers]
    body += [tag("h2", "Settings"), *map(_settings, runs)]
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", body)), lang="en")


def _curves(runs: Sequence[FinishedRun]) -> Iterator[Markup]:
    lines: dict[tuple[str, str], list[Line]] = {}
    for run, phase, label in labelled_phases(runs):
        earlier = run.manifest["phases"][: run.manifest["phases"].index(phase)]
        before, log = sum(run.manifest["config"][name]["steps"] for name in earlier), run.log(phase)
        for line in log:
            if line["split"] == "warning":
                yield tag("p", f"{label}, step {line['step']}: {line['message']}", class_="warning")
        wanted = [("val", name, f"Val. {name}") for name in HEADLINES]
        wanted += [("train", name, axis) for name, axis in ({"loss": "Loss"} | _WATCHED).items()]
        if any("reward" in line for line in log):  # A policy gradient's loss shows no progress.
            wanted.remove(("train", "loss", "Loss"))
        for split, name, axis in wanted:
            points = [line for line in log if line["split"] == split and name in line]
            steps, values = [before + x["step"] for x in points], [float(x[name]) for x in points]
            if points:
                lines.setdefault((split, axis), []).append(Line(label, steps, values))
    ordered = sorted(lines.items(), key=lambda entry: entry[0][0] != "val")
    picture = chart("", [Panel("Step", axis, drawn) for (_, axis), drawn in ordered], "svg")
    source = data_address("svg+xml", picture)
    yield tag("img", src=source, alt="Curves of " + ", ".join(axis for (_, axis), _ in ordered))


def _outputs(runs: Sequence[FinishedRun], split: str, count: int) -> Iterator[Markup]:
    found = [
        (label, {record["id"]: record for record in run.outputs(phase, split)})
        for run, phase, label in labelled_phases(runs)
    ]
    shared = [name for name in found[0][1] if all(name in by_id for _, by_id in found)]
    pictures: dict[str, tuple[dict[str, Any], str]] = {}
    for run, phase, label in labelled_phases(runs):  # The last phase that has an image shows it.
        pictures |= {name: (one, label) for name, one in run.pictures(phase, split).items()}
    for name in evenly_spaced([name for name in shared if name in pictures] or shared, count):
        rows = [(label, by_id[name]["text"], _item_score(by_id[name])) for label, by_id in found]
        first = found[0][1][name]
        yield _card(first["input"], rows, first.get("references", []), *pictures.get(name, ()))


def _item_score(record: dict[str, Any]) -> str:
    statistics = record.get("statistics", {})
    return f"CIDEr {statistics['CIDEr']:.0f}" if "CIDEr" in statistics else ""


def _buffers(runs: Sequence[FinishedRun], count: int) -> Iterator[Markup]:
    for run, phase, label in labelled_phases(runs):
        if not (buffer := run.buffer(phase)):
            continue
        fill = f"{buffer['filled']:,} of {buffer['capacity']:,} slots were in use at the end"
        yield tag("p", tag("b", label), f": {fill}. This is an even sample of them.")
        sample = evenly_spaced(buffer["sample"], count)
        if sample and not any(group["input"] for group in sample):
            stored = [one for group in sample for one in group["stored"]]
            sample = [{"input": "From the best to the worst", "references": [], "stored": stored}]
        for group in sample:
            rows = [("stored", x["text"], f"score {x['score']:.3f}") for x in group["stored"]]
            yield _card(group["input"], rows, group["references"])


def _card(
    title: str,
    rows: Sequence[tuple[str, str, str]],
    references: Sequence[str],
    picture: dict[str, Any] | None = None,
    looker: str = "",
) -> Markup:
    lines = (
        tag("tr", tag("th", label), tag("td", text), tag("td", note, class_="note number"))
        for label, text, note in rows
    )
    beside = [tag("ul", (tag("li", text) for text in references))] if references else []
    before, after = ([photograph(picture, title)], gaze(picture, looker)) if picture else ([], [])
    columns = tag("div", before, tag("table", lines), beside)
    return tag("section", tag("h3", title), columns, after, class_="card")


def _settings(run: FinishedRun) -> Markup:
    fields = flatten(run.manifest["config"]).items()
    rows = (tag("tr", tag("td", name), tag("td", str(value))) for name, value in fields)
    return tag("details", tag("summary", run.name), tag("table", rows))
