"""What the compiled step asks of an objective."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.arrays import PyTree
from nwsil.training.network import Network
from nwsil.training.settings import CriticTraining
from nwsil.training.task import Batch, Stream

LARGEST_MEMORY = 4e9  # Bytes. Every device holds a copy.

Metrics = dict[str, Array]
"""Each metric is `[sum, count]`, so that it adds up over devices and steps."""


def tally(values: ArrayLike, where: ArrayLike = True) -> Array:
    """The metric that is the mean of `values` where `where` holds."""
    values, where = jnp.broadcast_arrays(values, where)
    return ratio(jnp.where(where, values, 0).sum(), where.sum())


def ratio(total: ArrayLike, count: ArrayLike) -> Array:
    return jnp.array([total, count], jnp.float32)


class Report(NamedTuple):
    """What comes with one device's summed loss.

    Attributes:
      divisor: this device's share of the number that divides the loss.
      metrics: for the log.
      lessons: for `Objective.remember`, with examples on the leading axis.
      samples: for `Objective.critic_loss`.
    """

    divisor: ArrayLike
    metrics: Metrics
    lessons: PyTree = None
    samples: PyTree = None


class Objective:
    """A loss, with any arrays that it reads (`constants`) or updates (`memory`)."""

    by_input = False  # Whether a pass visits each input once, or each of its references.
    constants: PyTree = None
    critic = CriticTraining(every=0)  # How the second network learns from `critic_loss`.

    def initial_memory(self, inputs: int, parameters: PyTree) -> PyTree:
        return None

    def loss(
        self, network: Network, constants: PyTree, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        """The loss summed over this device's examples, each of which has its own key."""
        raise NotImplementedError

    def critic_loss(
        self, network: Network, batch: Batch, samples: PyTree, keys: Array
    ) -> tuple[Array, Report]:
        """As `loss`, for the second network. Neither loss trains the other's network."""
        raise NotImplementedError

    def remember(self, memory: PyTree, lessons: PyTree, parameters: PyTree) -> PyTree:
        """The memory after a step, given the lessons of all devices and the new parameters."""
        return memory

    def stored(self, memory: PyTree, stream: Stream) -> dict[str, Any] | None:
        """A sample of the replay buffer, if there is one, as text."""
        return None

    def warnings(self, means: Mapping[str, float]) -> dict[str, str]:
        """What is going wrong, by name, given a line of the log."""
        return {}
