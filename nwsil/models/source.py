"""An input with a variable number of parts: the words of a sentence, or the regions of an image."""

from typing import NamedTuple

import flax.linen as nn
import jax
from jax import Array

from nwsil.arrays import fold_seeds
from nwsil.models.layers import Linear
from nwsil.packing import Packing


class Source(NamedTuple):
    """The parts of each input.

    Attributes:
      mask: `[batch, parts]`, true on a prefix of at least one part.
      tokens: `[batch, parts]` word or label ids, or None.
      features: `[batch, parts, dim]`, or None.
    """

    mask: Array
    tokens: Array | None = None
    features: Array | None = None


class PackedSource(NamedTuple):
    """The embedded parts without padding, their layout, and a dropout seed for each."""

    parts: Array
    packing: Packing
    seeds: Array | None


class SourceEmbedding(nn.Module):
    """The sum of a part's embedded token and its projected features."""

    token_count: int
    size: int
    scale: float = 0.3

    @nn.compact
    def __call__(self, source: Source, seeds: Array | None) -> PackedSource:
        packing = Packing.of(source.mask)
        _, tokens, features = jax.tree.map(packing.pack, source)
        terms = []
        if tokens is not None:
            spread = nn.initializers.normal(self.scale)
            terms.append(nn.Embed(self.token_count, self.size, embedding_init=spread)(tokens))
        if features is not None:
            terms.append(Linear(self.size)(features, packing.size))
        if seeds is not None:
            seeds = fold_seeds(seeds[packing.row], packing.time)
        return PackedSource(sum(terms[1:], terms[0]), packing, seeds)
