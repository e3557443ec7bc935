"""The run folder: whether a run may use it, and what one run may take from another."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.files import write_json
from nwsil.data.io.storage import expand_home, names_in, remove_partials
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, logger
from nwsil.runs import checkpoints
from nwsil.runs.fingerprints import Fingerprints
from nwsil.runs.manifest import find_run, fixed_fields, read_manifest, recipe
from nwsil.runs.migration import Past


class Identity(NamedTuple):
    """The content of `run.json`, the vocabulary, the config with every default, and digests.

    `misreading` refuses an earlier release's run whose unchanged files now read otherwise.
    """

    manifest: dict[str, Any]
    vocabulary: Vocabulary
    defaults: dict[str, Any]
    fingerprints: Fingerprints
    misreading: str = ""


class TrainedPhase(NamedTuple):
    run: Path
    name: str

    @property
    def checkpoints(self) -> Path:
        return self.run / self.name / "checkpoints"


def check(folder: Path, identity: Identity) -> None:
    """Refuses another run's folder. Phases that have saved nothing may be changed or added."""
    if (folder / "run.json").exists():
        _check_resumable(folder, identity)
    else:
        check_unused(folder)


def check_unused(folder: Path) -> None:
    """Refuses a place without a `run.json` where a new run would overwrite something."""
    if folder.is_file():
        raise InputError(f"The workdir {folder} is a file. Name a folder with --workdir.")
    if any(
        name == "results.json" or "checkpoints" in names_in(folder / name)
        for name in names_in(folder)
        if name[0] != "."
    ):
        raise InputError(f"{folder} holds results but no run.json. Choose another --workdir.")


def claim(
    folder: Path, identity: Identity, start: TrainedPhase | None, save: Callable[[Path], None]
) -> None:
    """Writes the vocabulary, whatever `save` does, and last `run.json`.

    `start` is the phase that `init_from` names, or None once this run has a checkpoint.
    """
    check(folder, identity)  # Again, now that the folder is locked.
    manifest, vocabulary, _, fingerprints, _ = identity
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
    fingerprints.save(folder)
    write_json(folder / "run.json", manifest | {"origin": origin})


def past_of(folder: Path, init_from: str) -> Past:
    """The run whose parameters this one goes on from, and so whose tokenizers it must use."""
    if (folder / "run.json").exists() and _started(folder, read_manifest(folder)):
        return Past.of(folder, resumes=True)
    return start_of(init_from)


def start_of(init_from: str) -> Past:
    start = trained_phase("config.init_from", init_from).run if init_from else None
    return Past.of(start, resumes=False)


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
    if stored.words == vocabulary.words:
        return
    difference = f"{len(stored)} tokens there, {len(vocabulary)} here"
    if len(stored) == len(vocabulary):
        pairs = enumerate(zip(stored.words, vocabulary.words, strict=True))
        number, (there, here) = next((n, pair) for n, pair in pairs if pair[0] != pair[1])
        difference = f"token {number} is {there!r} there and {here!r} here"
    raise InputError(f"{folder} was trained with another vocabulary ({difference}). {cure}")


def _check_resumable(folder: Path, identity: Identity) -> None:
    manifest, vocabulary, defaults, fingerprints, misreading = identity
    stored, phases, cure = read_manifest(folder), manifest["phases"], "Choose another --workdir."
    if not (started := _started(folder, stored)):
        return
    free = {*stored["phases"], *phases} - ({*started} & {*phases})
    free |= {"precision"}  # So that a run can move between cards with and without bfloat16.
    # A field that a config lacks is newer than its run, or was left at its default.
    before, now = (fixed_fields(defaults) | fixed_fields(x["config"]) for x in (stored, manifest))
    changed = {
        name: (before[name], value)
        for name, value in sorted(now.items())
        if before[name] != value and name.split(".")[0] not in free
    }
    # A file may need its columns named today. The digests below tell whether it reads the same.
    if misreading and (
        renamed := changed.keys() & {"data.source", "data.target", "data.separator"}
    ):
        changed, misreading = {x: changed[x] for x in changed.keys() - renamed}, ""
    changes = [
        f"config.{name} was {old!r} and is now {new!r}" for name, (old, new) in changed.items()
    ]
    causes = "; ".join([f"Its data is {stored['data']}", *changes])
    # Steps and lengths that are chosen from the data change with it, so the data comes first.
    if all(name.endswith(("steps", "length")) for name in changed):
        same = stored["fingerprint"] == manifest["fingerprint"] or any(
            x.endswith("length") for x in changed
        )
        tested = any((folder / name / "test_outputs.json").exists() for name in started)
        restore = f"Restore {stored['data']}, or choose another --workdir."
        fingerprints.check(folder, same, tested, restore, misreading)
    check_vocabulary(folder, vocabulary, f"{causes}. {cure}")
    if changes:
        own = shlex.quote(f"--config={folder / 'run.json'}")
        cure = _longer(folder, manifest, changed) or f"{cure} Or go on with its own: {own}"
        raise InputError(f"{folder} has other settings: {'; '.join(changes)}. {cure}")
    if phases[: len(started)] != started:
        raise InputError(
            f"{folder} has run the phases {','.join(started)}, so config.phases must start "
            f"with them. {cure}"
        )


def _longer(folder: Path, manifest: dict[str, Any], changed: dict[str, tuple]) -> str:
    """How to get more steps, if that is all that was asked for."""
    (name, (old, new)), *others = changed.items()
    phase, _, field = name.partition(".")
    if others or field != "steps" or new < old:
        return ""
    phases, seed = manifest["phases"], manifest["config"]["seed"]
    flags = [f"--workdir={folder}-longer", f"--config.init_from={folder / phase}"]
    flags += [f"--config.phases={','.join(phases[phases.index(phase) :])}"]
    flags += [f"--config.{name}={new - old}", f"--config.seed={(seed + 1) % 2**31}"]
    return (
        "A phase's schedules span its steps, so it cannot grow. To train on from its best "
        f"parameters, with new batches, add to your command: {shlex.join(flags)}"
    )


def _started(folder: Path, manifest: dict[str, Any]) -> list[str]:
    return [x for x in manifest["phases"] if checkpoints.exists(folder / x / "checkpoints")]
