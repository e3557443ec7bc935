"""The discriminator of generation without inputs, which learns in both phases."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Discriminator, Rollout, gather_from_devices
from nwsil.algorithms.policy_gradient import roll_out, sample_metrics
from nwsil.algorithms.settings import DiscriminatorTraining
from nwsil.arrays import Metrics, first_copies, join, mean, split_keys
from nwsil.models.generator import Network
from nwsil.sampling.policy import Decoded

_SATURATED_LOSS = 0.05
_COLLAPSED_DISTINCT = 0.5
_COLLAPSED_ENTROPY = 0.2


def free_rollout(network: Network, batch: Batch, keys: Array) -> Rollout:
    """Samples in the shape of the batch's references, which are real sentences."""
    # If only real text could hold UNK, that token would give it away.
    policy, (_, count, length) = network.policy(allow_unknown=True), batch.references.tokens.shape
    samples, _ = roll_out(network, network.encode(batch.inputs), policy, keys, (count, length))
    return Rollout(batch.inputs, policy, samples)


def discriminator_loss(
    network: Network, batch: Batch, samples: Decoded | None, keys: Array
) -> tuple[Array, Aux]:
    """The cross-entropy of telling real sentences from samples, per sentence."""
    samples = samples or free_rollout(network, batch, keys).samples
    seeds = jax.vmap(jax.vmap(jax.random.bits))(split_keys(keys, 2 * samples.mask.shape[1]))
    real, fake = jnp.hsplit(
        network.discriminate(join(batch.references, samples.sequences), seeds), 2
    )
    margins = jnp.stack([real, -fake])
    metrics = diversity_metrics(network, samples) | {
        "critic_accuracy": mean(margins > 0),
        "critic_real": mean(jax.nn.sigmoid(real)),
        "critic_fake": mean(jax.nn.sigmoid(fake)),
    }
    return jax.nn.softplus(-margins).sum(), Aux(margins.size, metrics)


def diversity_metrics(network: Network, samples: Decoded) -> Metrics:
    everyone = gather_from_devices(samples.sequences)
    firsts = first_copies(jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), everyone))
    return sample_metrics(network, samples) | {"distinct": mean(firsts == jnp.arange(firsts.size))}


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
