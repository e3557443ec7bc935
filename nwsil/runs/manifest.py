"""`run.json`, the manifest of a run: its settings and its data. Reading it loads nothing heavy."""

from pathlib import Path
from typing import Any

from nwsil.data.io.files import check_version, digest_of, read_json
from nwsil.errors import InputError
from nwsil.schema import flatten

FORMAT_VERSION = 2  # migration.py has what version 1 needs.
# These change no result.
_FREE_FIELDS = {"log_every", "checkpoint_every", "score_test", "profile", "phases", "temperatures"}
# Data is known by its fingerprint.
_FREE_FIELDS |= {"data.dir", "data.file", "data.features", "data.images"}
_FREE_FIELDS |= {"layout", "sharding"}  # They change only the rounding.
# It changes no update, and a finished run can be decoded again in any other way.
_FREE_START = "decode."
_FREE_END = "micro_batches"  # So that a run can move to smaller devices.
_KINDS = {
    "format_version": int,
    "data": str,
    "fingerprint": str,
    "phases": list,
    "config": dict,
    "origin": str,
}


def read_manifest(folder: Path) -> dict[str, Any]:
    content = read_json(path := folder / "run.json")
    manifest = content if isinstance(content, dict) else {}
    check_version(path, manifest.get("format_version"), FORMAT_VERSION)
    whole = all(type(manifest.get(name)) is kind for name, kind in _KINDS.items())
    sections = (manifest["config"].get(str(name)) for name in manifest["phases"]) if whole else ()
    if not (whole and all(isinstance(section, dict) for section in sections)):
        raise InputError(f"{path} is not as nwsil wrote it. Restore it, or use another folder.")
    return manifest


def find_run(named: Path) -> tuple[Path, str | None] | None:
    """The run that `named` is, or the run and the name of the phase that it is."""
    if (named / "run.json").exists():
        return named, None
    run = named.parent if named.name not in ("", "..") else named.resolve().parent
    return (run, named.resolve().name) if named.is_dir() and (run / "run.json").exists() else None


def fixed_fields(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted name, the fields that shape what a run learns."""
    return {
        name: value
        for name, value in flatten(config).items()
        if name not in _FREE_FIELDS
        and not name.startswith(_FREE_START)
        and not name.endswith(_FREE_END)
    }


def recipe(manifest: dict[str, Any], phase: str) -> str:
    """A digest of all that shaped a phase's result but the seed, through `init_from` too."""
    config, digest = manifest["config"], manifest["origin"]
    apart = {*manifest["phases"], "seed", "init_from"}
    shared = fixed_fields({name: value for name, value in config.items() if name not in apart})
    for name in manifest["phases"][: manifest["phases"].index(phase) + 1]:
        parts = digest, manifest["fingerprint"], shared, name, fixed_fields(config[name])
        digest = digest_of(parts)
    return digest
