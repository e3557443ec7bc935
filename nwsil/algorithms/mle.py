"""Maximum likelihood."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch
from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import PyTree, take_rows
from nwsil.models.generator import Network


def mle(settings: PhaseSettings, context: Context) -> Algorithm:
    return Algorithm(mle_loss)


def mle_loss(
    network: Network, tables: PyTree, state: PyTree, batch: Batch, keys: Array
) -> tuple[Array, Aux]:
    """The NLL of the batch's targets, per token."""
    seeds = jax.vmap(jax.random.bits)(keys)
    loss = network.weighted_nll(
        network.encode(batch.inputs, seeds),
        take_rows(batch.target, jnp.s_[:, None]),
        batch.loss_mask[:, None].astype(jnp.float32),
        network.policy(allow_unknown=True),
        seeds,
    )
    return loss, Aux(batch.loss_mask.sum(), {})
