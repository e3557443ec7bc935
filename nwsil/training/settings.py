"""The settings that every task shares. docs/configuration.md describes each field."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from nwsil import limits
from nwsil.errors import InputError
from nwsil.objectives.policy_gradient import Baseline
from nwsil.schema import bounded
from nwsil.transport.solvers import Solver, sinkhorn, stacked_ipot

Objectives = Mapping[str, tuple[type["PhaseSettings"], Callable[..., Any]]]
"""By name: the settings, and what makes the `Objective` from the task, the run and those."""


@dataclass(frozen=True)
class VectorSettings:
    path: str = ""


@dataclass(frozen=True)
class TransportSettings:
    solver: Literal["ipot", "sinkhorn"] = "ipot"
    masses: Literal["uniform", "idf"] = "uniform"
    beta: float = bounded(0.6, above=0)
    iterations: int = bounded(50, at_least=1)
    epsilon: float = bounded(0.01, above=0)
    sinkhorn_iterations: int = bounded(200, at_least=1)

    @property
    def by_idf(self) -> bool:
        return self.masses == "idf"

    def word_solver(self) -> Solver:
        if self.solver == "ipot":
            return partial(stacked_ipot, beta=self.beta, iterations=self.iterations)
        return partial(
            sinkhorn, epsilon=self.epsilon, iterations=self.sinkhorn_iterations, threshold=1e-3
        )


@dataclass(frozen=True)
class DecodeSettings:
    method: Literal["greedy", "beam", "sample"] = "greedy"
    beam_size: int = bounded(3, at_least=1)
    length_penalty: float = bounded(0.0, at_least=0)
    temperature: float = bounded(1.0, above=0)
    top_k: int = bounded(0, at_least=0)
    top_p: float = bounded(1.0, above=0, at_most=1)
    allow_unknown: bool = False
    batch_size: int = bounded(200, at_least=1)
    n_best: int = bounded(1, at_least=1)
    ensemble: str = ""

    def __post_init__(self) -> None:
        if self.n_best > 1 and self.method != "beam":
            raise InputError(f"{{}}n_best is {self.n_best}, which needs {{}}method=beam.")
        if self.n_best > self.beam_size:
            raise InputError(
                f"{{}}n_best is {self.n_best}, but {{}}beam_size is {self.beam_size}. "
                "Widen the beam."
            )

    @property
    def members(self) -> list[str]:
        return [name.strip() for name in self.ensemble.split(",") if name.strip()]


@dataclass(frozen=True)
class RunSettings:
    objectives: ClassVar[Objectives] = {}

    task: str = ""
    seed: int = bounded(0, at_least=0, below=2**31)
    phases: str = "mle"
    init_from: str = ""
    score_test: bool = True
    max_length: int = bounded(25, at_least=2, at_most=limits.WORDS)
    log_every: int = bounded(50, at_least=1)
    checkpoint_every: int = bounded(1000, at_least=1)
    precision: Literal["float32", "bfloat16"] = "float32"
    profile: bool = False
    vectors: VectorSettings = VectorSettings()
    transport: TransportSettings = TransportSettings()
    decode: DecodeSettings = DecodeSettings()

    @property
    def validation_decode(self) -> DecodeSettings:
        """Never changed by `decode`, so that a finished run can be decoded again."""
        return DecodeSettings(batch_size=self.decode.batch_size)

    @property
    def sweep_temperatures(self) -> list[float]:
        return []

    def adapted(self, phase: "PhaseSettings") -> "PhaseSettings | None":
        """A phase as this run takes it, or None if it leaves the phase out."""
        return phase

    def label(self, phase: "PhaseSettings") -> str:
        """What the results call a phase's method."""
        return phase.label


