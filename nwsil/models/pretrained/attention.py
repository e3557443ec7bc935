"""Attention over a sentence's own tokens, and over a prompt that an input's sentences share."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import InPlace, PyTree, repeat_rows
from nwsil.models.attention import dot_product_attention
from nwsil.models.layers import activation_type
from nwsil.packing import Packing, is_dense
from nwsil.sampling.policy import BANNED

_FIRST_SEGMENT = 128  # Tokens.


class Cache(NamedTuple):
    """A decoder's state. The prompts are not in it, so no decoder copies or reorders them.

    A layer's keys are a list of segments, as are its values. On a CPU each is as long as all
    before it, and is skipped until a token reaches it. Each but the last ends in a spare place,
    which takes the writes of later tokens.

    A beam search would copy the whole cache for each token. So an input's beams share one row of
    it, with a column for each beam at each place, and only their `ancestry` is reordered.

    Attributes:
      source: `[rows]`, the input that each row writes for.
      time: `[rows]`, the number of tokens read. All rows have the same.
      memory: each layer's keys and values. A segment is `[rows / beams, heads, columns, dim]`.
      ancestry: `[rows, length]`, the column that has each of a beam's tokens; or None.
    """

    source: Array
    time: Array
    memory: PyTree
    ancestry: Array | None = None

    @classmethod
    def empty(
        cls, source: Array, layers: int, heads: int, dim: int, length: int, beams: int
    ) -> "Cache":
        """A search for so many `beams` will repeat each row of `source`."""
        doublings = (_FIRST_SEGMENT << n for n in itertools.count())
        edges = [] if is_dense() else itertools.takewhile(lambda edge: edge < length, doublings)
        segments = [
            jnp.zeros((len(source), heads, places * beams, dim), activation_type())
            for start, end in itertools.pairwise([0, *edges, length])
            for places in [end - start + (end < length)]
        ]
        memory, time = [(segments, segments)] * layers, jnp.zeros_like(source)
        if beams == 1:
            return cls(source, time, memory)
        return cls(source, time, InPlace(memory), jnp.zeros((len(source), length), jnp.int32))

    @property
    def layers(self) -> list[tuple[list[Array], list[Array]]]:
        return self.memory if self.ancestry is None else self.memory.content

    @property
    def beams(self) -> int:
        return len(self.source) // len(self.layers[0][0][0])

    @property
    def edges(self) -> list[int]:
        """Where each segment starts, and the last one ends."""
        *sizes, last = (segment.shape[2] // self.beams for segment in self.layers[0][0])
        return [0, *itertools.accumulate([*(size - 1 for size in sizes), last])]

    def claimed(self) -> "Cache":
        """With each beam's own column as that of the coming token."""
        if self.ancestry is None:
            return self
        columns = jnp.arange(len(self.source)) % self.beams
        return self._replace(ancestry=self.ancestry.at[:, self.time[0]].set(columns))

    def advanced(self, layers: PyTree) -> "Cache":
        memory = layers if self.ancestry is None else InPlace(layers)
        return self._replace(time=self.time + 1, memory=memory)

    def written(self, segments: list[Array], new: Array) -> list[Array]:
        """With this step's `[rows, heads, 1, dim]`."""
        new, time = _by_group(new, self.beams), self.time[0]
        return [
            jax.lax.dynamic_update_slice_in_dim(
                segment, new, jnp.clip(time - start, 0, end - start) * self.beams, 2
            )
            for segment, start, end in zip(segments, self.edges, self.edges[1:], strict=False)
        ]

    def columns(self) -> tuple[np.ndarray, Array]:
        """The place of each column of all segments, and `[rows or 1, columns]` which a row sees."""
        ranges = [np.arange(start, end + 1) for start, end in itertools.pairwise(self.edges)]
        is_real = np.concatenate([own < own[-1] for own in ranges])[:-1].repeat(self.beams)
        places = np.concatenate(ranges)[:-1].repeat(self.beams)
        seen = (is_real & (places <= self.time[0]))[None]
        if self.ancestry is not None:
            seen &= self.ancestry[:, places] == np.arange(len(places)) % self.beams
        return places, seen


class Memory(NamedTuple):
    """`[rows, heads, length, dim]` keys and values, or the segments of a `Cache`.

    A prompt's have a `[rows, length]` mask.
    """

    keys: PyTree
    values: PyTree
    mask: Array | None = None


