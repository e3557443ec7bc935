"""The repetition penalty of Keskar et al. (2019), as transformers applies it."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.sampling.policy import Step


def with_repetition_penalty(
    step: Step, state: PyTree, seen: Array, penalty: Array | float, *, on_log_probs: bool
) -> tuple[Step, PyTree]:
    """Divides the logit of each token so far by `penalty`, or multiplies a negative one.

    `seen` is `[rows, vocabulary]`, true for a prompt's tokens. The first input of a sentence only
    starts it, and does not count. A beam search penalises `on_log_probs`, in place of logits.
    """

    def penalised(carry: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        state, seen, has_started = carry
        seen |= has_started[:, None] & (tokens[:, None] == jnp.arange(seen.shape[1]))
        state, logits = step(state, tokens)
        logits = jax.nn.log_softmax(logits) if on_log_probs else logits
        lowered = jnp.where(logits > 0, logits / penalty, logits * penalty)
        return (state, seen, jnp.ones_like(has_started)), jnp.where(seen, lowered, logits)

    return penalised, (state, seen, jnp.zeros(len(seen), bool))