@dataclass(frozen=True)
class PhaseSettings:
    reads_transport: ClassVar[bool] = False

    objective: str = "mle"
    steps: int = bounded(1000, at_least=1)
    batch_size: int = bounded(80, at_least=1)
    micro_batches: int = bounded(1, at_least=1)
    learning_rate: float = bounded(1e-3, above=0)
    warmup_steps: int = bounded(0, at_least=0)
    final_rate_share: float = bounded(1.0, at_least=0, at_most=1)
    weight_decay: float = bounded(0.0, at_least=0)
    clip_norm: float = bounded(5.0, above=0)
    min_references: int = bounded(1, at_least=1)
    max_inputs: int = bounded(0, at_least=0)
    validate_every: int = bounded(1000, at_least=1)
    select_by: str = ""

    @property
    def label(self) -> str:
        return self.objective


@dataclass(frozen=True)
class CriticTraining:
    every: int = bounded(1, at_least=0)
    learning_rate: float = bounded(1e-3, above=0)
    weight_decay: float = bounded(0.0, at_least=0)


@dataclass(frozen=True)
class RewardSettings:
    cider: float = bounded(1.0, at_least=0)
    bleu: float = bounded(0.0, at_least=0)
    wasserstein: float = bounded(0.0, at_least=0)
    nested_wasserstein: float = bounded(0.0, at_least=0)
    own: float = bounded(0.0, at_least=0)
    function: str = ""

    def __post_init__(self) -> None:
        if bool(self.own) != bool(self.function):
            raise InputError("{}function names your reward, and {}own is its weight. Set both.")
        if not self.weights:
            raise InputError("Every reward weighs 0. Give one a weight, such as {}cider=1.")

    @property
    def weights(self) -> dict[str, float]:
        return {name: x for name, x in vars(self).items() if x and name != "function"}


BLEU_ALONE = RewardSettings(cider=0.0, bleu=1.0)


@dataclass(frozen=True)
class ImitationSettings:
    weight: float = bounded(1.0, at_least=0)
    centred: bool = True
    gated: bool = False
    form: Literal["alternate", "summed"] = "alternate"
    first_rate: float = bounded(0.1, at_least=0)
    last_rate: float = bounded(1.0, above=0)
    ramp_share: float = bounded(1.0, above=0, at_most=1)

    def __post_init__(self) -> None:
        if self.first_rate > self.last_rate:
            raise InputError("{}first_rate is above {}last_rate. The rate can only rise.")


@dataclass(frozen=True)
class BufferSettings(ImitationSettings):
    buffer_size: int = bounded(5, at_least=1)
    store_greedy: bool = False
    store_beams: int = bounded(0, at_least=0)
    store_references: int = bounded(0, at_least=0)
    baseline: Literal["samples", "greedy"] = "samples"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.store_references > self.buffer_size:
            raise InputError("{}store_references is above {}buffer_size. Enlarge the buffer.")


@dataclass(frozen=True)
class MixerSettings:
    prefix: int = bounded(8, at_least=0)
    ramp_share: float = bounded(0.5, above=0, at_most=1)


@dataclass(frozen=True)
class PolicySettings(PhaseSettings):
    reads_transport = True

    objective: str = "scst"
    batch_size: int = bounded(16, at_least=1)
    samples: int = bounded(5, at_least=1)
    baseline: Baseline = "greedy"
    temperature: float = bounded(1.0, above=0)
    allow_unknown: bool = False
    imitation: ImitationSettings = ImitationSettings()

    def __post_init__(self) -> None:
        if self.samples == 1 and self.baseline in ("leave_one_out", "group"):
            raise InputError(
                f"The {self.baseline} baseline compares samples with each other, but {{}}samples "
                "is 1. Raise it, or set {}baseline=greedy."
            )
        if self.samples == 1 and self.objective in ("minimum-risk", "best-of-k"):
            raise InputError(f"{self.objective} compares samples. Raise {{}}samples above 1.")
        if self.samples == 1 and self.objective.endswith("-i") and self.imitation.centred:
            raise InputError(
                "A centred bonus is always 0 when {}samples is 1. "
                "Raise it, or set {}imitation.centred=False."
            )


@dataclass(frozen=True)
class ReinforceSettings(PolicySettings):
    reward: RewardSettings = RewardSettings()
    imitation: BufferSettings = BufferSettings()
    mixer: MixerSettings = MixerSettings()
    risk_sharpness: float = bounded(0.005, above=0)
