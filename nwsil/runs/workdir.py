"""The run folder: whether a run may use it, and what one run may take from another."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.files import write_json
from nwsil.data.io.storage import expand_home, remove_partials
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, logger
from nwsil.runs import checkpoints
from nwsil.runs.manifest import find_run, fixed_fields, read_manifest, recipe


class Identity(NamedTuple):
    """The content of `run.json`, the vocabulary, and the config that has every default."""

    manifest: dict[str, Any]
    vocabulary: Vocabulary
    defaults: dict[str, Any]


class TrainedPhase(NamedTuple):
    run: Path
    name: str

    @property
    def checkpoints(self) -> Path:
        return self.run / self.name / "checkpoints"


def check(folder: Path, identity: Identity) -> None:
    """Refuses another run's folder. Phases that have saved nothing may be changed or added."""
    if folder.is_file():
        raise InputError(f"The workdir {folder} is a file. Name a folder with --workdir.")
    if (folder / "run.json").exists():
        _check_resumable(folder, identity)
    elif any(folder.glob("*/checkpoints")) or (folder / "results.json").exists():
        raise InputError(f"{folder} holds results but no run.json. Choose another --workdir.")


def claim(
    folder: Path, identity: Identity, start: TrainedPhase | None, save: Callable[[Path], None]
) -> None:
    """Writes the vocabulary, whatever `save` does, and last `run.json`.

    `start` is the phase that `init_from` names, or None once this run has a checkpoint.
    """
    check(folder, identity)  # Again, now that the folder is locked.
    manifest, vocabulary, _ = identity
    if (folder / "run.json").exists():
        old, new = (one["config"].get("precision") for one in (read_manifest(folder), manifest))
        if old not in (new, None):
            logger.warning("config.precision was %s, and is %s from here on.", old, new)
    for place in (folder, *(folder / name for name in manifest["phases"])):
        remove_partials(place)
    origin = recipe(read_manifest(start.run), start.name) if start else ""
    if manifest["config"]["init_from"] and not start:
        origin = read_manifest(folder)["origin"]
    vocabulary.save(folder / "vocabulary.json")
    save(folder)
    write_json(folder / "run.json", manifest | {"origin": origin})


def trained_run(folder: Path, init_from: str) -> Path | None:
    """The run whose parameters this one goes on from, and so whose tokenizers it must use."""
    if (folder / "run.json").exists() and _started(folder, read_manifest(folder)):
        return folder
    return trained_phase("config.init_from", init_from).run if init_from else None


def trained_phase(what: str, name: str | Path) -> TrainedPhase:
    """The phase that `what` names: by its folder, or as the last one of a run's folder."""
    named = expand_home(name)
    if not (found := find_run(named)):
        raise InputError(
            f"{what} names {named}, which is neither a run's folder nor one of its phases. "
            "Name one, such as runs/coco_wsil/mle."
        )
    run, phase = found
    phases = [one for one in _started(run, read_manifest(run)) if phase in (one, None)]
    if not phases:
        raise InputError(f"{what} names {named}, which has no checkpoint yet.")
    return TrainedPhase(run, phases[-1])


def check_vocabulary(folder: Path, vocabulary: Vocabulary, cure: str) -> None:
    stored = Vocabulary.load(folder / "vocabulary.json")
    if stored.words != vocabulary.words:
        raise InputError(
            f"{folder} was trained with another vocabulary ({len(stored)} tokens there, "
            f"{len(vocabulary)} here). {cure}"
        )


def _check_resumable(folder: Path, identity: Identity) -> None:
    manifest, vocabulary, defaults = identity
    stored, phases, cure = read_manifest(folder), manifest["phases"], "Choose another --workdir."
    if not (started := _started(folder, stored)):
        return
    free = {*stored["phases"], *phases} - ({*started} & {*phases})
    free |= {"precision"}  # So that a run can move between cards with and without bfloat16.
    # A field that a config lacks is newer than its run, or was left at its default.
    before, now = (fixed_fields(defaults) | fixed_fields(x["config"]) for x in (stored, manifest))
    changes = [
        f"config.{name} was {before[name]!r} and is now {value!r}"
        for name, value in sorted(now.items())
        if before[name] != value and name.split(".")[0] not in free
    ]
    causes = "; ".join([f"Its data is {stored['data']}", *changes])
    check_vocabulary(folder, vocabulary, f"{causes}. {cure}")
    if changes:
        raise InputError(f"{folder} has other settings: {'; '.join(changes)}. {cure}")
    if stored["fingerprint"] != manifest["fingerprint"]:
        raise InputError(f"{folder} was trained on other data ({stored['data']}). {cure}")
    if phases[: len(started)] != started:
        raise InputError(
            f"{folder} has run the phases {','.join(started)}, so config.phases must start "
            f"with them. {cure}"
        )


def _started(folder: Path, manifest: dict[str, Any]) -> list[str]:
    return [x for x in manifest["phases"] if checkpoints.exists(folder / x / "checkpoints")]
