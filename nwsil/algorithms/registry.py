"""The objectives that a phase can name, for each kind of task. A new one takes a line here."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from nwsil.algorithms.adversarial import leakgan, seqgan
from nwsil.algorithms.adversarial.leakgan import LeakGanSettings, LeakPretrainingSettings
from nwsil.algorithms.best_of_k import best_of_k
from nwsil.algorithms.kl_penalty import with_kl_penalty
from nwsil.algorithms.likelihood.mle import mle
from nwsil.algorithms.likelihood.smoothing import SmoothingSettings, smoothing
from nwsil.algorithms.method import Method
from nwsil.algorithms.minimum_risk import MinimumRiskSettings, minimum_risk
from nwsil.algorithms.mixer import MixerSettings, mixer
from nwsil.algorithms.policy_gradient import check_several_samples, scst
from nwsil.algorithms.settings import PhaseSettings
from nwsil.algorithms.style.autoencoder import AutoencoderSettings, autoencoder
from nwsil.algorithms.style.transfer import TransferSettings, style_transfer
from nwsil.algorithms.wsil import VARIANTS, Variant, WsilSettings, check_bonus, wsil

Objectives = dict[str, Method]


@dataclass(frozen=True)
class RlSettings(MinimumRiskSettings, MixerSettings, WsilSettings):
    """The fields of all RL objectives together, so that one override switches between them."""


class GanMethod(NamedTuple):
    """What `config.method` names: whether the generator is LeakGAN's, and the objectives."""

    leaks: bool
    objectives: Objectives


def _objectives(methods: Objectives) -> Objectives:
    return {name: with_kl_penalty(method) for name, method in methods.items()}


def _gan(leaks: bool, variant: Variant | None = None) -> GanMethod:
    """Both generators take LeakGAN's fields, so that one override switches between them."""
    pretraining = leakgan.pretraining if leaks else seqgan.pretraining
    adversarial = partial(leakgan.leakgan if leaks else seqgan.seqgan, variant)
    methods = {
        "mle": Method(LeakPretrainingSettings, pretraining),
        "adversarial": Method(LeakGanSettings, adversarial),
    }
    return GanMethod(leaks, _objectives(methods))


WITH_REFERENCES = _objectives(
    {
        "mle": Method(PhaseSettings, mle),
        "smoothed": Method(SmoothingSettings, smoothing),
        "scst": Method(RlSettings, scst),
        "minimum-risk": Method(RlSettings, minimum_risk, check_several_samples),
        "mixer": Method(RlSettings, mixer),
        "best-of-k": Method(RlSettings, best_of_k, check_several_samples),
        **{
            name: Method(RlSettings, partial(wsil, one), partial(check_bonus, one))
            for name, one in VARIANTS.items()
        },
    }
)
BETWEEN_STYLES = _objectives(
    {
        "autoencoder": Method(AutoencoderSettings, autoencoder),
        "scst": Method(TransferSettings, partial(style_transfer, None)),
        **{
            name: Method(TransferSettings, partial(style_transfer, one), partial(check_bonus, one))
            for name, one in VARIANTS.items()
        },
    }
)
WITHOUT_INPUTS = {
    "mle": _gan(leaks=False),
    "seqgan": _gan(leaks=False),
    **{f"lstm-{name}": _gan(False, variant) for name, variant in VARIANTS.items()},
    "leakgan": _gan(leaks=True),
    **{name: _gan(True, variant) for name, variant in VARIANTS.items()},
}
