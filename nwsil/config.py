"""Config files: their defaults, the command line's overrides, and the checked result."""

import dataclasses
import operator
import runpy
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from nwsil.config_files import find_config, split_name
from nwsil.errors import InputError, failing_place
from nwsil.schema import build, flatten, unknown_field
from nwsil.tasks.captioning import Captioning, CaptioningSettings
from nwsil.tasks.free_text import FreeText, TextSettings
from nwsil.tasks.style import StyleSettings, StyleTransfer
from nwsil.tasks.synthetic import Synthetic, SyntheticSettings
from nwsil.tasks.translation import Translation, TranslationSettings
from nwsil.tasks.video import VideoCaptioning, VideoSettings
from nwsil.training.phases import phase_settings
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import Task

_TASKS: dict[str, tuple[type[RunSettings], Callable[..., Task]]] = {
    "captioning": (CaptioningSettings, Captioning),
    "translation": (TranslationSettings, Translation),
    "video": (VideoSettings, VideoCaptioning),
    "text": (TextSettings, FreeText),
    "synthetic": (SyntheticSettings, Synthetic),
    "style": (StyleSettings, StyleTransfer),
}
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


class Experiment(NamedTuple):
    """A checked config: the run's settings, and those of its phases in order."""

    run: RunSettings
    phases: dict[str, PhaseSettings]

    def load_task(self, stored: Path | None = None) -> Task:
        """`stored` is a run's folder, whose tokenizers are used instead of new ones."""
        return _TASKS[self.run.task][1](self.run, stored)


def default_config(task: str, **objectives: str) -> ConfigDict:
    """Every field of `task` at its default, with a section for each `phase="objective"`.

    >>> config = default_config("captioning", mle="mle", wsil="wsil-d")
    >>> config.phases, config.wsil.imitation.buffer_size
    ('mle,wsil', 5)
    """
    settings = _settings_of(task)
    values = dataclasses.asdict(settings()) | {"phases": ",".join(objectives)}
    for name, objective in objectives.items():
        if name in values:
            raise InputError(f"A phase cannot be named {name}: config.{name} is taken.")
        phase = phase_settings(name, {"objective": objective}, settings.objectives)
        values[name] = dataclasses.asdict(phase)
    return ConfigDict(values)


def apply_variant(config: ConfigDict, variant: str, **variants: Mapping[str, Any]) -> ConfigDict:
    """`config` with the `{"dotted.field": value}` of the variant that `FILE:variant` asked for."""
    if variant and variant not in variants:
        raise InputError(f"There is no variant :{variant}. Choose one of: {', '.join(variants)}.")
    _assign(config, variants.get(variant, {}), lambda value, _: value)
    return config


def load_config(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    """Runs `get_config` of `FILE` or `FILE:variant`, and applies `{"dotted.field": "text"}`."""
    path, variant = split_name(name)
    path = find_config(path)
    try:
        get_config = runpy.run_path(path).get("get_config")
        config = get_config and (get_config(variant) if variant else get_config())
    except Exception as error:  # The user's own code: say where it failed, in one line.
        raise InputError(f"{failing_place(error, path) or path}: {error}") from None
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} must define get_config(), which returns a ConfigDict.")
    _assign(config, overrides, _parse)
    return config


def check_config(config: ConfigDict) -> Experiment:
    return check_values(config.to_dict())


def check_values(values: dict[str, Any]) -> Experiment:
    values = dict(values)
    settings = _settings_of(values.get("task"))
    sections = {
        name: phase_settings(name, values.pop(name), settings.objectives)
        for name, section in list(values.items())
        if isinstance(section, dict) and "objective" in section
    }
    run = build(settings, values)
    names = [name.strip() for name in run.phases.split(",")]
    if len(set(names)) < len(names) or not set(names) <= sections.keys():
        raise InputError(
            f"config.phases is {run.phases!r}. List, each once and with commas between, "
            f"some of: {', '.join(sections)}."
        )
    phases = {name: phase for name in names if (phase := run.adapted(sections[name]))}
    if not phases:
        raise InputError(
            f"config.method leaves out all of config.phases, {run.phases}. Change one."
        )
    return Experiment(run, phases)


def _settings_of(task: Any) -> type[RunSettings]:
    if not isinstance(task, str) or task not in _TASKS:
        raise InputError(f"config.task is {task!r}. Choose one of: {', '.join(_TASKS)}.")
    return _TASKS[task][0]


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
