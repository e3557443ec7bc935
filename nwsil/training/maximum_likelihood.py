"""Maximum likelihood."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.training.network import Network
from nwsil.training.objective import Objective, Report
from nwsil.training.settings import PhaseSettings, RunSettings
from nwsil.training.task import Batch, Task


class MaximumLikelihood(Objective):
    """The negative log-likelihood of the references, per token."""

    def __init__(self, task: Task, run: RunSettings, phase: PhaseSettings) -> None:
        self.task = task

    def loss(
        self, network: Network, constants: PyTree, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        seeds = jax.vmap(jax.random.bits)(keys)
        loss = network.weighted_nll(
            network.encode(batch.inputs, seeds),
            jax.tree.map(lambda leaf: leaf[:, None], batch.target),
            jnp.ones((len(keys), 1)),
            self.task.policy(allow_unknown=True),
            seeds,
        )
        return loss, Report(batch.target.mask.sum(), {})
