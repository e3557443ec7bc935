"""A run: its phases in order, each from the best parameters of the one before."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import PyTree
from nwsil.data.io.location import name_of
from nwsil.data.vectors import vectors_digest
from nwsil.errors import InputError, logger
from nwsil.evaluation.scales import OWN_REWARD
from nwsil.models.generator import initial_parameters
from nwsil.plugins import file_of, names_in, users_code
from nwsil.runs import checkpoints, hosts, workdir
from nwsil.runs.fingerprints import Fingerprints, file_digests
from nwsil.runs.lock import WorkdirLock
from nwsil.runs.manifest import FORMAT_VERSION, fixed_fields
from nwsil.runs.migration import validation_decode, with_old_limits
from nwsil.runs.results import Results
from nwsil.schema import flatten, recorded
from nwsil.training.decoding import Evaluation
from nwsil.training.fit import check_fit
from nwsil.training.loop import train_phase
from nwsil.training.phase import Phase, make_phase
from nwsil.training.preemption import Preemption
from nwsil.training.selection import ENOUGH_INPUTS, Evaluator, has_own_reward
from nwsil.training.settings import DecodeSettings, RunSettings
from nwsil.training.task import Task


def run_phases(
    task: Task,
    run: RunSettings,
    settings: Mapping[str, PhaseSettings],
    folder: Path,
    lock: WorkdirLock,
    preemption: Preemption,
    choose_by: DecodeSettings | None = None,
) -> Results:
    """Trains or resumes each phase, and scores it. Bad settings are refused before any writing.

    Validation decodes as the run will, unless a study that tries several ways names one.
    """
    asked = _config(run := with_old_limits(run, task.past), settings)
    names = list(settings)
    run, settings = task.sized(run, settings)
    if skipped := [name for name in names if name not in settings]:
        logger.info("The data has no references, so the run skips: %s.", ", ".join(skipped))
    if chosen := flatten(_config(run, settings)).items() - flatten(asked).items():
        logger.info("Chosen from the data: %s.", ", ".join(f"{x}={n}" for x, n in sorted(chosen)))
    for name, phase_settings in settings.items():
        check_phase(name, phase_settings, task)
    identity = identity_of(task, run, settings)
    shared = (
        fixed_fields(identity.manifest["config"]),
        recorded(run.decode),
        task.fingerprint,
        identity.fingerprints.parts,
    )
    periods = run.log_every, run.checkpoint_every
    hosts.check_alike([shared, periods], "settings or data", "Give all the same.")
    workdir.check(folder, identity)
    shapes, initialise = initial_parameters_of(task)
    hosts.check_alike(task.pipeline.is_sharded, "sharding", "Set config.sharding on all.")
    # A run that has a checkpoint no longer needs the one that it started from.
    resumes = checkpoints.exists(folder / next(iter(settings)) / "checkpoints")
    borrows = run.init_from and not resumes
    start = workdir.trained_phase("config.init_from", run.init_from) if borrows else None
    borrowed = _stored_parameters(task, shapes, start) if start else None
    members = [workdir.trained_phase("config.decode.ensemble", x) for x in run.decode.members]
    others = [_stored_parameters(task, shapes, member) for member in members]
    phases = [make_phase(name, task, run, one) for name, one in settings.items()]
    for phase in phases:
        check_fit(phase, run)
    results = Results(folder, partial(_results_header, task, run), run.splits, list(settings))
    hosts.wait()  # Nothing is written while another host still reads.
    hosts.on_first(lock.acquire)
    hosts.on_first(partial(workdir.claim, folder, identity, start, task.pipeline.save))

    logger.info(
        "Data: %s. %s tokens in the vocabulary, %s parameters to train. Workdir: %s",
        task.data_name,
        f"{len(identity.vocabulary):,}",
        f"{sum(leaf.size for leaf in jax.tree.leaves(task.pipeline.whole_shapes)):,}",
        folder,
    )
    _announce_placement(task, phases)
    _announce_visits(phases)
    evaluator = Evaluator(task, run)
    validation = validation_decode(replace(run, decode=choose_by or run.decode), task.past)
    if (count := sum(len(group.rows) for group in task.split("val").groups)) < ENOUGH_INPUTS:
        logger.warning(
            "Validation has %d inputs, so chance has a say in which parameters are kept. "
            "%d or more make it surer.",
            *(count, ENOUGH_INPUTS),
        )

    def scores(parameters: PyTree, split: str = "val", temperature: float | None = None) -> dict:
        return evaluator(validation, [parameters], split, temperature).scores

    if borrowed:
        label = f"{name_of(Path(run.init_from))} (init_from)"
        task.analyse(partial(scores, borrowed), label, folder)
    parameters = shapes if resumes else borrowed or initialise(run.seed)
    is_trained = bool(run.init_from or task.pipeline.fine_tuning)
    while phases:
        phase = phases.pop(0)  # A finished phase's compiled program is then freed.
        own = phase.program.settings
        place, label = folder / phase.name, run.label(own)
        selection, is_trained = evaluator.selection(own, validation, is_trained), True
        last = train_phase(phase, parameters, run, task, selection, place, preemption)
        algorithm_state, parameters, progress = last.state.algorithm, last.best, last.progress
        passed_over = None if progress.best_step else last.state.parameters
        del last  # The optimiser's state is twice the model's size.
        if hosts.of_first(results.keep(phase.name, progress)):
            continue
        # Where references give no scores, the user's reward judges every phase.
        judge = next(filter(has_own_reward, [own, *settings.values()]), own)
        judge = judge if task.has_unanswered else own
        evaluated = evaluator.of_phase(judge, run.decode, others)
        found = {split: evaluated(parameters, split) for split in run.splits}
        notes = {} if task.past.is_version_1 else _unfinished(found)
        notes |= {"stopped_at": progress.step} if progress.step < own.steps else {}
        if passed_over is not None:
            scored = {split: evaluated(passed_over, split).scores for split in run.splits}
            reached = {"step": progress.step, "metric": selection.metric, **scored}
            notes |= {"kept_start": True, "reached": reached}
        del passed_over
        if task.pipeline.fine_tuning and not (
            run.init_from or hosts.of_first(results.has_untouched())
        ):
            results.add_untouched(_untouched(evaluator, judge, run, partial(initialise, run.seed)))
        task.analyse(partial(scores, parameters), label, place)
        stored = phase.program.algorithm.replay_sample(algorithm_state, phase.stream.example)
        outputs = {split: (one.scores, one.outputs) for split, one in found.items()}
        hosts.on_first(partial(_add_pictures, task, results, phase.name, parameters, found))
        hosts.on_first(partial(results.add, phase.name, label, progress, outputs, stored, notes))
    if hosts.is_first():
        task.finish(folder)
    return results


def _add_pictures(
    task: Task, results: Results, phase: str, parameters: PyTree, found: Mapping[str, Evaluation]
) -> None:
    for split, one in found.items():
        if pictures := task.pictures(parameters, split, one.tokens):
            results.add_pictures(phase, split, pictures)


def _untouched(
    evaluator: Evaluator, phase: PhaseSettings, run: RunSettings, read: Callable[[], PyTree]
) -> dict[str, dict[str, float]]:
    """The pretrained model's scores before any training, by split."""
    try:
        parameters = read()
    except InputError as error:  # A fully tuned run may resume without its base.
        logger.warning("The untouched model has no scores. %s", error)
        return {}
    evaluated = evaluator.of_phase(phase, run.decode)
    return {split: evaluated(parameters, split).scores for split in run.splits}


