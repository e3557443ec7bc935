"""Style transfer without parallel text (Hu et al., 2017): reconstruct, and convince a classifier.

A batch's inputs are `Restyling`s into the other style, and its references are their sources.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Discriminator, Given
from nwsil.algorithms.likelihood.mle import mle_loss
from nwsil.algorithms.method import Context
from nwsil.algorithms.settings import DiscriminatorTraining, PhaseSettings
from nwsil.arrays import PyTree, is_any, mean, split_keys
from nwsil.models.generator import Network
from nwsil.schema import bounded


@dataclass(frozen=True)
class AutoencoderSettings(PhaseSettings):
    objective: str = "autoencoder"
    word_noise: float = bounded(0.0, at_least=0, below=1)
    style_weight: float = bounded(0.1, at_least=0)
    beta: float = bounded(0.01, above=0)
    gumbel_noise: bool = False
    critic: DiscriminatorTraining = DiscriminatorTraining()


def autoencoder(settings: AutoencoderSettings, context: Context) -> Algorithm:
    """Reconstruction per token, plus the classifier's loss on a soft decode in the other style."""
    special, counts = context.vocabulary.special, np.array(context.text.word_counts())
    spared = [token for token in special.ids if token != special.unk]
    counts[spared] = 0

    def noisy(frequencies: Array, key: Array, tokens: Array) -> Array:
        """Random words in place of some, so that the decoder trusts its style above its source."""
        where_key, word_key = jax.random.split(key)
        words = jax.random.choice(word_key, frequencies.size, tokens.shape, p=frequencies)
        replaced = jax.random.bernoulli(where_key, settings.word_noise, tokens.shape)
        return jnp.where(replaced & ~is_any(tokens, spared), words, tokens)

    def loss(given: Given, lesson: None = None) -> tuple[Array, Aux]:
        network, frequencies, _, batch, keys, *_ = given
        inputs = batch.inputs
        dropout_keys, noise_keys, soft_keys = split_keys(keys, 3).T
        tokens = jax.vmap(noisy, (None, 0, 0))(frequencies, noise_keys, inputs.tokens)
        same_style = batch._replace(inputs=inputs._replace(tokens=tokens, style=1 - inputs.style))
        nll, aux = mle_loss(given._replace(batch=same_style, keys=dropout_keys))
        if not settings.style_weight:
            return nll, aux

        decoded = network.soft_decode(
            network.encode(inputs),
            network.policy(),
            soft_keys[:, None] if settings.gumbel_noise else None,
            max_length=inputs.mask.shape[1],
            beta=settings.beta,
        )
        margins = style_margins(network, decoded, inputs.style)[:, 0]
        losses = jax.nn.softplus(-margins)
        metrics = {
            "style_loss": mean(losses, batch.present),
            "transferred": mean(margins > 0, batch.present),
        }
        # The sum will be divided by the number of tokens, so a sentence weighs its length.
        style_loss = settings.style_weight * losses @ batch.target.lengths
        return nll + style_loss, aux._replace(metrics=metrics)

    classifier = Discriminator(classifier_loss, settings.critic)
    return Algorithm(loss, tables=jnp.asarray(counts / counts.sum()), discriminator=classifier)


def classifier_loss(
    network: Network, batch: Batch, rollouts: PyTree, keys: Array
) -> tuple[Array, Aux]:
    seeds = jax.vmap(jax.random.bits)(keys)[:, None]
    margins = style_margins(network, batch.references, 1 - batch.inputs.style, seeds)
    present = batch.references.present
    aux = Aux(present.sum(), {"critic_accuracy": mean(margins > 0, present)})
    return jax.nn.softplus(-margins).sum(where=present), aux


def style_margins(
    network: Network, sentences: PyTree, style: Array, seeds: Array | None = None
) -> Array:
    """`[batch, count]` log-odds, by the training classifier, that sentences have their `style`."""
    return network.discriminate(sentences, seeds) * (2 * style[:, None] - 1)
