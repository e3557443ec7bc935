"""The run folder: whether a run may use it, and what one run may take from another."""

from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.files import write_json
from nwsil.data.io.storage import expand_home, remove_partials
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.runs import checkpoints
from nwsil.runs.manifest import (
    FORMAT_VERSION,
    find_run,
    fixed_fields,
    read_record,
    recipe,
)
from nwsil.training.task import Task


class TrainedPhase(NamedTuple):
    run: Path
    name: str

    @property
    def checkpoints(self) -> Path:
        return self.run / self.name / "checkpoints"


def check(folder: Path, task: Task, config: dict[str, Any], phases: list[str]) -> None:
    """Refuses a folder that holds another run.

    A phase that has saved nothing may still be changed, and later phases may be added.
    """
    if folder.is_file():
        raise InputError(f"The workdir {folder} is a file. Name a folder with --workdir.")
    if (folder / "run.json").exists():
        _check_resumable(folder, task, config, phases)
    elif any(folder.glob("*/checkpoints")) or (folder / "results.json").exists():
        raise InputError(f"{folder} holds results but no run.json. Choose another --workdir.")


def claim(
    folder: Path, task: Task, config: dict[str, Any], phases: list[str], start: TrainedPhase | None
) -> None:
    """`start` is the phase that `init_from` names, unless this run has left it behind."""
    check(folder, task, config, phases)  # Again, now that the folder is locked.
    for place in (folder, *(folder / name for name in phases)):
        remove_partials(place)
    origin = recipe(read_record(start.run), start.name) if start else ""
    if config["init_from"] and not start:
        origin = read_record(folder)["origin"]
    task.vocabulary.save(folder / "vocabulary.json")
    task.save(folder)
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": task.data_name}
    record |= {"fingerprint": task.fingerprint, "origin": origin}
    write_json(folder / "run.json", record | {"phases": phases, "config": config})


def trained_run(folder: Path, init_from: str) -> Path | None:
    """The run whose parameters this one goes on from, and so whose tokenizers it must use."""
    if (folder / "run.json").exists() and _started(folder, read_record(folder)):
        return folder
    return trained_phase("config.init_from", init_from).run if init_from else None


def trained_phase(what: str, name: str | Path) -> TrainedPhase:
    """The phase that `what` names: by its own folder, or as the last one of a run's folder."""
    named = expand_home(name)
    if not (found := find_run(named)):
        raise InputError(
            f"{what} names {named}, which is neither a run's folder nor one of its phases. "
            "Name one, such as runs/coco_wsil/mle."
        )
    run, phase = found
    phases = [one for one in _started(run, read_record(run)) if phase in (one, None)]
    if not phases:
        raise InputError(f"{what} names {named}, which has no checkpoint yet.")
    return TrainedPhase(run, phases[-1])


def check_vocabulary(folder: Path, vocabulary: Vocabulary, cure: str) -> None:
    stored = Vocabulary.load(folder / "vocabulary.json")
    if stored != vocabulary:
        raise InputError(
            f"{folder} was trained with another vocabulary ({len(stored)} tokens there, "
            f"{len(vocabulary)} here). {cure}"
        )


def _check_resumable(folder: Path, task: Task, config: dict[str, Any], phases: list[str]) -> None:
    record, cure = read_record(folder), "Choose another --workdir."
    started = _started(folder, record)
    if not started:
        return
    free = {*record["phases"], *phases} - {*started}
    before, now = fixed_fields(record["config"]), fixed_fields(config)
    changes = [
        f"config.{name} was {before[name]!r} and is now {now[name]!r}"
        for name in sorted(before.keys() & now.keys())
        if before[name] != now[name] and name.split(".")[0] not in free
    ]
    causes = "; ".join([f"Its data is {record['data']}", *changes])
    check_vocabulary(folder, task.vocabulary, f"{causes}. {cure}")
    if changes:
        raise InputError(f"{folder} has other settings: {'; '.join(changes)}. {cure}")
    if record["fingerprint"] != task.fingerprint:
        raise InputError(f"{folder} was trained on other data ({record['data']}). {cure}")
    if phases[: len(started)] != started:
        raise InputError(
            f"{folder} has run the phases {','.join(started)}, so config.phases must start "
            f"with them. {cure}"
        )


def _started(folder: Path, record: dict[str, Any]) -> list[str]:
    return [name for name in record["phases"] if checkpoints.exists(folder / name / "checkpoints")]
