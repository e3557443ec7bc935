"""The settings of phases that have a discriminator or a classifier beside the generator."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from nwsil.errors import InputError
from nwsil.schema import bounded
from nwsil.training.settings import (
    CriticTraining,
    ImitationSettings,
    PhaseSettings,
    PolicySettings,
    RunSettings,
)

LstmMethod = Literal["mle", "seqgan", "lstm-sil-d", "lstm-sil-i", "lstm-wsil-d", "lstm-wsil-i"]
Method = Literal[LstmMethod, "leakgan", "sil-d", "sil-i", "wsil-d", "wsil-i"]


@dataclass(frozen=True)
class MethodSettings(RunSettings):
    """A run whose `method` chooses both the generator and what follows its pretraining."""

    method: Method = "wsil-d"

    @property
    def leaks(self) -> bool:
        return self.method not in get_args(LstmMethod)

    def adapted(self, phase: PhaseSettings) -> PhaseSettings | None:
        assert isinstance(phase, PretrainingSettings | AdversarialSettings)
        if self.method == "mle" and isinstance(phase, AdversarialSettings):
            return None
        factors = phase.leak if self.leaks else LeakFactors()
        return replace(
            phase,
            learning_rate=factors.rate_factor * phase.learning_rate,
            weight_decay=factors.decay_factor * phase.weight_decay,
        )

    def label(self, phase: PhaseSettings) -> str:
        if isinstance(phase, AdversarialSettings):
            return self.method
        return "leakgan-mle" if self.leaks else "mle"


@dataclass(frozen=True)
class PoolSettings(ImitationSettings):
    pool_size: int = bounded(10_000, at_least=1)


@dataclass(frozen=True)
class LeakFactors:
    """LeakGAN's generator wants other values than the LSTM, yet one override picks either."""

    rate_factor: float = bounded(1.0, above=0)
    decay_factor: float = bounded(1.0, at_least=0)


@dataclass(frozen=True)
class PretrainingSettings(PhaseSettings):
    leak: LeakFactors = LeakFactors()
    critic: CriticTraining = CriticTraining()


@dataclass(frozen=True)
class LeakSettings(LeakFactors):
    intrinsic_share: float = bounded(0.5, at_least=0, at_most=1)
    rank_sharpness: float = bounded(12.0, above=0)
    mle_every: int = bounded(15, at_least=1)
    mle_steps: int = bounded(1, at_least=0)


@dataclass(frozen=True)
class AdversarialSettings(PhaseSettings):
    reads_transport = True

    objective: str = "adversarial"
    batch_size: int = bounded(16, at_least=1)
    select_by: str = "last"
    samples: int = bounded(5, at_least=2)
    signal: Literal["published", "rollouts", "soft_argmax", "both"] = "published"
    baseline: Literal["batch", "none"] = "batch"
    rollouts: int = bounded(16, at_least=1)
    rollout_lag: float = bounded(0.8, at_least=0, below=1)
    beta: float = bounded(0.01, above=0)
    soft_weight: float = bounded(1.0, above=0)
    critic: CriticTraining = CriticTraining()
    leak: LeakSettings = LeakSettings()
    imitation: PoolSettings = PoolSettings()

    def __post_init__(self) -> None:
        if self.micro_batches > 1:
            raise InputError(
                "Baselines and ranks need the whole batch at once, so {}micro_batches must be 1. "
                "To save memory, lower {}rollouts."
            )


@dataclass(frozen=True)
class AutoencoderSettings(PhaseSettings):
    objective: str = "autoencoder"
    word_noise: float = bounded(0.0, at_least=0, below=1)
    style_weight: float = bounded(0.1, at_least=0)
    beta: float = bounded(0.01, above=0)
    gumbel_noise: bool = False
    critic: CriticTraining = CriticTraining()


@dataclass(frozen=True)
class TransferSettings(PolicySettings):
    anchor_weight: float = bounded(0.0, at_least=0)
    style_temperature: float = bounded(1.0, above=0)
    imitation: PoolSettings = PoolSettings()
