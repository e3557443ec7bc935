"""The trainer's WSIL-D, as one function for a user's own loop."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import Batch, Groups, Text
from nwsil.algorithms.reward_tables import Rewards, RewardSettings
from nwsil.algorithms.wsil import VARIANTS, Imitation, ImitationSettings, wsil_weights
from nwsil.arrays import (
    Sequences,
    as_floats,
    as_mask,
    check_rows,
    check_shapes,
    divide,
    nan_if_unknown,
    padding_last,
)
from nwsil.objectives.policy_gradient import Baseline
from nwsil.replay.per_input import ReplayBuffer
from nwsil.rewards.wasserstein import WORD_SOLVER, Lexicon
from nwsil.special_tokens import DEFAULT_EOS, End

_EVERY_UPDATE = Imitation(VARIANTS["wsil-d"], ImitationSettings(form="summed", first_rate=1.0))


class WsilStep(NamedTuple):
    tokens: Array
    mask: Array
    weights: Array
    buffer: ReplayBuffer


def wsil_step(
    buffer: ReplayBuffer,
    ids: Array,
    samples: tuple,
    references: tuple,
    vectors: Array,
    *,
    rewards: Array | None = None,
    masses: Array | None = None,
    imitation_weight: float = 1.0,
    baseline: Baseline = "leave_one_out",
    end: End = DEFAULT_EOS,
) -> WsilStep:
    """WSIL-D on a batch (Zhang et al., 2020, eq. 12): the sentences to learn and the next buffer.

    The loss is `-(weights * log p(tokens)).sum()`, divided by the number of samples. It is jitted.

    Args:
      buffer: for sentences of the samples' length.
      ids: `[batch]`, each input's row in the buffer.
      samples: what `sample` returns, or `(tokens, mask)`: `[batch, count, length]`, or
        `[batch * count, length]` with an input's samples next to each other.
      references: `(tokens, mask)`, each `[batch, references, any length]`.
      vectors: `[vocabulary, dim]`, of each token.
      rewards: one for each sample. By default its Wasserstein reward, averaged over references.
      masses: `[vocabulary]` relative masses of tokens, such as IDF. By default all are equal.
      imitation_weight: lambda.
      baseline: "leave_one_out", "group" or "none".
      end: the EOS id, or several. They count as no word.

    Returns:
      `tokens` and `mask`, `[batch, count + buffer size, length]`: the samples, and then the stored
      sentences, with their padding last; their `weights`, which are 0 for an empty slot; and the
      next `buffer`.

    >>> vectors = jnp.eye(6)
    >>> references, samples = jnp.array([[[4, 2]]]), jnp.array([[4, 2], [5, 2]])
    >>> batch = jnp.array([0]), (samples, samples > 0), (references, references > 0), vectors
    >>> first = wsil_step(ReplayBuffer.empty(inputs=1, size=1, length=2), *batch)
    >>> [round(float(weight), 2) for weight in wsil_step(first.buffer, *batch).weights[0]]
    [1.0, -1.0, 0.5]
    """
    tokens, mask = (jnp.reshape(x, (len(ids), -1, x.shape[-1])) for x in samples[:2])
    check_shapes(
        buffer=(buffer.tokens, "inputs size length"),
        ids=(ids, "batch"),
        samples=(tokens, "batch count length"),
        references=(references[0], "batch references words"),
        references_mask=(references[1], "batch references words"),
        vectors=(vectors, "vocabulary dim"),
    )
    if rewards is not None:
        rewards = jnp.reshape(as_floats(rewards), tokens.shape[:2])
    eos = () if end is None else tuple(np.ravel(end).tolist())
    check_rows(ids, len(buffer.scores), "inputs of this buffer")
    given = (
        Sequences(tokens, as_mask(mask)),
        Sequences(references[0], as_mask(references[1])),
        vectors,
        rewards,
        masses,
    )
    return _step(buffer, ids, *given, imitation_weight, baseline=baseline, eos=eos)


@partial(jax.jit, static_argnames=("baseline", "eos"))
def _step(
    buffer: ReplayBuffer,
    ids: Array,
    samples: Sequences,
    references: Sequences,
    vectors: Array,
    given: Array | None,
    masses: Array | None,
    weight: float,
    *,
    baseline: Baseline,
    eos: tuple[int, ...],
) -> WsilStep:
    vectors = jax.lax.stop_gradient(vectors).astype(jnp.float32)
    lexicon = Lexicon.of(divide(vectors, jnp.linalg.norm(vectors, axis=1, keepdims=True)), masses)
    weights = RewardSettings(cider=0.0, wasserstein=1.0)
    rewards = Rewards(None, lexicon, None, weights, WORD_SOLVER, eos, eos, None)
    samples, references = padding_last(*samples), padding_last(*references)
    known = nan_if_unknown(*samples, len(vectors)) * nan_if_unknown(*references, len(vectors))
    batch: Any = Batch(ids, None, references, references)
    sentences, how = Groups(stored=buffer.read(ids), samples=samples), _EVERY_UPDATE
    (learnt, found, _), offered, _ = wsil_weights(
        how, baseline, how.settings.schedule(1), rewards, sentences, batch, Text(), given
    )
    found = found.at[:, samples.mask.shape[1] :].multiply(weight)
    following = offered.added_to(buffer, None)
    return WsilStep(*learnt, jax.lax.stop_gradient(found) * known, following)
