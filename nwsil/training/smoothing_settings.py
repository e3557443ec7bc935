"""The settings of loss smoothing, and the names of its losses."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nwsil.errors import InputError
from nwsil.schema import bounded
from nwsil.training.settings import PhaseSettings

_SEQUENCE_LOSS = re.compile(
    r"(?:(?P<token>tok|uniform)-)?seq(?:-(?P<form>lazy|closed))?"
    r"(?:-(?P<reward>bleu|cider))?(?:-(?P<sampler>hamming|edit|similar))?"
    r"-(?P<support>all|batch|refs)"
)


class Loss(NamedTuple):
    """The parts of a loss's name. A part that the loss lacks is empty."""

    token: str = ""
    form: str = ""
    reward: str = ""
    sampler: str = ""
    support: str = ""

    @classmethod
    def named(cls, name: str) -> "Loss":
        """
        >>> Loss.named("tok-seq-cider-refs")
        Loss(token='tok', form='', reward='cider', sampler='hamming', support='refs')
        """
        if name in ("mle", "uniform", "tok"):
            return cls(token=name.removeprefix("mle"))
        match = _SEQUENCE_LOSS.fullmatch(name)
        if not match or not (match["reward"] or match["sampler"]):
            raise InputError(
                f"{{}}loss is {name!r}. Write mle, uniform, tok or "
                "[tok-]seq[-lazy|-closed]-DISTANCE-SUPPORT, where DISTANCE is hamming, edit, "
                "similar, bleu or cider and SUPPORT is all, batch or refs: tok-seq-cider-refs."
            )
        return cls(**match.groupdict("") | {"sampler": match["sampler"] or "hamming"})


@dataclass(frozen=True)
class TokenSettings:
    alpha: float = bounded(0.3, at_least=0, at_most=1)
    tau: float = bounded(0.045, above=0)
    rare_weight: float = bounded(1.0, at_least=0)
    top_k: int = bounded(0, at_least=0)
    uniform_alpha: float = bounded(0.1, at_least=0, at_most=1)


@dataclass(frozen=True)
class SequenceSettings:
    alpha: float = bounded(0.4, at_least=0, at_most=1)
    samples: int = bounded(2, at_least=1)
    tau_all: float = bounded(0.10, above=0)
    tau_batch: float = bounded(0.17, above=0)
    tau_refs: float = bounded(0.30, above=0)
    reward_tau: float = bounded(0.5, above=0)
    weights: Literal["reward", "ratio"] = "reward"
    max_insertions: int = bounded(8, at_least=0)


@dataclass(frozen=True)
class SmoothingSettings(PhaseSettings):
    objective: str = "smoothed"
    loss: str = "tok"
    token: TokenSettings = TokenSettings()
    sequence: SequenceSettings = SequenceSettings()

    @property
    def label(self) -> str:
        return self.loss

    def __post_init__(self) -> None:
        loss = Loss.named(self.loss)
        if loss.form == "closed" and (loss.reward or loss.sampler != "hamming"):
            raise InputError("Only Hamming distance has a closed form. Write lazy in {}loss.")
        if loss.reward and self.sequence.samples == 1:
            raise InputError(
                f"One sample always weighs 1, so {loss.reward} would change nothing. "
                "Raise {}sequence.samples."
            )
        if loss.reward and loss.sampler == "edit" and self.sequence.weights == "ratio":
            raise InputError(
                "The edit sampler cannot tell a sentence's probability. "
                "Set {}sequence.weights=reward."
            )
