"""Maximum likelihood."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Given
from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import take_rows


def mle(settings: PhaseSettings, context: Context) -> Algorithm:
    return Algorithm(mle_loss)


def mle_loss(given: Given, lesson: None = None) -> tuple[Array, Aux]:
    """The NLL of the batch's targets, per token."""
    network = given.network
    batch = given.batch
    seeds = jax.vmap(jax.random.bits)(given.keys)
    loss = network.weighted_nll(
        network.encode(batch.inputs, seeds),
        take_rows(batch.target, jnp.s_[:, None]),
        batch.loss_mask[:, None].astype(jnp.float32),
        network.policy(allow_unknown=True),
        seeds,
    )
    return loss, Aux(batch.loss_mask.sum(), {})
