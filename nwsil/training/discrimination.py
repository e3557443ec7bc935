"""What both phases of unconditional generation share: the discriminator, and LeakGAN's goals."""

from collections.abc import Mapping
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, first_copies, join
from nwsil.models.leak_gan import LeakGan
from nwsil.objectives.adversarial import goal_cosines
from nwsil.rewards.corpus_bleu import CorpusTable
from nwsil.sampling.policy import Decoded, Policy
from nwsil.training import devices
from nwsil.training.critic_settings import AdversarialSettings, MethodSettings, PretrainingSettings
from nwsil.training.network import Network
from nwsil.training.objective import Metrics, Objective, Report, tally
from nwsil.training.rollouts import copy_keys, describe, roll_out
from nwsil.training.task import Batch, Task

_SATURATED_LOSS = 0.05
_COLLAPSED_DISTINCT = 0.5
_COLLAPSED_ENTROPY = 0.2


class FreeTask(Task, Protocol):
    """A task without inputs. A batch's references are training sentences in the model's ids."""

    def corpus_table(self) -> CorpusTable | None:
        """The training text if the pool is scored by F1-BLEU; None if by the discriminator."""


class Discriminated(Objective):
    """An objective whose critic learns to tell training sentences from the generator's."""

    def __init__(
        self, task: FreeTask, run: MethodSettings, phase: PretrainingSettings | AdversarialSettings
    ) -> None:
        self.task, self.max_length, self.critic = task, run.max_length, phase.critic

    @property
    def policy(self) -> Policy:
        # If only real text could hold the unknown word, that word would give it away.
        return self.task.policy(allow_unknown=True)

    def sample(self, network: Network, batch: Batch, keys: Array) -> Decoded:
        """As many sentences as the batch has references."""
        _, count, length = batch.references.tokens.shape
        encoded, end = network.encode(batch.inputs), self.task.end
        return roll_out(
            network, encoded, self.policy, keys, samples=count, max_length=length, end=end
        )

    def critic_loss(
        self, network: Network, batch: Batch, samples: PyTree, keys: Array
    ) -> tuple[Array, Report]:
        if samples is None:
            samples = self.sample(network, batch, keys)
        count = samples.log_prob.shape[1]
        seeds = jax.vmap(jax.vmap(jax.random.bits))(copy_keys(keys, 2 * count))
        logits = network.criticise(join(batch.references, samples.sequences), seeds)
        real, fake = logits[:, :count], logits[:, count:]
        margins = jnp.stack([real, -fake])
        metrics = {
            "critic_accuracy": tally(margins > 0),
            "critic_real": tally(jax.nn.sigmoid(real)),
            "critic_fake": tally(jax.nn.sigmoid(fake)),
        }
        return jax.nn.softplus(-margins).sum(), Report(margins.size, metrics | variety(samples))

    def warnings(self, means: Mapping[str, float]) -> dict[str, str]:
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


def variety(samples: Decoded) -> Metrics:
    everyone = jax.tree.map(jax.vmap(jnp.ravel, -1, -1), devices.gather(samples.sequences))
    distinct = first_copies(everyone) == jnp.arange(len(everyone.tokens))
    return describe(samples) | {"distinct": tally(distinct)}


def manager_cosines(network: Network, sentences: Sequences) -> tuple[Array, Array]:
    """LeakGAN's `goal_cosines` for each token of `[..., length]` sentences, 0 on padding."""
    assert isinstance(network.model, LeakGan)
    tokens, mask = (leaf.reshape(-1, leaf.shape[-1]) for leaf in sentences)
    cosines = partial(goal_cosines, horizon=network.model.horizon)
    steering, intrinsic = jax.vmap(cosines)(*network.call("plans", tokens, mask))
    shape = sentences.mask.shape
    return (steering * mask).reshape(shape), jax.lax.stop_gradient(intrinsic * mask).reshape(shape)


def gradient_only(loss: Array) -> Array:
    """Zero, with the gradient of `loss`, so that the logged loss stays the generator's own."""
    return loss - jax.lax.stop_gradient(loss)
