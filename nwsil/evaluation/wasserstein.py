"""The Wasserstein reward as a metric on text."""

import collections
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged
from nwsil.rewards.word_transport import Lexicon, pairwise_rewards
from nwsil.transport.ipot import ipot

Words = Sequence[str]

_ITEMS_PER_CALL = 256
# Fixed, and more exact than in training, so that scores do not move with a run's settings.
_pairwise = jax.jit(partial(pairwise_rewards, solver=partial(ipot, beta=0.5, iterations=150)))


def wasserstein_scores(
    hypotheses: Sequence[Words],
    references: Sequence[Sequence[Words]],
    vectors_of: Callable[[list[str]], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's mean reward over its references, with uniform and with IDF word masses.

    Document frequencies come from `references`, as for CIDEr.
    """
    flat = [reference for group in references for reference in group]
    words = sorted({word for sentence in (*hypotheses, *flat) for word in sentence})
    ids = {word: index for index, word in enumerate(words)}
    seen_in = collections.Counter(word for group in references for word in set().union(*group))
    idf = np.log([len(references) / max(seen_in[word], 1) for word in words], dtype=np.float32)

    # Rounded shapes let every validation and the test share one compiled program.
    spare = _rounded(len(words), 16384) - len(words)
    vectors = jnp.asarray(np.pad(vectors_of(words), ((0, spare), (0, 0))))
    lexicons = [
        Lexicon(vectors, jnp.asarray(np.pad(m, (0, spare)))) for m in (np.ones_like(idf), idf)
    ]
    sentences = Ragged.of([[ids[word] for word in sentence] for sentence in (*flat, *hypotheses)])
    groups = Ragged.ranges([len(group) for group in references])
    length, width = _rounded(sentences.lengths.max(), 64), _rounded(groups.lengths.max(), 8)

    totals = []
    for first in range(0, len(hypotheses), _ITEMS_PER_CALL):
        items = first + np.arange(_ITEMS_PER_CALL)
        real, items = items < len(hypotheses), items % len(hypotheses)
        rows, present = groups.padded(items, width, real)
        xs = Sequences(*map(jnp.asarray, sentences.padded(len(flat) + items[:, None], length)))
        ys = Sequences(*map(jnp.asarray, sentences.padded(rows, length, present)))
        totals.append(
            [np.sum(np.asarray(_pairwise(lex, xs, ys)[0]), (1, 2))[real] for lex in lexicons]
        )
    uniform, weighted = np.concatenate(totals, axis=1) / groups.lengths
    return uniform, weighted


def _rounded(size: int, multiple: int) -> int:
    return max(-(-int(size) // multiple), 1) * multiple
