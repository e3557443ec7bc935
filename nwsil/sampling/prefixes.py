"""Following given sentences with a decoder, and sampling other endings for their prefixes."""

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, repeat_rows, row_keys
from nwsil.sampling.policy import Policy, Step
from nwsil.sampling.rollout import sample
from nwsil.special_tokens import DEFAULT_BOS, DEFAULT_EOS, End


def followed_log_probs(
    step: Step, state: PyTree, policy: Policy, sentences: Sequences, *, start: int = DEFAULT_BOS
) -> Array:
    """`[rows]` log-probabilities of `[rows, length]` sentences, one decoder step at a time."""

    def advance(carry: tuple, token: Array) -> tuple[tuple, Array]:
        state, logits = step(*carry)
        logits = policy.logits(logits)
        return (state, token), logits[jnp.arange(token.size), token] - jax.nn.logsumexp(logits, 1)

    tokens = jnp.asarray(sentences.tokens)
    _, log_probs = jax.lax.scan(advance, (state, jnp.full_like(tokens[:, 0], start)), tokens.T)
    return jnp.where(sentences.mask, log_probs.T, 0).sum(1)


def complete_prefixes(
    key: Array,
    step: Step,
    state: PyTree,
    policy: Policy,
    sentences: Sequences,
    *,
    rollouts: int,
    at_once: bool = True,
    start: int = DEFAULT_BOS,
    end: End = DEFAULT_EOS,
) -> Sequences:
    """SeqGAN's Monte Carlo search (Yu et al., 2017), as one program.

    Entry `[t, i, n]` of the `[length - 1, rows, rollouts, length]` result keeps tokens 0 to `t`
    of sentence `i`, and samples the rest. A prefix that has ended stays as it is.

    All prefixes form one batch, or without `at_once` one batch for each `t`. The result is the
    same, but a CPU is faster while the logits fit in its cache.
    """
    tokens, mask = map(jnp.asarray, sentences)
    rows, length = tokens.shape
    kept = jnp.arange(1, length)

    def advance(carry: tuple, token: Array) -> tuple[tuple, PyTree]:
        state, _ = step(*carry)
        return (state, token), state

    def finish(prefixes: tuple) -> Sequences:
        keys, *shared = prefixes
        state, last, budget = repeat_rows(shared, rollouts)
        options = {"max_length": length - 1, "start": last, "end": end, "budget": budget}
        return sample(keys.ravel(), step, state, policy, **options).sequences

    _, states = jax.lax.scan(advance, (state, jnp.full_like(tokens[:, 0], start)), tokens.T[:-1])
    split = jax.vmap(lambda key: jax.random.split(key, (length - 1, rollouts)), out_axes=1)
    budgets = (length - kept[:, None]) * mask.T[1:]
    prefixes = split(row_keys(key, rows)), states, tokens.T[:-1], budgets
    if at_once:
        endings = finish(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), prefixes))
    else:
        endings = jax.lax.map(finish, prefixes)
    place = (jnp.arange(length) - kept[:, None])[:, None, None]

    def joined(sentence: Array, ending: Array) -> Array:
        ending = ending.reshape(length - 1, rows, rollouts, -1)
        moved = jnp.take_along_axis(ending, jnp.maximum(place, 0), -1)
        return jnp.where(place < 0, sentence[:, None], moved)

    return Sequences(joined(tokens, endings.tokens), joined(mask, endings.mask))
