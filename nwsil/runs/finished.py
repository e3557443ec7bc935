"""Reading what a finished run wrote."""

from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.files import check_version, read_json, read_json_lines, read_versioned
from nwsil.data.io.location import name_of
from nwsil.errors import InputError, intact
from nwsil.runs.manifest import FORMAT_VERSION, find_run, read_manifest

PICTURES_VERSION = 1


class FinishedRun(NamedTuple):
    """`phases` are the finished ones that were asked for."""

    folder: Path
    manifest: dict[str, Any]
    results: dict[str, Any]
    phases: list[str]

    @classmethod
    def read(cls, named: Path) -> "FinishedRun":
        """From a run's folder, or from one of its phases'."""
        if not (found := find_run(named)):
            raise InputError(f"{named} is neither a run's folder nor a phase's. Check the path.")
        folder, phase = found
        manifest, path = read_manifest(folder), folder / "results.json"
        results = read_json(path) if path.exists() else {"phases": {}}
        with intact(path):
            check_version(path, results.get("format_version"), FORMAT_VERSION)
            finished = (name for name in manifest["phases"] if name in results["phases"])
            phases = [name for name in finished if phase in (name, None)]
        if not phases:
            raise InputError(f"{named} has no finished phase. Repeat its command to finish one.")
        return cls(folder, manifest, results, phases)

    @property
    def name(self) -> str:
        return name_of(self.folder)

    def has(self, split: str) -> bool:
        return all(split in self.results["phases"][phase] for phase in self.phases)

    def outputs(self, phase: str, split: str) -> list[dict[str, Any]]:
        return read_json(self.folder / phase / f"{split}_outputs.json")

    def pictures(self, phase: str, split: str) -> dict[str, Any]:
        """By id, some of the photographs, with where the model looked in them."""
        path = self.folder / phase / f"{split}_pictures.json"
        return read_versioned(path, PICTURES_VERSION)["pictures"] if path.exists() else {}

    def log(self, phase: str) -> list[dict[str, Any]]:
        return list(read_json_lines(self.folder / phase / "log.jsonl"))

    def buffer(self, phase: str) -> dict[str, Any] | None:
        path = self.folder / phase / "buffer.json"
        return read_json(path) if path.exists() else None


def unfinished_notice(folder: Path, phase: str, *, whole: bool) -> str:
    """Empty if that phase has finished, and with `whole` all of the run's."""
    path = folder / "results.json"
    with intact(path):
        finished = read_json(path)["phases"] if path.exists() else {}
    wanted = read_manifest(folder)["phases"] if whole else [phase]
    missing = [name for name in wanted if name not in finished]
    return f"{folder} has not finished its phase {missing[0]}." if missing else ""
