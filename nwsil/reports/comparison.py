"""Systems side by side, with intervals, and with tests against the first."""

from collections.abc import Mapping, Sequence
from typing import Any

from nwsil.data.batches import evenly_spaced
from nwsil.data.outputs.alignment import Aligned
from nwsil.data.records.one_line import as_line
from nwsil.errors import InputError
from nwsil.evaluation.metrics.names import PYTHON_METRICS, folded, meanings
from nwsil.evaluation.scales import shown
from nwsil.evaluation.scoring import Scoring
from nwsil.evaluation.significance import RESAMPLES, Sample, estimates
from nwsil.reports.systems import Outputs, System
from nwsil.tables import Table

HEADLINES = (
    *("CIDEr", "BLEU-4", "ROUGE-L", "Wasserstein-IDF", "sacreBLEU", "chrF"),
    *("Accuracy", "Source-BLEU", "Human-BLEU", "Self-BLEU-4", "Oracle-NLL", "NLL"),
)
TRAINED = "*"
TRAINED_NOTE = f"{TRAINED} marks a metric that the system was trained on"


def shared_metrics(systems: Sequence[System]) -> list[str]:
    first, *others = (outputs.sample.scores for system in systems for outputs in system.seeds)
    return [name for name in first if all(name in scores for scores in others)]


def lacking(wanted: Sequence[str], known: Sequence[str]) -> list[str]:
    """The `wanted` metrics that are not `known`, but that the scorer can find from outputs."""
    return [x for name in wanted if not chosen(name, known) for x in meanings(name, PYTHON_METRICS)]


def with_scores(systems: Sequence[System], scoring: Scoring) -> list[System]:
    """Runs with further metrics, of their stored outputs and references."""

    def aligned(outputs: Outputs) -> Aligned:
        if not (outputs.references and all(outputs.references)):
            raise InputError(
                f"{outputs.source} stores no references, so it has only its own metrics."
            )
        texts = [[text] for text in outputs.texts]
        return Aligned(outputs.ids, texts, outputs.references, outputs.inputs)

    def scored(outputs: Outputs) -> Outputs:
        more = scoring.sample(aligned(outputs))
        both: Any = ({**new, **old} for new, old in zip(more, outputs.sample, strict=True))
        return outputs._replace(sample=Sample(*both))

    scoring.expect(aligned(outputs) for system in systems for outputs in system.seeds)
    return [system._replace(seeds=list(map(scored, system.seeds))) for system in systems]


def compare(systems: Sequence[System], wanted: Sequence[str]) -> dict[str, Any]:
    """Plain values. Without `wanted` metrics, the headlines among those that all systems have."""
    everything = [outputs for system in systems for outputs in system.seeds]
    first = everything[0]
    for other in everything:
        if other.basis != first.basis:
            raise InputError(
                f"{first.source} was scored on {first.basis}, but {other.source} on {other.basis}. "
                "To score all alike, name each phase's test_outputs.json, with --references."
            )
    known = shared_metrics(systems)
    metrics = (
        chosen_metrics(wanted, known) or [name for name in HEADLINES if name in known] or known
    )
    found = estimates([[one.sample for one in system.seeds] for system in systems], metrics)
    rows = []
    for system, by_metric in zip(systems, found, strict=True):
        entries = {}
        for name, estimate in by_metric.items():
            seeds = [outputs.sample.scores[name] for outputs in system.seeds]
            entries[name] = {"mean": estimate.mean, "interval": estimate.interval(), "seeds": seeds}
            if by_metric is not found[0]:
                gain = estimate.minus(found[0][name])
                test = {"mean": gain.mean, "interval": gain.interval(), "p": gain.p_value()}
                entries[name]["difference"] = test  # type: ignore[assignment]
        sources = [outputs.source for outputs in system.seeds]
        trained = [x for x in metrics if any(x in one.trained_on for one in system.seeds)]
        row: dict[str, Any] = {"name": system.name, "sources": sources, "trained_on": trained}
        if any(reached := [outputs.reached for outputs in system.seeds]):
            row |= {"kept_start": list(map(bool, reached)), "reached": reached}
        rows.append(row | {"metrics": entries})
    return {"basis": first.basis, "items": len(first.ids), "resamples": RESAMPLES, "systems": rows}


def comparison_tables(comparison: Mapping[str, Any]) -> list[Table]:
    first, *others = systems = comparison["systems"]
    metrics = list(first["metrics"])

    def marked(system: Mapping[str, Any], name: str, entry: Mapping[str, Any]) -> str:
        return cell(name, entry) + TRAINED * (name in system.get("trained_on", ()))

    means = [
        [one["name"], str(len(one["sources"])), *(marked(one, *x) for x in one["metrics"].items())]
        for one in systems
    ]
    title = f"Means with 95% intervals, on {comparison['items']:,} items ({comparison['basis']})"
    title += f". {TRAINED_NOTE}" * any(one.get("trained_on") for one in systems)
    tables = [Table(title, [["System", "Seeds", *metrics], *means])]
    gains = [
        [one["name"], *(marked(one, name, x["difference"]) for name, x in one["metrics"].items())]
        for one in others
    ]
    title = f"Differences from {first['name']}, by a paired bootstrap"
    tables += [Table(title, [["System", *metrics], *gains])] if gains else []
    kept = [
        [one["name"], source, *(_reached(name, reached) for name in metrics)]
        for one in systems
        for source, reached in zip(one["sources"], one.get("reached", ()), strict=False)
        if reached
    ]
    title = (
        "These kept their starting parameters, whose scores stand above. Their last ones reached"
    )
    return tables + (
        [Table(title, [["System", "Phase", *metrics], *kept], labels=2)] if kept else []
    )


def _reached(metric: str, scores: Mapping[str, float]) -> str:
    return shown(metric, scores[metric]) if metric in scores else "-"


def examples_table(systems: Sequence[System], count: int) -> Table:
    """Evenly spaced items, from each system's first seed."""
    inputs, rows = systems[0].seeds[0].inputs, [["Input", "System", "Output"]]
    for item in evenly_spaced(range(len(inputs)), count):
        for number, system in enumerate(systems):
            texts = "" if number else inputs[item], system.name, system.seeds[0].texts[item]
            rows.append(list(map(as_line, texts)))
    return Table("Outputs", rows, labels=3)


def cell(metric: str, entry: Mapping[str, Any]) -> str:
    """
    >>> cell("CIDEr", {"mean": 1.26, "interval": [-0.5, 3.0], "p": 0.1604})
    '+1.3 [-0.5, 3.0] p=0.160'
    """
    text = "+" * ("p" in entry and entry["mean"] >= 0) + shown(metric, entry["mean"])
    if entry["interval"]:
        text += f" [{', '.join(shown(metric, end) for end in entry['interval'])}]"
    return text if entry.get("p") is None else f"{text} p={entry['p']:.3f}"


def chosen_metrics(wanted: Sequence[str], known: Sequence[str]) -> list[str]:
    for name in wanted:
        if not chosen(name, known):
            raise InputError(f"These systems have no {name}. Choose from: all, {', '.join(known)}.")
    return list(dict.fromkeys(metric for name in wanted for metric in chosen(name, known)))


def chosen(name: str, known: Sequence[str]) -> list[str]:
    if folded(name) == "bleu":
        return [metric for metric in known if metric.startswith(("BLEU-", "sacreBLEU"))]
    return list(known) if folded(name) == "all" else meanings(name, known)
