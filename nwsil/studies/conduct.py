"""Running a study: choose on validation data, train every seed, compare."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from nwsil.errors import DivergedError, intact, logger
from nwsil.evaluation.scales import lower_is_better
from nwsil.evaluation.scoring import Scoring
from nwsil.reports.comparison import chosen_metrics, compare, lacking, shared_metrics, with_scores
from nwsil.reports.systems import Outputs, System, in_one_order, phase_outputs
from nwsil.runs.lock import TakenError
from nwsil.studies.plan import Candidate, Study
from nwsil.studies.store import REACHED, Store
from nwsil.tasks.registry import Experiment
from nwsil.training.run import check_phase

FORMAT_VERSION = 1
SECONDS = "Seconds"
_PAUSE_SECONDS = 3

K = TypeVar("K")
T = TypeVar("T")


class _Scored(NamedTuple):
    """`entry` is the last phase's in `results.json`."""

    entry: dict[str, Any]
    outputs: Outputs


def conduct(study: Study, store: Store) -> dict[str, Any]:
    """Plain values: each system's trials and seeds, and what `nwsil compare` finds."""
    experiments = [one.experiment for candidates in study.systems.values() for one in candidates]
    run, phases = experiments[0]
    task = store.task(Experiment(replace(run, seed=study.seeds[0]), phases))
    split = "test" if all(one.run.score_test for one in experiments) else "val"
    own = [*task.metrics, *(task.test_metrics if split == "test" else ())]
    known = list(dict.fromkeys([*own, "NLL", SECONDS]))
    chosen_metrics(study.metrics, known + lacking(study.metrics, known))
    for experiment in experiments:
        for name, phase in experiment.phases.items():
            check_phase(name, phase, task)

    def report(name: str, candidate: Candidate, seed: int, scores: Mapping[str, float]) -> None:
        tuned = "".join(f", {field}={value}" for field, value in candidate.tuned.items())
        metric = task.main_metric
        logger.info("%s%s, seed %d: val %s %.2f", name, tuned, seed, metric, scores[metric])

    def score(name: str, candidate: Candidate, seed: int) -> _Scored:
        run, phases = candidate.experiment
        run = replace(run, seed=seed, score_test=split == "test")
        with (
            store.finished(Experiment(run, phases), candidate.choose_by) as found,
            intact(found.folder),
        ):
            entry = found.results["phases"][phase := found.phases[-1]]
            outputs = phase_outputs(found, phase, split)
        report(name, candidate, seed, entry["val"])
        scores = {**outputs.sample.scores, SECONDS: entry["seconds"]}
        return _Scored(entry, outputs._replace(sample=outputs.sample._replace(scores=scores)))

    def trial(name: str, candidate: Candidate) -> dict[str, float] | None:
        run, phases = candidate.experiment
        try:
            run = replace(run, seed=study.tuning_seed, score_test=False)
            scores = store.validation_scores(Experiment(run, phases), candidate.choose_by)
        except DivergedError as error:
            logger.warning("%s: %s", name, error)
            return None
        report(name, candidate, study.tuning_seed, scores)
        return scores

    records: dict[str, Any] = {name: {"trials": []} for name in study.systems}

    def choose(choices: Mapping[str, Sequence[Candidate]]) -> dict[str, Candidate]:
        jobs = {
            (name, number): partial(trial, name, candidate)
            for name, candidates in choices.items()
            for number, candidate in enumerate(candidates)
            if len(candidates) > 1
        }
        trials, winners = _in_any_order(jobs), {}
        for name, candidates in choices.items():
            found = {number: scores for (of, number), scores in trials.items() if of == name}
            winners[name] = candidates[_best(name, found, task.main_metric)]
            tried = [{"fields": candidates[n].tuned, "val": scores} for n, scores in found.items()]
            records[name]["trials"] += tried
            records[name]["chosen"] = winners[name].tuned
        return winners

    best = choose({name: one.decodings or [one] for name, one in choose(study.systems).items()})
    # A system that ends with the shared phase is one run, whatever the seed.
    ends = {name: [*one.experiment.phases][-1] for name, one in best.items()}
    seeds = {x: [study.tuning_seed] if ends[x] == study.shared_phase else study.seeds for x in best}
    runs = _in_any_order(
        {
            (name, seed): partial(score, name, candidate, seed)
            for seed in [study.tuning_seed, *study.seeds]
            for name, candidate in best.items()
            if seed in seeds[name]
        }
    )
    for name, record in records.items():
        record["seeds"] = {str(seed): runs[name, seed].entry for seed in seeds[name]}
    systems = [System(name, [runs[name, seed].outputs for seed in seeds[name]]) for name in best]
    if more := lacking(study.metrics, shared_metrics(systems)):
        systems = with_scores(systems, Scoring(more, None, run.vectors.path, tokenize=True))
    comparison = compare(in_one_order(systems), study.metrics)
    return {"format_version": FORMAT_VERSION, "systems": records, "comparison": comparison}


def _best(name: str, trials: Mapping[int, Mapping[str, float] | None], metric: str) -> int:
    sign = -1 if lower_is_better(metric) else 1
    # Settings that all kept the same start differ only in what they reached.
    scores = {
        number: (sign * found[metric], sign * found.get(REACHED + metric, found[metric]))
        for number, found in trials.items()
        if found
    }
    if trials and not scores:
        raise DivergedError(f"Every setting of {name} diverged. Add a lower learning rate to tune.")
    return max(scores, key=scores.__getitem__, default=0)


def _in_any_order(jobs: Mapping[K, Callable[[], T]]) -> dict[K, T]:
    """Comes back to the jobs that another process holds, so that several can share a study."""
    done: dict[K, T] = {}
    waited = False
    while len(done) < len(jobs):
        before, reason = len(done), ""
        for key in [key for key in jobs if key not in done]:
            try:
                done[key] = jobs[key]()
            except TakenError as error:
                reason = f"Waiting for another process to finish {error.folder}."
        if len(done) == before:
            if not waited:
                logger.info(reason)
            time.sleep(_PAUSE_SECONDS)
        waited = len(done) == before
    return {key: done[key] for key in jobs}
