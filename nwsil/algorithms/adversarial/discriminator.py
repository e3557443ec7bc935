"""The discriminator of generation without inputs, which learns in both phases."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Discriminator, Given, Rollouts
from nwsil.algorithms.policy_gradient import roll_out, sample_metrics
from nwsil.algorithms.settings import DiscriminatorTraining
from nwsil.arrays import Metrics, first_copies, join, mean, split_keys
from nwsil.device_axis import gather_from_devices
from nwsil.models.generator import Network
from nwsil.sampling.policy import Policy

_SATURATED_LOSS = 0.05
_COLLAPSED_DISTINCT = 0.5
_COLLAPSED_ENTROPY = 0.2


def free_policy(network: Network) -> Policy:
    # If only real text could hold UNK, that token would give it away.
    return network.policy(allow_unknown=True)


def free_rollouts(given: Given) -> Rollouts:
    """Samples in the shape of the batch's references, which are real sentences."""
    _, count, length = given.batch.references.tokens.shape
    return roll_out(given, free_policy(given.network), count, length)


def discriminator_loss(
    network: Network, batch: Batch, rollouts: Rollouts | None, keys: Array
) -> tuple[Array, Aux]:
    """The cross-entropy of telling real sentences from samples, per sentence."""
    if rollouts is None:
        frozen = network.frozen()
        rollouts = free_rollouts(
            Given(frozen, None, None, batch, keys, frozen.encode(batch.inputs))
        )
    both = join(batch.references, rollouts.samples)
    seeds = jax.vmap(jax.vmap(jax.random.bits))(split_keys(keys, both.mask.shape[1]))
    real, fake = jnp.hsplit(network.discriminate(both, seeds), 2)
    margins = jnp.hstack([real, -fake])
    present = batch.present[:, None]
    metrics = diversity_metrics(network, rollouts) | {
        "critic_accuracy": mean(margins > 0, present),
        "critic_real": mean(jax.nn.sigmoid(real), present),
        "critic_fake": mean(jax.nn.sigmoid(fake), present),
    }
    return jax.nn.softplus(-margins).sum(where=both.present), Aux(both.present.sum(), metrics)


def diversity_metrics(network: Network, rollouts: Rollouts) -> Metrics:
    everyone = gather_from_devices(rollouts.samples)
    everyone = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), everyone)
    firsts = first_copies(everyone)
    distinct = mean(firsts == jnp.arange(firsts.size), everyone.present)
    return sample_metrics(network, rollouts) | {"distinct": distinct}


def gan_warnings(means: Mapping[str, float]) -> dict[str, str]:
    found = {}
    distinct, entropy = means.get("distinct", 1), means.get("entropy", _COLLAPSED_ENTROPY)
    if distinct < _COLLAPSED_DISTINCT or entropy < _COLLAPSED_ENTROPY:
        found["collapsed"] = (
            f"The generator has collapsed: {distinct:.0%} of a batch's samples are distinct, "
            f"and their entropy is {entropy:.2f} nats a token. Lower the phase's "
            "learning_rate, or train on more text."
        )
    if (loss := means.get("critic_loss", _SATURATED_LOSS)) < _SATURATED_LOSS:
        found["saturated"] = (
            f"The discriminator is saturated: its loss is {loss:.3f}, so it rejects nearly "
            "all samples alike. Lower the phase's critic.learning_rate, or raise critic.every."
        )
    return found


def with_discriminator(algorithm: Algorithm, settings: DiscriminatorTraining) -> Algorithm:
    discriminator = Discriminator(discriminator_loss, settings)
    return algorithm._replace(discriminator=discriminator, warnings=gan_warnings)
