"""One network's optimiser."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nwsil.arrays import PyTree
from nwsil.training import devices
from nwsil.training.objective import Metrics, Report, ratio, tally
from nwsil.training.settings import PhaseSettings

Differentiated = tuple[tuple[Array, Report], PyTree]


class Learner:
    """AdamW on the phase's schedule, for a network that is updated once in `every` steps.

    `peak_rate` may be traced.
    """

    def __init__(
        self, phase: PhaseSettings, peak_rate: ArrayLike, weight_decay: float, every: int = 1
    ) -> None:
        self._phase, self._peak_rate, self._every = phase, peak_rate, every
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(phase.clip_norm),
            optax.adamw(
                lambda updates: self.learning_rate(updates * every),
                weight_decay=weight_decay,
                mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim > 1, tree),
            ),
        )

    def learning_rate(self, step: Array) -> Array:
        phase = self._phase
        decay = optax.cosine_decay_schedule(1.0, phase.steps, phase.final_rate_share)
        return self._peak_rate * decay(step) * jnp.minimum((step + 1) / (phase.warmup_steps + 1), 1)

    def init(self, parameters: PyTree) -> optax.OptState:
        return self._optimizer.init(parameters)

    def update(
        self, parameters: PyTree, state: optax.OptState, differentiated: Differentiated
    ) -> tuple[PyTree, optax.OptState, Metrics]:
        """Sums the gradients of all devices, and only then divides them by their count."""
        (loss, report), gradients = differentiated
        metrics = {"loss": ratio(loss, report.divisor)} | report.metrics
        gradients, metrics = devices.total((gradients, metrics))
        gradients = jax.tree.map(lambda leaf: leaf / metrics["loss"][1], gradients)
        updates, state = self._optimizer.update(gradients, state, parameters)
        metrics["gradient_norm"] = tally(optax.tree.norm(gradients))
        return optax.apply_updates(parameters, updates), state, metrics

    def update_if_due(
        self,
        step: Array,
        parameters: PyTree,
        state: optax.OptState,
        loss: Callable[[PyTree], tuple[Array, Report]],
    ) -> tuple[PyTree, optax.OptState, Metrics]:
        """A step that is not due computes nothing, and its metrics count for nothing."""

        @jax.jit  # So that finding the metrics' shapes traces nothing twice.
        def due() -> tuple[PyTree, optax.OptState, Metrics]:
            return self.update(
                parameters, state, jax.value_and_grad(loss, has_aux=True)(parameters)
            )

        nothing = jax.tree.map(jnp.zeros_like, due.eval_shape()[2])
        return jax.lax.cond(step % self._every == 0, due, lambda: (parameters, state, nothing))
