"""The trainer's WSIL-D and WSIL-I, as one function for a user's own loop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import Batch, Groups, Text
from nwsil.algorithms.reward_tables import Rewards
from nwsil.algorithms.wsil import VARIANTS, Imitation, ImitationSettings, wsil_weights
from nwsil.arrays import (
    Sequences,
    as_floats,
    check_shapes,
    nan_if_unknown,
    padding_last,
)
from nwsil.library.lexicon import Lexicon
from nwsil.library.whole_words import REWARDS, WholeWords, read
from nwsil.meshes import on_any_mesh
from nwsil.objectives.likelihood import sequence_log_prob
from nwsil.objectives.policy_gradient import Baseline
from nwsil.replay.per_input import ReplayBuffer
from nwsil.rewards.wasserstein import WORD_SOLVER, Meanings, unit_vectors
from nwsil.sampling.policy import Policy
from nwsil.special_tokens import DEFAULT_EOS, End


class WsilStep(NamedTuple):
    tokens: Array
    mask: Array
    weights: Array
    buffer: ReplayBuffer

    def loss(self, logits_of: Callable[[Array], Array], policy: Policy | None = None) -> Array:
        """The mean of `-weight * log p` over the sentences. `logits_of` takes them as rows."""
        tokens, mask, weights = (jax.lax.collapse(x, 0, 2) for x in self[:3])
        log_probs = on_any_mesh(jax.vmap(sequence_log_prob, (0, 0, 0, None)))
        return -(weights * log_probs(logits_of(tokens), tokens, mask, policy)).mean()


def wsil_step(
    buffer: ReplayBuffer,
    ids: Array,
    samples: tuple,
    references: tuple,
    vectors: Array | Lexicon | WholeWords,
    *,
    variant: Literal["wsil-d", "wsil-i"] = "wsil-d",
    rewards: Array | None = None,
    rank_by: Literal["nested", "rewards"] = "nested",
    masses: Array | None = None,
    imitation_weight: float = 1.0,
    baseline: Baseline = "leave_one_out",
    end: End = DEFAULT_EOS,
) -> WsilStep:
    """WSIL on a batch (Zhang et al., 2020, eq. 12): the sentences to learn and the next buffer.

    The loss is `-(weights * log p(tokens)).sum()`, divided by the number of samples. The result's
    `loss(logits_of, policy)` has it for each of its sentences, from a function that gives the
    logits of `[batch * sentences, length]` tokens. The step is jitted.

    Args:
      buffer: for sentences of the samples' length.
      ids: `[batch]`, each input's row in the buffer.
      samples: what `sample` returns, or `(tokens, mask)`: `[batch, count, length]`, or
        `[batch * count, length]` with an input's samples next to each other.
      references: `(tokens, mask)`, each `[batch, references, any length]`.
      vectors: a `lexicon`, which also gives `masses` and `end`; or `[vocabulary, dim]`, of each
        token. With `WholeWords`, rewards compare whole words by their IDF: call it outside `jit`.
      variant: "wsil-d" learns the stored sentences that beat the samples. "wsil-i" gives the
        samples a bonus for resembling the stored ones.
      rewards: one for each sample. By default its Wasserstein reward, averaged over references.
      rank_by: what the buffer keeps its sentences by: their nested reward, which is taken anew each
        time, or the `rewards` that they had as samples.
      masses: `[vocabulary]` relative masses of tokens, such as IDF. By default all are equal.
      imitation_weight: lambda.
      baseline: "leave_one_out", "group" or "none".
      end: the EOS id, or several. They count as no word.

    Returns:
      `tokens` and `mask`, `[batch, count + buffer size, length]`: the samples, and then the stored
      sentences, with their padding last; their `weights`, which are 0 for an empty slot; and the
      next `buffer`. WSIL-I has the samples alone.

    >>> vectors = jnp.eye(6)
    >>> references, samples = jnp.array([[[4, 2]]]), jnp.array([[4, 2], [5, 2]])
    >>> batch = jnp.array([0]), (samples, samples > 0), (references, references > 0), vectors
    >>> first = wsil_step(ReplayBuffer.empty(inputs=1, size=1, length=2), *batch)
    >>> [round(float(weight), 2) for weight in wsil_step(first.buffer, *batch).weights[0]]
    [1.0, -1.0, 0.5]
    """
    if variant not in ("wsil-d", "wsil-i") or rank_by not in ("nested", "rewards"):
        raise ValueError("`variant` is 'wsil-d' or 'wsil-i', and `rank_by` 'nested' or 'rewards'.")
    if rank_by == "rewards" and rewards is None:
        raise ValueError("To rank the buffer by your own rewards, give `rewards`.")
    sentences, truths, rewards = _by_input(buffer, ids, samples, references, rewards)
    options: Any = {"variant": variant, "baseline": baseline, "by_rewards": rank_by == "rewards"}
    step = partial(_step, buffer, ids, sentences, truths, rewards, imitation_weight, **options)
    if isinstance(vectors, WholeWords):
        if masses is not None:
            raise ValueError("Whole words have their own IDF. Leave `masses` out.")
        return step(*read(vectors, sentences, truths, "wasserstein", nested=True), None)
    if isinstance(vectors, Lexicon):
        masses = vectors.masses if masses is None else masses
        end = vectors.end if end is DEFAULT_EOS else end
        vectors = vectors.vectors
    masses = jnp.ones(len(vectors)) if masses is None else masses
    check_shapes(vectors=(vectors, "vocabulary dim"), masses=(masses, "vocabulary"))
    eos = () if end is None else tuple(np.ravel(end).tolist())
    tables = Rewards(None, None, None, REWARDS["wasserstein"], WORD_SOLVER, eos, eos, None)
    return step(tables, Text(), Meanings(vectors, masses))


@on_any_mesh
def _by_input(
    buffer: ReplayBuffer, ids: Array, samples: tuple, references: tuple, rewards: Array | None
) -> tuple[Groups, Sequences, Array | None]:
    """The checked arguments: the stored sentences and the samples, references, and rewards."""
    check_shapes(ids=(ids, "batch"))
    shape = np.shape(samples[0])
    is_flat = len(shape) == 2 and not shape[0] % len(ids)
    if np.shape(samples[1]) != shape or not (is_flat or shape[:-2] == (len(ids),)):
        raise ValueError(
            f"For {len(ids)} `ids`, the samples' tokens and mask must both be [{len(ids)}, count, "
            f"length] or [{len(ids)} * count, length], but are {list(shape)} and "
            f"{list(np.shape(samples[1]))}."
        )
    tokens, mask = (jnp.reshape(x, (len(ids), -1, shape[-1])) for x in samples[:2])
    check_shapes(
        buffer=(buffer.tokens, "inputs size length"),
        samples=(tokens, "batch count length"),
        references=(references[0], "batch references words"),
        references_mask=(references[1], "batch references words"),
    )
    if rewards is not None:
        if np.shape(rewards) not in (tokens.shape[:2], (len(ids) * tokens.shape[1],)):
            raise ValueError(
                f"`rewards` must have one for each sample, as {list(tokens.shape[:2])}, but has "
                f"shape {list(np.shape(rewards))}."
            )
        rewards = jnp.reshape(as_floats(rewards), tokens.shape[:2])
    sentences = Groups(stored=buffer.read(ids), samples=padding_last(tokens, mask))
    return sentences, padding_last(*references[:2]), rewards


@on_any_mesh
@partial(jax.jit, static_argnames=("variant", "baseline", "by_rewards"))
def _step(
    buffer: ReplayBuffer,
    ids: Array,
    sentences: Groups,
    references: Sequences,
    given: Array | None,
    weight: float,
    tables: Rewards,
    text: Text,
    tokens: Meanings | None,
    *,
    variant: str,
    baseline: Baseline,
    by_rewards: bool,
) -> WsilStep:
    """`tokens` has the caller's vectors and masses, unless `text` has whole words."""
    known: Any = 1.0
    if tokens is not None:
        vectors = unit_vectors(jax.lax.stop_gradient(tokens.vectors), jnp.ones(1, bool))
        tables = replace(tables, lexicon=Meanings(vectors, tokens.mass))
        for side in (sentences.samples, references):
            known *= nan_if_unknown(side.tokens, side.mask, len(vectors))
    # Every update has both terms.
    how = Imitation(VARIANTS[variant], ImitationSettings(weight, form="summed", first_rate=1.0))
    batch: Any = Batch(ids, None, references, references)
    (learnt, weights, _), offered, _ = wsil_weights(
        how, baseline, how.settings.schedule(1), tables, sentences, batch, text, given
    )
    if by_rewards:
        offered = offered._replace(scores=Groups(stored=buffer.scores[ids], samples=given))
    following = offered.added_to(buffer, None)
    return WsilStep(*learnt, jax.lax.stop_gradient(weights) * known, following)