class Pass(NamedTuple):
    """The tokens that go through the layers together: whole sentences, or one step of each.

    Attributes:
      packing: of whole sentences, of which each input has equally many in a row. Else None.
      seeds: for dropout, of each packed token, or None.
      cache: of a step. Else None.
      slots: of a step: each row's place in a grid that has equally many for each input.
      occupants: the row in each place of that grid.
      layers: of a step: each layer's weights, and its keys and values of the prompts.
    """

    packing: Packing | None
    seeds: Array | None = None
    cache: Cache | None = None
    slots: Array | None = None
    occupants: Array | None = None
    layers: Sequence[PyTree] = ()

    @classmethod
    def step(cls, cache: Cache, inputs: int, copies: int, layers: Sequence[PyTree]) -> "Pass":
        """Sampling drops some of each input's `copies` rows, and beam search multiplies them."""
        rows = len(cache.source)
        room = max(copies, rows // inputs)
        slots = cache.source * room + jnp.tril(cache.source[:, None] == cache.source, -1).sum(1)
        occupants = jnp.zeros(inputs * room, jnp.int32).at[slots].set(jnp.arange(rows))
        return cls(None, None, cache, slots, occupants, layers)

    @property
    def live(self) -> Array | None:
        """How many leading tokens are real, or None for all."""
        return self.packing.size if self.packing else None

    @property
    def length(self) -> int:
        """Of the keys."""
        return self.cache.edges[-1] if self.cache else self._packing.live.size

    @property
    def time(self) -> Array:
        """Each token's place in its sentence."""
        return self.cache.time if self.cache else self._packing.time

    def source(self, inputs: int) -> Array:
        """Each token's input."""
        if self.cache:
            return self.cache.source
        return self._packing.row // (self._packing.order.size // inputs)

    def by_head(self, x: Array, dim: int) -> Array:
        """`[tokens, heads * dim]` to `[rows, heads, length or 1, dim]`."""
        padded = x[:, None] if self.cache else _unpack(self._packing, x)
        return padded.reshape(*padded.shape[:2], -1, dim).swapaxes(1, 2)

    def by_token(self, x: Array) -> Array:
        """The inverse of `by_head`."""
        padded = jax.lax.collapse(x.swapaxes(1, 2), 2)
        return padded[:, 0] if self.cache else _pack(self._packing, padded)

    def memory(self, past: PyTree, keys: PyTree, values: PyTree) -> Memory:
        """This pass's `keys` and `values`; in a step, written into the layer's `past` ones."""
        if self.cache:
            keys, values = map(self.cache.written, past, (keys, values))
        return Memory(keys, values)

    def attend(
        self,
        queries: Array,
        own: Memory | None,
        prompt: Memory | None,
        bias: Array | None = None,
        window: Array | None = None,
    ) -> Array:
        """One softmax over the row's `own` tokens so far and its input's `prompt`.

        `queries` are `[rows, heads, n, dim]`, already scaled; several heads may share one head of
        keys. `bias` is `[heads, length, length]`, for a pass that has only one of the two memories.
        With a `window`, a token sees only so many, counting back from itself into the prompt.
        """
        if self.cache:
            return self._attend_in_step(queries, own, prompt, bias, window)
        parts = [own[:2]] if own else []
        lengths = None
        if prompt:
            *shared, mask = repeat_rows(prompt, len(queries) // len(prompt.keys))
            parts.insert(0, tuple(shared))
            lengths = mask.sum(1, dtype=jnp.int32)
        keys, values = (jnp.concatenate(both, 2) for both in zip(*parts, strict=True))
        q, k, v = (x.swapaxes(1, 2) for x in (queries, keys, values))
        live = self._packing.lengths if own else None
        read = dot_product_attention(
            q, k, v, lengths, causal=bool(own), bias=bias, scale=1.0, window=window, live=live
        )
        return self.by_token(read.swapaxes(1, 2))

    def _attend_in_step(
        self,
        queries: Array,
        own: Memory | None,
        prompt: Memory | None,
        bias: Array | None,
        window: Array | None,
    ) -> Array:
        """Groups the queries by input, so that no step copies a prompt's keys and values."""
        assert self.cache
        rows, heads, _, dim = queries.shape
        key_heads = next(jax.tree.leaves(x)[0].shape[1] for x in (own, prompt) if x)
        grouped = queries.reshape(rows, key_heads, -1, dim)
        scores, time, beams = [], self.time[0], self.cache.beams

        def in_window(places: Array | np.ndarray) -> Array | bool:
            """Own tokens have places from 0, and a prompt's lie below that."""
            return window is None or time - places < window

        if own:
            products = self._of_segments(
                _scores, [_by_group(grouped, beams)] * len(own.keys), own.keys
            )
            places, seen = self.cache.columns()
            own_bias = 0.0 if bias is None else bias[:, time, places]
            scores.append(
                _by_member(jnp.concatenate(products, -1), beams).reshape(rows, heads, -1)
                + jnp.where((seen & in_window(places))[:, None], own_bias, BANNED)
            )
        if prompt:
            assert prompt.mask is not None
            behind = jnp.arange(prompt.mask.shape[1]) - prompt.mask.sum(1, keepdims=True)
            hidden = jnp.where(prompt.mask & in_window(behind), 0.0, BANNED)[:, None, None]
            found = _scores(self._by_input(grouped, prompt), prompt.keys) + hidden
            scores.append(self._by_row(found).reshape(rows, heads, -1))
        weights = jax.nn.softmax(jnp.concatenate(scores, -1).astype(jnp.float32))
        weights = weights.astype(queries.dtype).reshape(*grouped.shape[:3], -1)
        ends = np.cumsum([segment.shape[2] for segment in own.keys] if own else [], dtype=int)
        *of_own, of_prompt = jnp.split(weights, ends, -1)
        terms = []
        if own:
            read = self._of_segments(jnp.matmul, [_by_group(x, beams) for x in of_own], own.values)
            terms += [_by_member(x, beams) for x in read]
        if prompt:
            terms.append(self._by_row(self._by_input(of_prompt, prompt) @ prompt.values))
        return self.by_token(sum(terms[1:], terms[0]).reshape(queries.shape))

    def _of_segments(
        self, product: Callable, xs: list[Array], segments: list[Array]
    ) -> list[Array]:
        """Each one's `product(x, segment)`, or zeros for one that no token has reached."""
        assert self.cache

        def zeros(*operands: Array) -> Array:
            return jnp.zeros_like(jax.eval_shape(product, *operands))

        return [
            jax.lax.cond(self.time[0] < start, zeros, product, *pair) if start else product(*pair)
            for start, *pair in zip(self.cache.edges, xs, segments, strict=False)
        ]

    def _by_input(self, x: Array, prompt: Memory) -> Array:
        """`[rows, heads, n, dim]` to `[inputs, heads, room * n, dim]`."""
        x = x[self.occupants]
        return _by_group(x, len(x) // len(prompt.keys))

    def _by_row(self, x: Array) -> Array:
        assert self.occupants is not None
        return _by_member(x, len(self.occupants) // len(x))[self.slots]

    @property
    def _packing(self) -> Packing:
        assert self.packing is not None
        return self.packing


def _by_group(x: Array, size: int) -> Array:
    """`[rows, heads, n, dim]` to `[rows / size, heads, size * n, dim]`."""
    return jax.lax.collapse(x.reshape(-1, size, *x.shape[1:]).swapaxes(1, 2), 2, 4)


def _by_member(x: Array, size: int) -> Array:
    """The inverse of `_by_group`."""
    return jax.lax.collapse(x.reshape(*x.shape[:2], size, -1, x.shape[3]).swapaxes(1, 2), 0, 2)


def _scores(queries: Array, keys: Array) -> Array:
    """Of a step's few queries. A CPU's kernel is nearly twice as fast with the keys on the left."""
    if is_dense():
        return jnp.einsum("rhqd,rhkd->rhqk", queries, keys)
    return jax.lax.optimization_barrier(jnp.einsum("rhkd,rhqd->rhkq", keys, queries)).swapaxes(2, 3)


# Packing and unpacking are each other's transposes. Left to itself, JAX would scatter instead.
@jax.custom_vjp
def _pack(packing: Packing, padded: Array) -> Array:
    return jnp.where(packing.mask[:, None], packing.pack(padded), 0)


@jax.custom_vjp
def _unpack(packing: Packing, packed: Array) -> Array:
    return packing.unpack(packed)


_pack.defvjp(lambda p, x: (_pack(p, x), p), lambda p, d: (None, _unpack(p, d)))
_unpack.defvjp(lambda p, x: (_unpack(p, x), p), lambda p, d: (None, _pack(p, d)))
