"""The objectives that a phase can name, for each kind of task."""

from typing import Any

from nwsil.errors import InputError
from nwsil.schema import build
from nwsil.training.adversarial import Adversarial
from nwsil.training.autoencoder import Autoencoder
from nwsil.training.critic_settings import (
    AdversarialSettings,
    AutoencoderSettings,
    PretrainingSettings,
    TransferSettings,
)
from nwsil.training.imitation import SelfImitation
from nwsil.training.maximum_likelihood import MaximumLikelihood
from nwsil.training.mixer import Mixer
from nwsil.training.pretraining import Pretraining
from nwsil.training.reinforce import Reinforce
from nwsil.training.reranking import BestOfK, MinimumRisk
from nwsil.training.settings import Objectives, PhaseSettings, ReinforceSettings
from nwsil.training.smoothing import Smoothing
from nwsil.training.smoothing_settings import SmoothingSettings
from nwsil.training.transfer import Transfer

_IMITATING = ("sil-d", "sil-i", "wsil-d", "wsil-i")

WITH_REFERENCES: Objectives = {
    "mle": (PhaseSettings, MaximumLikelihood),
    "smoothed": (SmoothingSettings, Smoothing),
    "scst": (ReinforceSettings, Reinforce),
    "minimum-risk": (ReinforceSettings, MinimumRisk),
    "mixer": (ReinforceSettings, Mixer),
    "best-of-k": (ReinforceSettings, BestOfK),
    **dict.fromkeys(_IMITATING, (ReinforceSettings, SelfImitation)),
}
WITHOUT_INPUTS: Objectives = {
    "mle": (PretrainingSettings, Pretraining),
    "adversarial": (AdversarialSettings, Adversarial),
}
BETWEEN_STYLES: Objectives = {
    "autoencoder": (AutoencoderSettings, Autoencoder),
    **dict.fromkeys(("scst", *_IMITATING), (TransferSettings, Transfer)),
}


def phase_settings(name: str, values: dict[str, Any], objectives: Objectives) -> PhaseSettings:
    """The checked settings of the phase `name`. Its objective decides which fields it has."""
    objective = values.get("objective")
    if not isinstance(objective, str) or objective not in objectives:
        choices = ", ".join(objectives)
        raise InputError(f"config.{name}.objective is {objective!r}. Choose one of: {choices}.")
    return build(objectives[objective][0], values, f"{name}.")
