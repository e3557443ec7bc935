"""Style transfer without parallel text (Hu et al., 2017): reconstruct, and please a classifier."""

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences
from nwsil.rewards.wasserstein import Lexicon
from nwsil.training.critic_settings import AutoencoderSettings
from nwsil.training.maximum_likelihood import MaximumLikelihood
from nwsil.training.network import Network
from nwsil.training.objective import Objective, Report, tally
from nwsil.training.rollouts import copy_keys
from nwsil.training.settings import RunSettings
from nwsil.training.task import Batch, Task


class StyleTask(Task, Protocol):
    """A batch's inputs are `Restyling`s into the other style, and its references their sources."""

    def lexicon(self, by_idf: bool) -> Lexicon: ...


def style_margins(
    network: Network, sentences: PyTree, style: Array, seeds: Array | None = None
) -> Array:
    """`[inputs, count]` log-odds, by the training classifier, that sentences have their `style`."""
    return network.criticise(sentences, seeds) * (2 * style[:, None] - 1)


class Autoencoder(Objective):
    """Reconstruction per token, plus the classifier's loss on a soft decode in the other style."""

    def __init__(self, task: StyleTask, run: RunSettings, phase: AutoencoderSettings) -> None:
        self.task, self.phase, self.critic = task, phase, phase.critic
        self._likelihood, self._max_length = MaximumLikelihood(task, run, phase), run.max_length
        counts = task.word_counts()[marks.UNKNOWN :]
        self.constants = jnp.asarray(counts / counts.sum())

    def loss(
        self, network: Network, constants: Array, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        phase, inputs = self.phase, batch.inputs
        dropout_keys, noise_keys, soft_keys = copy_keys(keys, 3).T
        noisy = jax.vmap(self._noisy, (None, 0, 0))(constants, noise_keys, inputs.tokens)
        own = batch._replace(inputs=inputs._replace(tokens=noisy, style=1 - inputs.style))
        loss, report = self._likelihood.loss(network, None, None, own, dropout_keys)
        if not phase.style_weight:
            return loss, report

        decoded = network.soft_decode(
            network.encode(inputs),
            self.task.policy(),
            soft_keys[:, None] if phase.gumbel_noise else None,
            max_length=self._max_length,
            beta=phase.beta,
        )
        margins = style_margins(network, decoded, inputs.style)[:, 0]
        losses = jax.nn.softplus(-margins)
        # A sentence counts once for each of its tokens, as the sum is divided by theirs.
        loss += phase.style_weight * losses @ inputs.mask.sum(1)
        metrics = {"style_loss": tally(losses), "transferred": tally(margins > 0)}
        return loss, report._replace(metrics=metrics)

    def critic_loss(
        self, network: Network, batch: Batch, samples: PyTree, keys: Array
    ) -> tuple[Array, Report]:
        seeds, sources = jax.vmap(jax.random.bits)(keys)[:, None], Sequences(*batch.references)
        margins = style_margins(network, sources, 1 - batch.inputs.style, seeds)
        report = Report(margins.size, {"critic_accuracy": tally(margins > 0)})
        return jax.nn.softplus(-margins).sum(), report

    def _noisy(self, frequencies: Array, key: Array, tokens: Array) -> Array:
        """Random words in place of some, so that the decoder trusts its style above its source."""
        where_key, word_key = jax.random.split(key)
        words = jax.random.choice(word_key, frequencies.size, tokens.shape, p=frequencies)
        replaced = jax.random.bernoulli(where_key, self.phase.word_noise, tokens.shape)
        return jnp.where(replaced & (tokens >= marks.UNKNOWN), words + marks.UNKNOWN, tokens)
