"""Systems to set side by side: phases of runs, or files of outputs, each over its seeds."""

import collections
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.io.storage import expand_home
from nwsil.data.outputs.alignment import Aligned, align, examples
from nwsil.data.outputs.pairing import with_item_ids
from nwsil.data.outputs.texts import OUTPUTS, read_texts
from nwsil.errors import InputError, intact, logger
from nwsil.evaluation.significance import Sample
from nwsil.reports.trained_on import trained_on
from nwsil.runs.finished import FinishedRun
from nwsil.runs.manifest import recipe


class Outputs(NamedTuple):
    """One seed's outputs and scores, in the order of `ids`. `basis` says how they were scored."""

    source: str
    ids: list[str]
    inputs: list[str]
    texts: list[str]
    sample: Sample
    basis: str
    references: list[list[str]] | None = None  # A run's.
    trained_on: frozenset[str] = frozenset()  # Metrics, if a run says so.
    reached: dict[str, float] | None = None  # Its phase's last scores, if it kept its start.


class System(NamedTuple):
    name: str
    seeds: list[Outputs]


class _Entry(NamedTuple):
    """Entries of one `recipe` are seeds of one system."""

    recipe: str
    seed: object
    name: str
    phase: str
    outputs: Outputs


FileReader = Callable[[Path], Outputs]


def read_systems(arguments: Sequence[str], split: str, read_file: FileReader) -> list[System]:
    """An argument is a run, a phase, a file, or `NAME=PATH,PATH` for the seeds of one system.

    Runs that differ in their seed alone are taken together. An empty `split` is the test split if
    all runs have scored it.
    """
    parsed = list(map(_parse, arguments))
    runs = {p: FinishedRun.read(p) for _, paths in parsed for p in paths if p.is_dir()}
    with intact(", ".join(map(str, runs))):
        split = split or ("test" if all(run.has("test") for run in runs.values()) else "val")
    groups = collections.defaultdict(list)
    for name, paths in parsed:
        for path in paths:
            if path in runs:
                entries = list(_phases(runs[path], split))
            else:
                entries = [_Entry(str(path.resolve()), None, str(path), "", read_file(path))]
            for entry in entries if not name else entries[-1:]:
                groups[name or entry.recipe].append(entry._replace(name=name or entry.name))
    named = {name for name, _ in parsed}
    systems = [_system(entries, key in named) for key, entries in groups.items()]
    return in_one_order(_with_distinct_names(systems))


def output_files(arguments: Sequence[str]) -> list[Path]:
    """Those that `read_systems` will read with its `read_file`."""
    return [path for _, paths in map(_parse, arguments) for path in paths if not path.is_dir()]


def phase_outputs(run: FinishedRun, phase: str, split: str) -> Outputs:
    results, vectors = run.results, run.manifest["config"]["vectors"]["path"]
    basis = [results["data"], split, results["signature"], os.path.basename(vectors)]
    records = run.outputs(phase, split)
    ids, inputs, texts = ([str(one[name]) for one in records] for name in ("id", "input", "text"))
    statistics = {
        name: np.array([one["statistics"][name] for one in records], float)
        for name in records[0].get("statistics", ())
    }
    scores = {name: float(x) for name, x in results["phases"][phase][split].items()}
    sample, source = Sample(scores, statistics), str(run.folder / phase)
    references = [one.get("references") or [] for one in records]
    scored = sample, ", ".join(filter(None, basis)), references
    reached = results["phases"][phase].get("reached", {}).get(split)
    return Outputs(source, ids, inputs, texts, *scored, trained_on(run.manifest, phase), reached)


def plain_outputs(path: Path) -> Outputs:
    """A file's outputs, unscored."""
    texts = with_item_ids(read_texts(path, OUTPUTS))
    while texts.lined and texts.entries and not "".join(texts.entries[-1].texts).strip():
        texts.entries.pop()
    stand_ins = texts._replace(
        entries=[x._replace(texts=["x"], whole=False, record={}) for x in texts.entries]
    )
    if not texts.entries:
        raise InputError(f"{path} has no outputs. Write it again.")
    return outputs_of(path, align([texts], [stand_ins]), Sample({}, {}), "")


def outputs_of(path: Path, aligned: Aligned, sample: Sample, basis: str) -> Outputs:
    firsts = [texts[0] for texts in aligned.outputs]
    return Outputs(str(path), aligned.ids, aligned.ids, firsts, sample, basis)


def _parse(argument: str) -> tuple[str, list[Path]]:
    name, equals, rest = argument.partition("=")
    if expand_home(argument).exists() or not equals:
        name, paths = "", [expand_home(argument)]
    else:
        paths = [expand_home(one) for one in rest.split(",")]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a run, a phase or a file of outputs.")
    return name, paths


def _phases(run: FinishedRun, split: str) -> Iterator[_Entry]:
    with intact(run.folder):
        if not run.has(split):
            raise InputError(f"{run.folder} has not scored the {split} split. Try --split=val.")
        for phase in run.phases:
            key = recipe(run.manifest, phase) + json.dumps(run.results["decode"])
            outputs = phase_outputs(run, phase, split)
            yield _Entry(key, run.results["seed"], run.name, f"/{phase}", outputs)


def _system(entries: list[_Entry], named: bool) -> System:
    if named:
        return System(entries[0].name, [entry.outputs for entry in entries])
    # Runs that share a first phase bring it twice, and a repeat is no second seed.
    kept: list[_Entry] = []
    for entry in entries:
        if all(entry.seed != one.seed for one in kept):
            kept.append(entry)
        else:
            logger.info("%s repeats a seed, and is left out.", entry.outputs.source)
    letters = zip(*(entry.name for entry in kept), strict=False)
    shared = itertools.takewhile(lambda column: len(set(column)) == 1, letters)
    name = "".join(column[0] for column in shared) + "*" * (len(kept) > 1)
    return System(name + kept[0].phase, [entry.outputs for entry in kept])


def _with_distinct_names(systems: list[System]) -> list[System]:
    uses = collections.Counter(system.name for system in systems)
    return [x._replace(name=x.seeds[0].source) if uses[x.name] > 1 else x for x in systems]


def in_one_order(systems: list[System]) -> list[System]:
    first = systems[0].seeds[0]

    def reordered(outputs: Outputs) -> Outputs:
        if odd := sorted(set(outputs.ids) ^ set(first.ids)):
            raise InputError(
                f"{first.source} has {len(first.ids):,} items and {outputs.source} has "
                f"{len(outputs.ids):,}. They do not share {examples(odd)}. "
                "Use outputs for the same items."
            )
        places = {name: place for place, name in enumerate(outputs.ids)}
        order = [places[name] for name in first.ids]
        statistics = {name: rows[order] for name, rows in outputs.sample.statistics.items()}
        return outputs._replace(
            ids=first.ids,
            inputs=[outputs.inputs[place] for place in order],
            texts=[outputs.texts[place] for place in order],
            references=outputs.references and [outputs.references[place] for place in order],
            sample=outputs.sample._replace(statistics=statistics),
        )

    return [system._replace(seeds=list(map(reordered, system.seeds))) for system in systems]
