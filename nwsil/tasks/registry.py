"""The tasks that a config can name, and the check of a config against its task."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.algorithms.settings import PhaseSettings
from nwsil.data.io.digests import watching_reads
from nwsil.data.io.files import cache_dir
from nwsil.data.io.storage import is_remote
from nwsil.errors import InputError
from nwsil.runs.fingerprints import Fingerprints, file_digests
from nwsil.runs.migration import Past, with_old_limits
from nwsil.schema import build, in_section
from nwsil.tasks.captions.images import CaptioningSettings
from nwsil.tasks.captions.loading import load_captioning, restore_captioner
from nwsil.tasks.captions.videos import VideoCaptionPipeline, VideoCaptionTask, VideoSettings
from nwsil.tasks.free.synthetic import SyntheticSettings, SyntheticTask, restore_synthetic
from nwsil.tasks.free.task import UnconditionalPipeline
from nwsil.tasks.free.text import FreeTextTask, TextSettings
from nwsil.tasks.pairs.pipeline import TextToTextPipeline, TextToTextSettings, TranslationSettings
from nwsil.tasks.pairs.task import TextToTextTask
from nwsil.tasks.style import StylePipeline, StyleSettings, StyleTask
from nwsil.training.pipeline import Pipeline
from nwsil.training.settings import RunSettings
from nwsil.training.task import Task


class TaskKind(NamedTuple):
    settings: type[RunSettings]  # The config's fields, and the objectives that phases can name.
    load: Callable[[Any, Past], Task]
    restore: Callable[[Any, Path], Pipeline]  # From a run's folder alone.


_TASKS = {
    "captioning": TaskKind(CaptioningSettings, load_captioning, restore_captioner),
    "text_to_text": TaskKind(TextToTextSettings, TextToTextTask, TextToTextPipeline.restore),
    "translation": TaskKind(TranslationSettings, TextToTextTask, TextToTextPipeline.restore),
    "video": TaskKind(VideoSettings, VideoCaptionTask, VideoCaptionPipeline.restore),
    "text": TaskKind(TextSettings, FreeTextTask, UnconditionalPipeline.restore),
    "synthetic": TaskKind(SyntheticSettings, SyntheticTask, restore_synthetic),
    "style": TaskKind(StyleSettings, StyleTask, StylePipeline.restore),
}


class Experiment(NamedTuple):
    """A checked config: the run's settings, and those of its phases in order."""

    run: RunSettings
    phases: dict[str, PhaseSettings]

    def load_task(self, past: Past | None = None) -> Task:
        """A run that goes on from a `past` one uses that one's tokenizers."""
        past = past or Past()
        with watching_reads() as read:
            try:
                task = task_kind(self.run.task).load(with_old_limits(self.run, past), past)
            except InputError as error:
                raise _explained(error, past, read) from None
        task.past, task.file_digests = past, _users_files(read, past)
        return task


def load_sized(experiment: Experiment) -> tuple[Task, RunSettings, dict[str, PhaseSettings]]:
    """A new run's task, and its settings with all that follows from the data."""
    task = experiment.load_task()
    return task, *task.sized(*experiment)


def _users_files(read: set[Path], past: Past) -> dict[str, str]:
    ours = [cache_dir(), *([past.folder] if past.folder and not is_remote(past.folder) else [])]
    return file_digests(x for x in read if x.is_file() and not any(map(x.is_relative_to, ours)))


def _explained(error: InputError, past: Past, read: set[Path]) -> InputError:
    """An earlier release may have read, by a guess, a file that is refused today."""
    stored = Fingerprints.load(past.folder) if past.folder and past.is_version_1 else None
    unchanged = _users_files(read, past).items() & stored.files.items() if stored else ()
    if any(name in str(error) for name, _ in unchanged):
        return InputError(f"{error} If it then reads otherwise, {past.misreading()}")
    return error


def task_kind(task: Any) -> TaskKind:
    if not isinstance(task, str) or task not in _TASKS:
        raise InputError(f"config.task is {task!r}. Choose one of: {', '.join(_TASKS)}.")
    return _TASKS[task]


def check_values(values: dict[str, Any]) -> Experiment:
    """A section with an `objective` is a phase. Every one is checked, whether it runs or not."""
    sections = {x: one for x, one in values.items() if isinstance(one, dict) and "objective" in one}
    rest = {name: value for name, value in values.items() if name not in sections}
    run = build(task_kind(values.get("task")).settings, rest)
    checked = {name: phase_settings(name, section, run) for name, section in sections.items()}
    rewards = (getattr(phase, "reward", None) for phase in checked.values())
    run = dataclasses.replace(
        run, has_checker=any(getattr(x, "text_function", "") for x in rewards)
    )
    names = [name.strip() for name in run.phases.split(",")]
    if len(set(names)) < len(names) or not set(names) <= sections.keys():
        raise InputError(
            f"config.phases is {run.phases!r}. List, each once and with commas between, "
            f"some of: {', '.join(sections)}."
        )
    return Experiment(run, run.adapted({name: checked[name] for name in names}))


def _fits(values: dict[str, Any], settings: type) -> bool:
    """Whether a section has exactly these settings' fields, as `default_config` leaves it."""
    names = {field.name for field in dataclasses.fields(settings)}
    return values.keys() == names


def phase_settings(name: str, values: dict[str, Any], run: RunSettings) -> PhaseSettings:
    """The checked settings of the phase `name`. Its objective decides which fields it has."""
    objective = values.get("objective")
    if not isinstance(objective, str) or objective not in run.objectives:
        choices = ", ".join(run.objectives)
        raise InputError(f"config.{name}.objective is {objective!r}. Choose one of: {choices}.")
    method = run.objectives[objective]
    fitting = [name for name, one in run.objectives.items() if _fits(values, one.settings)]
    if fitting and values.keys() - {field.name for field in dataclasses.fields(method.settings)}:
        raise InputError(
            f"config.{name}.objective is {objective!r}, but the config made that phase for "
            f"{' or '.join(fitting)}, with other fields. Choose another phase, or add one for "
            f"{objective} to a copy of the config: default_config(..., NAME={objective!r})."
        )
    settings = build(method.settings, values, f"{name}.")
    if not (settings.steps or settings.epochs or run.sizes_itself):
        raise InputError(f"config.{name}.steps must be at least 1, not 0.")
    with in_section(f"{name}."):
        method.check(settings)
    return settings
