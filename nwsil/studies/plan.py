"""A study's file, checked whole before anything trains."""

import itertools
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.config import check_config, load_config
from nwsil.config_files import split_name
from nwsil.data.io.files import read_lines
from nwsil.errors import InputError
from nwsil.schema import flatten
from nwsil.tasks.registry import Experiment
from nwsil.training.settings import DecodeSettings

_KEYS = ("config", "seeds", "tuning_seed", "shared_phase", "metrics", "all", "systems")


class Candidate(NamedTuple):
    """One setting of a system. `tuned` holds the fields that tell it from the others.

    `decodings` are the same with each way of decoding that is to be tried, if it wins.
    """

    tuned: dict[str, Any]
    experiment: Experiment
    choose_by: DecodeSettings  # The system's own, before any of `decodings`.
    decodings: Sequence["Candidate"] = ()


class Study(NamedTuple):
    """`shared_phase`, and all before it, are trained once, with `tuning_seed`."""

    path: Path
    seeds: list[int]
    tuning_seed: int
    metrics: list[str]
    systems: dict[str, list[Candidate]]
    shared_phase: str = ""

    def only(self, names: list[str]) -> "Study":
        for name in names:
            if name not in self.systems:
                choices = "; ".join(self.systems)
                raise InputError(f"{self.path} has no system {name!r}. Choose from: {choices}.")
        return self._replace(systems={name: self.systems[name] for name in names or self.systems})


def read_study(path: Path, overrides: Mapping[str, str]) -> Study:
    """`overrides` go to every system, after the file's own."""
    text = "\n".join(read_lines(path))
    try:
        content = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    if odd := [key for key in content if key not in _KEYS]:
        raise InputError(
            f"{path} has the key {odd[0]!r}. A study has only: {', '.join(_KEYS)}. "
            "Put config fields under [all] or [systems.NAME]."
        )
    seeds, metrics = content.get("seeds", [0]), content.get("metrics", [])
    valid = _is_list(seeds, int) and seeds and all(0 <= seed < 2**31 for seed in seeds)
    if not valid or len(set(seeds)) < len(seeds):
        raise InputError(f"{path}: seeds is {seeds!r}. List different ones, such as [0, 1, 2].")
    # Not one that is reported, whose luck would have had a say in the choice.
    unreported = next(seed for seed in itertools.count(100) if seed not in seeds)
    tuning_seed = content.get("tuning_seed", unreported)
    if type(tuning_seed) is not int or not 0 <= tuning_seed < 2**31:
        raise InputError(f"{path}: tuning_seed is {tuning_seed!r}. Give one seed, such as 100.")
    if not _is_list(metrics, str):
        raise InputError(f'{path}: metrics is {metrics!r}. List names, such as ["CIDEr"].')
    shared, sections = content.get("all", {}), content.get("systems")
    if not (isinstance(sections, dict) and sections):
        raise InputError(f"{path} has no system. Give each a section [systems.NAME].")
    systems = {}
    for name, section in sections.items():
        try:
            if not (isinstance(section, dict) and isinstance(shared, dict)):
                raise InputError("Write [all] and each [systems.NAME] as a section of fields.")
            fields = flatten(shared) | flatten(section)
            config = _config_name(path, fields.pop("config", content.get("config")))
            systems[name] = _candidates(config, fields, overrides)
        except InputError as error:
            raise InputError(f"{path}, system {name}: {error}") from None
    if len({one.experiment.run.task for tried in systems.values() for one in tried}) > 1:
        raise InputError(f"The systems of {path} have different tasks. Write a study for each.")
    phases = {name: 0 for tried in systems.values() for x in tried for name in x.experiment.phases}
    if (once := content.get("shared_phase", "")) not in ["", *phases]:
        raise InputError(f"{path}: shared_phase is {once!r}. Choose one of: {', '.join(phases)}.")
    return Study(path, seeds, tuning_seed, metrics, systems, once)


def _config_name(study: Path, name: Any) -> str:
    if not isinstance(name, str):
        raise InputError('It names no config. Start the file with config = "coco_wsil", say.')
    return str(study.parent / name) if (study.parent / split_name(name)[0]).is_file() else name


def _candidates(config: str, fields: dict[str, Any], last: Mapping[str, str]) -> list[Candidate]:
    tries = _choices(fields, "tune", "{ mle.steps = 10 }, { mle.steps = 20 }") or [{}]
    decodings = _choices(fields, "decodings", '{ method = "greedy" }, { method = "beam" }')

    def candidate(tuned: dict[str, Any]) -> Candidate:
        texts = {name: _text(name, value) for name, value in (fields | tuned).items()} | dict(last)
        if "seed" in texts:
            raise InputError("The study sets seed itself. List them at the top: seeds = [0, 1].")
        experiment = check_config(load_config(config, texts))
        return Candidate(tuned, experiment, experiment.run.decode)

    def with_decodings(own: Candidate) -> Candidate:
        others = (candidate(own.tuned | flatten(one, "decode.")) for one in decodings)
        return own._replace(decodings=[x._replace(choose_by=own.choose_by) for x in others])

    return [with_decodings(candidate(tuned)) for tuned in tries]


def _choices(fields: dict[str, Any], key: str, example: str) -> list[dict[str, Any]]:
    """Takes them out of `fields`."""
    if any(name.startswith(f"{key}.") for name in fields) or not (
        key not in fields or (_is_list(fields[key], dict) and fields[key])
    ):
        raise InputError(f"Write {key} as a list, such as [{example}].")
    return list(map(flatten, fields.pop(key, [])))


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(f"{name} must be one number, text or truth value. List choices in tune.")
    return str(value)


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(type(one) is kind for one in value)
