"""AdamW on a phase's schedule, from gradients that every device has a share of."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Metrics, PyTree, mean
from nwsil.device_axis import global_norm, sum_over_devices, summed_gradients


class Sums(NamedTuple):
    """What adds up over micro-batches and devices. The count of `metrics["loss"]` divides it."""

    gradients: PyTree
    metrics: Metrics


def adamw(
    settings: PhaseSettings, peak_rate: ArrayLike, weight_decay: float, every: int = 1
) -> optax.GradientTransformation:
    """The optimiser of a network that is updated once in `every` steps."""

    def clip(gradients: PyTree, parameters: PyTree) -> PyTree:
        """As `optax.clip_by_global_norm`, which would take the norm of one device's shards."""
        excess = jnp.maximum(global_norm(gradients) / settings.clip_norm, 1)
        return jax.tree.map(lambda leaf: leaf / excess, gradients)

    return optax.chain(
        optax.stateless(clip),
        optax.adamw(
            lambda updates: learning_rate(settings, peak_rate, updates * every),
            weight_decay=weight_decay,
            mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim > 1, tree),
        ),
    )


def learning_rate(settings: PhaseSettings, peak_rate: ArrayLike, step: Array) -> Array:
    decay = optax.cosine_decay_schedule(1.0, settings.steps, settings.final_rate_share)
    return peak_rate * decay(step) * jnp.minimum((step + 1) / (settings.warmup_steps + 1), 1)


def apply_gradients(
    optimizer: optax.GradientTransformation, parameters: PyTree, state: optax.OptState, sums: Sums
) -> tuple[PyTree, optax.OptState, Metrics]:
    """Sums the gradients of all devices, and only then divides them by their count."""
    metrics = sum_over_devices(sums.metrics)
    gradients = summed_gradients(sums.gradients, parameters)
    gradients = jax.tree.map(lambda leaf: leaf / metrics["loss"][1], gradients)
    updates, state = optimizer.update(gradients, state, parameters)
    metrics["gradient_norm"] = mean(global_norm(gradients))
    return optax.apply_updates(parameters, updates), state, metrics
