"""The settings that all algorithms share. docs/configuration.md describes each field."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from nwsil.schema import added, bounded
from nwsil.transport.entropic import sinkhorn
from nwsil.transport.solvers import Solver, stacked_ipot


@dataclass(frozen=True)
class PhaseSettings:
    """`on_policy` is true for RL, which passes over inputs, and not over each one's references."""

    on_policy: ClassVar[bool] = False

    objective: str = "mle"
    steps: int = bounded(1000, at_least=0)  # Some tasks take 0, and choose from their data.
    epochs: float = added(0.0, at_least=0)  # If set, it decides the steps.
    batch_size: int = bounded(80, at_least=1)
    micro_batches: int = bounded(1, at_least=1)
    learning_rate: float = bounded(1e-3, above=0)
    warmup_steps: int = bounded(0, at_least=0)
    final_rate_share: float = bounded(1.0, at_least=0, at_most=1)
    weight_decay: float = bounded(0.0, at_least=0)
    clip_norm: float = bounded(5.0, above=0)
    min_references: int = bounded(1, at_least=0)  # 0 follows a captioner's data, and is else 1.
    max_inputs: int = bounded(0, at_least=0)
    validate_every: int = bounded(1000, at_least=0)  # 0 follows the steps.
    select_by: str = ""
    patience: int = added(0, at_least=0)

    @property
    def label(self) -> str:
        return self.objective

    @property
    def reads_references(self) -> bool:
        """If not, a task with several references may give its batches a stub of them."""
        return self.objective != "mle"

    @property
    def takes_loss_mask(self) -> bool:
        """If not, each turn of a chat is a pair of its own."""
        return self.objective == "mle"

    @property
    def revisited_inputs(self) -> int:
        """If not 0, the phase trains on so many evenly spaced inputs, to come back to each."""
        return 0

    def for_large_vocabulary(self) -> "PhaseSettings":
        """As a pretrained model takes them."""
        return self

    def sample_room(self, max_length: int) -> int:
        """The most tokens of a sample, with its EOS."""
        return max_length


@dataclass(frozen=True)
class DiscriminatorTraining:
    every: int = bounded(1, at_least=0)
    learning_rate: float = bounded(1e-3, above=0)
    weight_decay: float = bounded(0.0, at_least=0)


@dataclass(frozen=True)
class TransportSettings:
    solver: Literal["ipot", "sinkhorn"] = "ipot"
    masses: Literal["uniform", "idf"] = "uniform"
    inner: Literal["wasserstein", "wasserstein-f"] = added("wasserstein")
    beta: float = bounded(0.6, above=0)
    iterations: int = bounded(50, at_least=1)
    epsilon: float = bounded(0.01, above=0)
    sinkhorn_iterations: int = bounded(200, at_least=1)

    def word_solver(self) -> Solver:
        if self.solver == "ipot":
            return partial(stacked_ipot, beta=self.beta, iterations=self.iterations)
        return partial(
            sinkhorn, epsilon=self.epsilon, iterations=self.sinkhorn_iterations, threshold=1e-3
        )