def identity_of(
    task: Task, run: RunSettings, phases: Mapping[str, PhaseSettings]
) -> workdir.Identity:
    """`workdir.claim` fills the manifest's `origin` in."""
    run, phases = task.sized(with_old_limits(run, task.past), phases)
    config = _config(run, phases)
    defaults = asdict(type(run)()) | {name: asdict(type(x)()) for name, x in phases.items()}
    manifest = task.past.manifest_fields | {"data": task.data_name, "origin": ""}
    manifest |= {"fingerprint": task.fingerprint, "phases": list(phases), "config": config}
    fingerprints, vocabulary = _fingerprints(task, config), task.pipeline.vocabulary
    return workdir.Identity(manifest, vocabulary, defaults, fingerprints, task.past.misreading())


def _fingerprints(task: Task, config: dict[str, Any]) -> Fingerprints:
    parts = task.digests | vectors_digest(config["vectors"]["path"])
    named = (x for name, x in flatten(config).items() if name.endswith(("function", "model.kind")))
    code = [
        path
        for field in named
        for name in names_in(field)
        if (path := file_of(name)) and path.is_file()
    ]
    return Fingerprints(parts, task.file_digests, file_digests(code))


def initial_parameters_of(task: Task) -> tuple[PyTree, Callable[[int], PyTree]]:
    """Returns the parameters' shapes as the devices hold them, and an `init(seed)` function."""
    with users_code(getattr(task.pipeline.settings.model, "kind", ""), "The model"):
        shapes = task.pipeline.shapes
    if tuning := task.pipeline.fine_tuning:
        return shapes, partial(tuning.initial_parameters, shapes)
    at_random = jax.jit(partial(random_parameters, task))
    return shapes, lambda seed: devices.arranged(shapes, at_random(seed))


