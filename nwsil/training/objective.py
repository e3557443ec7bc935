"""What the compiled step asks of an objective."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nwsil.arrays import PyTree
from nwsil.training.network import Network
from nwsil.training.task import Batch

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
    """

    divisor: ArrayLike
    metrics: Metrics
    lessons: PyTree = None


class Objective:
    """A loss, with any arrays that it reads (`constants`) or updates (`memory`)."""

    by_input = False  # Whether a pass visits each input once, or each of its references.
    constants: PyTree = None

    def initial_memory(self, inputs: int) -> PyTree:
        return None

    def loss(
        self, network: Network, constants: PyTree, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        """The loss summed over this device's examples, each of which has its own key."""
        raise NotImplementedError

    def remember(self, memory: PyTree, lessons: PyTree) -> PyTree:
        """The memory after a step, given the lessons of all devices."""
        return memory
