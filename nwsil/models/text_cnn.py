"""The convolutional discriminator of Zhang et al. (2020), which also classifies styles."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.models.layers import dropout, embed
from nwsil.packing import is_dense
from nwsil.special_tokens import DEFAULT_BOS

PAPER_FILTERS = (
    (1, 100),
    *((width, 200) for width in range(2, 6)),
    *((width, 100) for width in range(6, 11)),
    *((width, 160) for width in (16, 20, 30, 40)),
)


class Reading(NamedTuple):
    """How far the network has read: the last embedded words, and the features so far."""

    recent: Array
    features: Array


class TextCnn(nn.Module):
    """Filters of several widths, their maxima over time, and an MLP to one logit.

    A window ends on its word and is padded on the left. So the features of every prefix, which
    LeakGAN needs, are running maxima of one pass.

    `tokens` are `[rows, length]` ids or `[rows, length, vocabulary]` mixtures of words.
    """

    vocabulary_size: int
    embedding_size: int = 300
    filters: tuple[tuple[int, int], ...] = PAPER_FILTERS
    hidden_size: int = 128
    dropout: float = 0.25
    start_token: int = DEFAULT_BOS

    @property
    def feature_size(self) -> int:
        return sum(count for _, count in self.filters)

    def setup(self) -> None:
        size = self.embedding_size
        self.words = self.param("words", nn.initializers.normal(0.1), (self.vocabulary_size, size))
        self.convolutions = [
            nn.Conv(count, (width,), padding="VALID", conv_general_dilated=_convolution)
            for width, count in self.filters
        ]
        self.hidden, self.verdict = nn.Dense(self.hidden_size), nn.Dense(1)

    def __call__(self, tokens: Array, mask: Array, seeds: Array | None = None) -> Array:
        features = jnp.hstack([one.max(1) for one in self._responses(tokens, mask)])
        hidden = nn.relu(self.hidden(dropout(features, self.dropout, seeds, 0)))
        return self.verdict(hidden)[:, 0]

    def prefix_features(self, tokens: Array, mask: Array) -> Array:
        """`[rows, length + 1, features]`: after `start_token`, and after each token."""
        responses = jnp.concatenate(self._responses(tokens, mask), -1)
        return jax.lax.associative_scan(jnp.maximum, responses, axis=1)

    def begin(self, rows: int) -> Reading:
        recent = jnp.zeros((rows, self._reach + 1, self.embedding_size))
        return Reading(recent, jnp.zeros((rows, self.feature_size)))

    def read(self, reading: Reading, tokens: Array) -> Reading:
        """One more token in each row, of which the first must be `start_token`."""
        recent = jnp.hstack([reading.recent[:, 1:], embed(self.words, tokens)[:, None]])
        responses = jnp.concatenate(self._convolve(recent), -1)[:, 0]
        return Reading(recent, jnp.maximum(reading.features, responses))

    @property
    def _reach(self) -> int:
        return max(width for width, _ in self.filters) - 1

    def _responses(self, tokens: Array, mask: Array) -> list[Array]:
        words = jnp.pad(embed(self.words, tokens), ((0, 0), (self._reach + 1, 0), (0, 0)))
        words = words.at[:, self._reach].set(self.words[self.start_token])
        mask = jnp.pad(mask, ((0, 0), (1, 0)), constant_values=True)
        return [nn.relu(one) * mask[..., None] for one in self._convolve(words)]

    def _convolve(self, padded: Array) -> list[Array]:
        pairs = zip(self.convolutions, self.filters, strict=True)
        return [layer(padded[:, self._reach + 1 - width :]) for layer, (width, _) in pairs]


def _convolution(words: Array, kernel: Array, *arguments: Any, **options: Any) -> Array:
    """On a CPU, one product over the windows laid side by side.

    Inside a loop or a branch, as in every step, XLA's own gradient is many times slower there.
    """
    if is_dense():
        return jax.lax.conv_general_dilated(words, kernel, *arguments, **options)
    places = words.shape[1] - len(kernel) + 1
    windows = jnp.concatenate([words[:, at : at + places] for at in range(len(kernel))], -1)
    return windows @ kernel.reshape(-1, kernel.shape[-1])