def random_parameters(task: Task, seed: int) -> PyTree:
    inputs = task.split("val").inputs(np.zeros(1, int))
    parameters = initial_parameters(task.pipeline.model, jax.random.key(seed), inputs)
    if "output_bias" not in parameters:
        return parameters
    # Starting at the words' frequencies spares the hidden units from saturating to learn them.
    counts = task.word_counts() + 1.0
    return parameters | {"output_bias": np.log(counts / counts.sum(), dtype=np.float32)}


def check_phase(name: str, phase: PhaseSettings, task: Task) -> None:
    metrics = [
        *dict.fromkeys([*task.metrics, "NLL"]),
        *([OWN_REWARD] if has_own_reward(phase) else []),
    ]
    if phase.select_by not in ("", "last", *metrics):
        choices = ", ".join([*metrics, "last"])
        raise InputError(
            f"config.{name}.select_by is {phase.select_by!r}. Choose one of: {choices}."
        )


def _announce_placement(task: Task, phases: list[Phase]) -> None:
    if task.pipeline.is_sharded:
        logger.info("The weights and the optimiser are sharded over %d devices.", devices.count())
    for phase in phases:
        size = phase.program.settings.batch_size
        if spare := phase.padded_size - size:
            logger.info(
                "%s: %d row(s) of no weight pad each batch of %d for the devices, which wastes "
                "%.0f%% of the work. config.%s.batch_size=%d would cost no more.",
                *(phase.name, spare, size, 100 * spare / phase.padded_size),
                *(phase.name, phase.padded_size),
            )


def _announce_visits(phases: list[Phase]) -> None:
    for phase in phases:
        if phase.program.settings.revisited_inputs:
            logger.info(
                "%s: trains on %s evenly spaced inputs, so that it comes back to what it stored "
                "for each (config.%s.imitation.visits).",
                *(phase.name, f"{phase.stream.inputs:,}", phase.name),
            )


def _unfinished(found: Mapping[str, Evaluation]) -> dict[str, Any]:
    counts = {split: one.unfinished for split, one in found.items() if one.unfinished}
    return {"unfinished": counts} if counts else {}


def _config(run: RunSettings, phases: Mapping[str, PhaseSettings]) -> dict[str, Any]:
    return recorded(run) | {name: recorded(phase) for name, phase in phases.items()}


def _results_header(task: Task, run: RunSettings) -> dict[str, Any]:
    header: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": task.data_name}
    header |= {"notice": task.notice, "signature": task.signature, "seed": run.seed}
    header |= {"decode": recorded(run.decode), "phases": {}}
    for split in run.splits:
        for name, found in task.baselines(split).items():
            header.setdefault("baselines", {}).setdefault(name, {})[split] = found
    return header | task.result_fields()


def _stored_parameters(task: Task, shapes: PyTree, source: workdir.TrainedPhase) -> Any:
    cure = "Use the same data and data settings."
    workdir.check_vocabulary(source.run, task.pipeline.vocabulary, cure)
    return checkpoints.restore_best(source.checkpoints, shapes)
