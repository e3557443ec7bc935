"""Lengths that follow the data, where a config leaves them at 0."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nwsil import limits
from nwsil.algorithms.policy_gradient import ScstSettings
from nwsil.algorithms.settings import PhaseSettings
from nwsil.errors import logger
from nwsil.training.settings import RunSettings

Settings = TypeVar("Settings", bound=RunSettings)


def with_max_length(run: Settings, lengths: np.ndarray, room: int = 0) -> tuple[Settings, str]:
    """For training sentences of these `lengths`, with EOS; and a notice if it cuts any."""
    most = run.max_length or min(int(lengths.max()) + room, limits.CONTEXT)
    notice = ""
    if cut := int((lengths > most).sum()):
        notice = f"Training cut {cut:,} of {len(lengths):,} texts to {most:,} tokens "
        notice += "(config.max_length)."
        logger.warning(notice)
    return replace(run, max_length=max(most, 2)), notice


def with_sample_length(
    run: RunSettings, phases: Mapping[str, PhaseSettings], room: int
) -> dict[str, PhaseSettings]:
    """RL's samples get that `room`, unless the config names a length."""
    sized = dict(phases)
    for name, phase in phases.items():
        if isinstance(phase, ScstSettings) and not (phase.sample_length or run.max_length):
            sized[name] = replace(phase, sample_length=room)
    return sized
