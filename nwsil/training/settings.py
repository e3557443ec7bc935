"""The settings that every task shares. docs/configuration.md describes each field."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from nwsil import limits
from nwsil.algorithms.registry import WITH_REFERENCES, Objectives
from nwsil.algorithms.settings import PhaseSettings, TransportSettings
from nwsil.errors import InputError
from nwsil.packing import Layout
from nwsil.schema import added, bounded, derived


@dataclass(frozen=True)
class VectorSettings:
    path: str = ""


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
    max_new_tokens: int = added(0, at_least=0, at_most=limits.TOKENS)  # 0 follows `max_length`.
    repetition_penalty: float = added(1.0, above=0)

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
    sizes_itself: ClassVar[bool] = False  # Whether the task chooses a phase's steps.

    task: str = ""
    seed: int = bounded(0, at_least=0, below=2**31)
    phases: str = "mle"
    init_from: str = ""
    score_test: bool = True
    max_length: int = bounded(0, at_least=0, at_most=limits.TOKENS)  # 0 follows the data.
    log_every: int = bounded(50, at_least=1)
    checkpoint_every: int = bounded(1000, at_least=1)
    precision: Literal["float32", "bfloat16"] = "float32"
    layout: Layout = added("auto")
    sharding: Literal["auto", "replicated", "fsdp"] = added("auto")
    profile: bool = False
    vectors: VectorSettings = VectorSettings()
    transport: TransportSettings = TransportSettings()
    decode: DecodeSettings = DecodeSettings()
    has_checker: bool = derived(False)  # Whether any phase of the config has a reward on text.

    def __post_init__(self) -> None:
        if self.max_length == 1:
            raise InputError("{}max_length must be at least 2, or 0 to choose it from the data.")

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that are scored when a phase ends."""
        return ("val", "test") if self.score_test else ("val",)

    @property
    def validation_decode(self) -> DecodeSettings:
        """The decoding that will be used, for this run's own parameters."""
        return replace(self.decode, ensemble="", n_best=1)

    @property
    def objectives(self) -> Objectives:
        """What the phases of this task can name."""
        return WITH_REFERENCES

    def adapted(self, phases: dict[str, PhaseSettings]) -> dict[str, PhaseSettings]:
        """The config's phases as this run takes them. A task may change or drop some."""
        return phases

    def label(self, phase: PhaseSettings) -> str:
        """What the results call a phase's method."""
        return phase.label
