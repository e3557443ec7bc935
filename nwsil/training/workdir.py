"""The run folder: what it records about its run, and whether another run may use it."""

import json
from pathlib import Path
from typing import Any

from nwsil.data.files import expand_home, read_json, write_atomically
from nwsil.data.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.schema import flatten
from nwsil.training import checkpoints
from nwsil.training.task import Task

FORMAT_VERSION = 1
# These change no result. Data that has moved is recognised by its fingerprint.
_FREE_FIELDS = {
    "log_every",
    "checkpoint_every",
    "score_test",
    "data.dir",
    "data.file",
    "phases",
    "temperatures",
}
# Validation never follows `decode`, so a finished run can be decoded again in any other way.
_FREE_SECTION = "decode"


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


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


def claim(folder: Path, task: Task, config: dict[str, Any], phases: list[str]) -> None:
    task.vocabulary.save(folder / "vocabulary.json")
    task.save(folder)
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": task.data_name}
    record |= {"fingerprint": task.fingerprint, "phases": phases, "config": config}
    write_json(folder / "run.json", record)


def trained_run(folder: Path, init_from: str) -> Path | None:
    """The run whose parameters this one goes on from, and so whose tokenizers it must use."""
    if (folder / "run.json").exists() and _started(folder, _read_record(folder)):
        return folder
    return _run_of("init_from", expand_home(init_from)) if init_from else None


def source_checkpoints(field: str, name: str, task: Task) -> Path:
    """The checkpoints that a field names: a phase's folder, or a run's for its last phase."""
    named = expand_home(name)
    run = _run_of(field, named)
    record = _read_record(run)
    _check_vocabulary(run, task, f"config.{field} needs the same data and data settings.")
    phases = _started(run, record) if run == named else [named.resolve().name]
    if not phases or not checkpoints.exists(run / phases[-1] / "checkpoints"):
        raise InputError(f"config.{field} names {named}, which has no checkpoint yet.")
    return run / phases[-1] / "checkpoints"


def _run_of(field: str, named: Path) -> Path:
    run = named if (named / "run.json").exists() else named.resolve().parent
    if not named.is_dir() or not (run / "run.json").exists():
        raise InputError(
            f"config.{field} names {named}, which is neither a run's folder nor one of its phases. "
            "Name one, such as runs/coco_wsil/mle."
        )
    return run


def _check_resumable(folder: Path, task: Task, config: dict[str, Any], phases: list[str]) -> None:
    record, cure = _read_record(folder), "Choose another --workdir."
    started = _started(folder, record)
    if not started:
        return
    free = {*record["phases"], *phases, _FREE_SECTION} - {*started}
    before, now = flatten(record["config"]), flatten(config)
    changes = [
        f"config.{name} was {before[name]!r} and is now {now[name]!r}"
        for name in sorted((before.keys() & now.keys()) - _FREE_FIELDS)
        if before[name] != now[name] and name.split(".")[0] not in free
    ]
    causes = "; ".join([f"Its data is {record['data']}", *changes])
    _check_vocabulary(folder, task, f"{causes}. {cure}")
    if record["fingerprint"] != task.fingerprint:
        raise InputError(f"{folder} was trained on other data ({record['data']}). {cure}")
    if phases[: len(started)] != started:
        raise InputError(
            f"{folder} has run the phases {','.join(started)}, so config.phases must start "
            f"with them. {cure}"
        )
    if changes:
        raise InputError(f"{folder} has other settings: {'; '.join(changes)}. {cure}")


def _started(folder: Path, record: dict[str, Any]) -> list[str]:
    return [name for name in record["phases"] if checkpoints.exists(folder / name / "checkpoints")]


def _check_vocabulary(folder: Path, task: Task, cure: str) -> None:
    stored = Vocabulary.load(folder / "vocabulary.json")
    if stored != task.vocabulary:
        raise InputError(
            f"{folder} was trained with another vocabulary ({len(stored)} tokens there, "
            f"{len(task.vocabulary)} here). {cure}"
        )


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    record = read_json(path)
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this nwsil reads up to {FORMAT_VERSION}. "
            "Upgrade nwsil."
        )
    kinds = {"data": str, "fingerprint": str, "phases": list, "config": dict}
    if version != FORMAT_VERSION or any(type(record.get(k)) is not v for k, v in kinds.items()):
        raise InputError(f"{path} is not as nwsil wrote it. Restore it, or use another folder.")
    return record
