"""`run.json`, a run folder's account of its run. Reading it loads nothing heavy."""

import hashlib
import json
from pathlib import Path
from typing import Any

from nwsil.data.io.files import check_version, read_json
from nwsil.errors import InputError
from nwsil.schema import flatten

FORMAT_VERSION = 1
# These change no result. Data that has moved is recognised by its fingerprint.
_FREE_FIELDS = {
    "log_every",
    "checkpoint_every",
    "score_test",
    "profile",
    "data.dir",
    "data.file",
    "data.features",
    "phases",
    "temperatures",
}
# Validation never follows `decode`, so a finished run can be decoded again in any other way.
_FREE_START = "decode."
_FREE_END = "micro_batches"  # So that a run can move to smaller devices.
_KINDS = {"data": str, "fingerprint": str, "phases": list, "config": dict, "origin": str}


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    record = read_json(path)
    version = record.get("format_version") if isinstance(record, dict) else None
    check_version(path, version, FORMAT_VERSION)
    if (
        version != FORMAT_VERSION
        or any(type(record.get(name)) is not kind for name, kind in _KINDS.items())
        or not all(isinstance(record["config"].get(str(name)), dict) for name in record["phases"])
    ):
        raise InputError(f"{path} is not as nwsil wrote it. Restore it, or use another folder.")
    return record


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


def recipe(record: dict[str, Any], phase: str) -> str:
    """A digest of all that shaped a phase's result but the seed, through `init_from` too."""
    config, digest = record["config"], record["origin"]
    apart = {*record["phases"], "seed", "init_from"}
    shared = fixed_fields({name: value for name, value in config.items() if name not in apart})
    for name in record["phases"][: record["phases"].index(phase) + 1]:
        parts = digest, record["fingerprint"], shared, name, fixed_fields(config[name])
        text = json.dumps(parts, sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()
    return digest
