"""Several models as one step function."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.sampling.policy import Policy, Step


def ensemble(steps: Sequence[Step], policy: Policy) -> Step:
    """A step whose distribution is the mean of the members'. Its state is a tuple of theirs.

    Each member is normalised over the tokens that `policy` allows, since a model trained under
    that ban may leave any mass on the others. The decoder applies the temperature.
    """
    if not steps:
        raise ValueError("An ensemble needs at least one step.")

    def step(states: Sequence[PyTree], tokens: Array) -> tuple[tuple, Array]:
        if len(states) != len(steps):
            raise ValueError(f"`state` must be a tuple of the {len(steps)} members' states.")
        results = [member(state, tokens) for member, state in zip(steps, states, strict=True)]
        logits = Policy(policy.allowed).logits(jnp.stack([logits for _, logits in results]))
        mean = jax.nn.logsumexp(jax.nn.log_softmax(logits), 0) - math.log(len(steps))
        return tuple(state for state, _ in results), mean

    return step
