"""A policy's own sentences for each input, and what the log says of them."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil import marks
from nwsil.arrays import PyTree, Sequences, repeat_rows
from nwsil.objectives.policy_gradient import Baseline, advantages
from nwsil.sampling.policy import Decoded, Policy
from nwsil.sampling.rollout import sample
from nwsil.training.network import Network
from nwsil.training.objective import Metrics, ratio, tally


def copy_keys(keys: Array, count: int) -> Array:
    """`[inputs, count]` keys from one for each input."""
    return jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)), (0, None))(keys, jnp.arange(count))


def roll_out(
    network: Network,
    encoded: PyTree,
    policy: Policy,
    keys: Array,
    *,
    samples: int,
    max_length: int,
    with_greedy: bool = False,
    end: int | None = marks.END,
    prefix: Sequences | None = None,
) -> Decoded:
    """`[inputs, samples]` sentences, followed by each input's greedy decode if asked.

    All of an input's sentences begin with its `prefix`.
    """
    network, copies = network.frozen(), samples + with_greedy
    decoded = sample(
        copy_keys(keys, copies).ravel(),
        network.step,
        network.start(jax.lax.stop_gradient(encoded), max_length, copies),
        policy,
        max_length=max_length,
        greedy=jnp.tile(jnp.arange(copies) == samples, len(keys)),
        end=end,
        prefix=repeat_rows(prefix, copies),
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, copies, *leaf.shape[1:]), decoded)


def sample_advantages(rewards: Array, samples: int, baseline: Baseline) -> tuple[Array, Metrics]:
    """`[inputs, samples]` weights, from the rewards of what `roll_out` gave."""
    own = rewards[:, :samples]
    weights = jax.vmap(lambda own, last: advantages(own, baseline=baseline, greedy_reward=last))(
        own, rewards[:, -1]
    )
    return weights, {
        "reward": tally(own),
        "baseline": tally(own - weights),
        "advantage": tally(weights),
        "advantage_size": tally(jnp.abs(weights)),
    }


def describe(samples: Decoded, dangling_words: Array | None = None) -> Metrics:
    words = (samples.mask & (samples.tokens != marks.END)).sum(-1)
    # The mean surprisal of the samples: an estimate of the entropy that costs nothing.
    metrics = {
        "entropy": ratio(-samples.log_prob.sum(), samples.mask.sum()),
        "length": tally(words),
    }
    if dangling_words is None:
        return metrics
    last_word = jnp.take_along_axis(samples.tokens, jnp.maximum(words - 1, 0)[..., None], -1)
    unfinished = words == samples.mask.shape[-1]
    return metrics | {
        "cut_off": tally(dangling_words[last_word[..., 0]] | (words == 0) | unfinished)
    }
