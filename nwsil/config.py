"""Config files: their defaults, the command line's overrides, and the checked result."""

import contextlib
import dataclasses
import operator
import runpy
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nwsil.config_files import find_config, shipped_configs, split_name
from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError, failing_place, intact
from nwsil.runs.manifest import read_manifest
from nwsil.schema import flatten, settable, unknown_field
from nwsil.tasks.registry import Experiment, check_values, phase_settings, task_kind

_TRUTH = {"true": True, "false": False, "1": True, "0": False}


def default_config(task: str, **objectives: str) -> ConfigDict:
    """Every field of `task` at its default, with a section for each `phase="objective"`.

    >>> config = default_config("captioning", mle="mle", wsil="wsil-d")
    >>> config.phases, config.wsil.imitation.buffer_size
    ('mle,wsil', 5)
    """
    run = task_kind(task).settings()
    values = settable(run) | {"phases": ",".join(objectives)}
    for name, objective in objectives.items():
        if name in values:
            raise InputError(f"A phase cannot be named {name}: config.{name} is taken.")
        phase = phase_settings(name, {"objective": objective}, run)
        values[name] = dataclasses.asdict(phase)
    return ConfigDict(values)


def apply_variant(config: ConfigDict, variant: str, **variants: Mapping[str, Any]) -> ConfigDict:
    """`config` with the `{"dotted.field": value}` of the variant that `FILE:variant` asked for."""
    if variant and variant not in variants:
        raise InputError(f"There is no variant :{variant}. Choose one of: {', '.join(variants)}.")
    _assign(config, variants.get(variant, {}), lambda value, _: value)
    return config


def load_config(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    """Runs `get_config` of `FILE` or `FILE:variant`, and applies `{"dotted.field": "text"}`.

    A pretrained model needs other rates and sizes. So if the overrides choose one, the file's
    `pretrained_values(config, variant)` gives new defaults, if it has such a function. Before
    that, its `chosen_model(config, overridden_fields)` may give overrides of its own.

    `RUN/run.json` stands for the settings that that run was trained with.
    """
    if run := recorded_run(name):
        return with_overrides(_recorded_config(run), overrides)
    path, variant = split_name(name)
    path = find_config(path)
    with _users_file(path):
        get_config = (defined := runpy.run_path(path)).get("get_config")
        config = get_config and (get_config(variant) if variant else get_config())
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} must define get_config(), which returns a ConfigDict.")
    _assign(config, overrides, _parse)
    if "chosen_model" in defined:
        with _users_file(path):
            overrides = defined["chosen_model"](config, overrides.keys()) | dict(overrides)
        _assign(config, overrides, _parse)
    if overrides.keys() & {"model.pretrained", "model.lora_rank"} and config.model.pretrained:
        if "pretrained_values" not in defined:
            _refuse_if_shipped(path)
            return config
        with _users_file(path):
            values = defined["pretrained_values"](config, variant)
        _assign(config, {x: values[x] for x in values.keys() - overrides.keys()}, lambda x, _: x)
    return config


def _refuse_if_shipped(path: str) -> None:
    if Path(path).resolve() in (x.resolve() for x in shipped_configs().values()):
        raise InputError(
            f"The rates and steps of {Path(path).stem} would ruin a pretrained model. "
            "Use --config=photo_wsil with config.model.pretrained."
        )


def with_overrides(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    """A copy of `config`, with `{"dotted.field": "text"}` applied."""
    changed = ConfigDict(config.to_dict())
    _assign(changed, overrides, _parse)
    return changed


def default_workdir(name: str) -> Path:
    """`runs/coco_wsil-quick` for `configs/coco_wsil.py:quick`, and `RUN` for `RUN/run.json`."""
    path, variant = split_name(name)
    return recorded_run(name) or Path("runs", "-".join(filter(None, [Path(path).stem, variant])))


def check_config(config: ConfigDict) -> Experiment:
    return check_values(config.to_dict())


def recorded_run(name: str) -> Path | None:
    """The run whose `run.json` this is."""
    return path.parent if (path := expand_home(name)).name == "run.json" else None


def _recorded_config(run: Path) -> ConfigDict:
    manifest = read_manifest(run)
    values = manifest["config"]
    with intact(run / "run.json"):
        phases = {name: values[name]["objective"] for name in manifest["phases"]}
        config = default_config(values["task"], **phases)
    _assign(config, flatten(values), lambda value, _: value)
    return config


@contextlib.contextmanager
def _users_file(path: str) -> Iterator[None]:
    """Says where the user's code failed, in one line."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{failing_place(error, path) or path}: {error}") from None


def _assign(config: ConfigDict, values: Mapping[str, Any], convert: Callable) -> None:
    fields = flatten(config.to_dict())
    for field, value in values.items():
        if field not in fields:
            raise unknown_field(field, fields)
        *sections, last = field.split(".")
        with config.ignore_type():
            reduce(operator.getitem, sections, config)[last] = convert(value, fields[field])


def _parse(text: str, current: Any) -> Any:
    """`text` as the kind of value that the field holds; `check_config` refuses what is left."""
    if isinstance(current, bool):
        return _TRUTH.get(text.lower(), text)
    if isinstance(current, int | float):
        try:
            number = float(text)
        except ValueError:
            return text
        return int(number) if number.is_integer() else number
    return text
