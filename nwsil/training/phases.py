"""The objectives that a phase can name."""

from collections.abc import Callable
from typing import Any

from nwsil.errors import InputError
from nwsil.schema import build
from nwsil.training.imitation import SelfImitation
from nwsil.training.maximum_likelihood import MaximumLikelihood
from nwsil.training.objective import Objective
from nwsil.training.reinforce import Reinforce
from nwsil.training.settings import PhaseSettings, ReinforceSettings, RunSettings
from nwsil.training.smoothing import Smoothing
from nwsil.training.smoothing_settings import SmoothingSettings
from nwsil.training.task import Task

_OBJECTIVES: dict[str, tuple[type[PhaseSettings], Callable[..., Objective]]] = {
    "mle": (PhaseSettings, MaximumLikelihood),
    "smoothed": (SmoothingSettings, Smoothing),
    "scst": (ReinforceSettings, Reinforce),
    "sil-d": (ReinforceSettings, SelfImitation),
    "sil-i": (ReinforceSettings, SelfImitation),
    "wsil-d": (ReinforceSettings, SelfImitation),
    "wsil-i": (ReinforceSettings, SelfImitation),
}


def phase_settings(name: str, values: dict[str, Any]) -> PhaseSettings:
    """The checked settings of the phase `name`. Its objective decides which fields it has."""
    objective = values.get("objective")
    if not isinstance(objective, str) or objective not in _OBJECTIVES:
        choices = ", ".join(_OBJECTIVES)
        raise InputError(f"config.{name}.objective is {objective!r}. Choose one of: {choices}.")
    return build(_OBJECTIVES[objective][0], values, f"{name}.")


def make_objective(task: Task, run: RunSettings, phase: PhaseSettings) -> Objective:
    return _OBJECTIVES[phase.objective][1](task, run, phase)
