"""Small functions on arrays that all layers share: shapes, masks, rows, means and keys."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

PyTree = Any
Metrics = dict[str, Array]
"""Each metric is `[sum, count]`, so that it adds up over devices and steps."""
LONG_SENTENCE = 256


class Sequences(NamedTuple):
    """Token ids `[..., length]` and a mask that is true on a prefix of each row.

    The mask covers EOS. A row whose mask is all false is absent.
    """

    tokens: Array
    mask: Array

    @property
    def present(self) -> Array:
        return self.mask.any(-1)

    @property
    def lengths(self) -> Array:
        return self.mask.sum(-1, dtype=jnp.int32)


def check_shapes(**arguments: tuple[ArrayLike, str]) -> None:
    """Checks `name=(array, "axis axis")`: axes of one name must have one size."""
    sizes: dict[str, int] = {}
    for name, (array, pattern) in arguments.items():
        axes, shape = pattern.split(), jnp.shape(array)
        known = dict(sizes)
        if len(axes) != len(shape) or any(
            sizes.setdefault(axis, size) != size for axis, size in zip(axes, shape, strict=True)
        ):
            wanted = ", ".join(f"{axis}={known[axis]}" if axis in known else axis for axis in axes)
            raise ValueError(f"`{name}` must have shape [{wanted}], but has {list(shape)}.")


def check_rows_or_one(count: int, **arguments: ArrayLike | None) -> None:
    """Checks that each argument is one value for all rows, or one for each."""
    for name, value in arguments.items():
        if value is not None and jnp.shape(value) not in ((), (1,), (count,)):
            raise ValueError(
                f"`{name}` must be one value or {count}, one for each row, but has shape "
                f"{list(jnp.shape(value))}."
            )


def check_share(**arguments: ArrayLike) -> None:
    for name, value in arguments.items():
        if isinstance(value, int | float) and not 0 <= value <= 1:
            raise ValueError(f"`{name}` must be from 0 to 1, not {value}.")


def as_mask(mask: ArrayLike) -> Array:
    """Booleans, from ones and zeros of any type."""
    values = jnp.asarray(mask)
    if values.dtype == bool:
        return values
    if not isinstance(mask, jax.core.Tracer) and not np.isin(np.asarray(mask), (0, 1)).all():
        raise ValueError("A mask must be true, or 1, on real tokens, and false, or 0, elsewhere.")
    return values > 0


def as_floats(values: ArrayLike) -> Array:
    """In at least float32, so that booleans can be subtracted and float16 can be squared."""
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def padding_last(tokens: ArrayLike, mask: ArrayLike) -> Sequences:
    """Moves the real tokens of each `[..., length]` row to its front, in their order."""
    real = as_mask(mask)
    order = jnp.vectorize(true_first, signature="(n)->(n)")(real) if real.size else real.astype(int)
    return Sequences(*(jnp.take_along_axis(x, order, -1) for x in (jnp.asarray(tokens), real)))


def nan_if_unknown(tokens: Array, mask: Array, vocabulary_size: int) -> Array:
    """A factor of 1, or of NaN if a real token's id is outside the vocabulary, as -100 is."""
    return jnp.where((mask & ((tokens < 0) | (tokens >= vocabulary_size))).any(), jnp.nan, 1.0)


def check_rows(rows: ArrayLike, count: int, what: str) -> Array:
    """True where a row exists. One past the end is refused, unless it is traced."""
    if (
        not isinstance(rows, jax.core.Tracer)
        and np.size(rows)
        and np.max(np.asarray(rows)) >= count
    ):
        raise ValueError(f"There is no row {np.max(np.asarray(rows))} among the {count} {what}.")
    return (jnp.asarray(rows) >= 0) & (jnp.asarray(rows) < count)


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The quotient, or 0 where the denominator is 0. Its gradient is finite too."""
    usable = jnp.not_equal(denominator, 0)
    return jnp.where(usable, numerator / jnp.where(usable, denominator, 1), 0)


def is_any(tokens: Array, ids: Sequence[int] | Array) -> Array:
    """True where a token is one of a few `ids`, such as those of EOS."""
    return (tokens[..., None] == jnp.asarray(ids, jnp.int32)).any(-1)


def take_rows(tree: PyTree, rows: Any) -> PyTree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def only_where(present: Array, tree: PyTree) -> PyTree:
    """Every leaf with zeros in the rows that are not `present`, which makes sentences absent."""

    def of_leaf(leaf: Array) -> Array:
        return jnp.where(present.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, jnp.zeros_like(leaf))

    return jax.tree.map(of_leaf, tree)


def repeat_rows(tree: PyTree, copies: int) -> PyTree:
    """Consecutive copies of each row of every leaf."""
    return jax.tree.map(lambda leaf: jnp.repeat(leaf, copies, axis=0), tree)


def map_sentences(function: Callable[[Sequences], PyTree], sentences: Sequences) -> PyTree:
    """`vmap` over `[count, length]` sentences, for work that compares all of a sentence's words.

    That takes memory in the square of the length, so very long sentences go one at a time.
    """
    long = sentences.mask.shape[-1] > LONG_SENTENCE
    return jax.lax.map(function, sentences) if long else jax.vmap(function)(sentences)


def join(*groups: Sequences) -> Sequences:
    """Concatenates `[..., count, length]` groups along `count`."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves, axis=-2), *groups)


def true_first(flags: Array) -> Array:
    """The stable permutation that moves the true entries of a vector to the front."""
    rank = jnp.cumsum(flags)
    place = jnp.where(flags, rank - 1, rank[-1] + jnp.arange(flags.size) - rank)
    return invert(place)


def invert(permutation: Array) -> Array:
    """The inverse of a permutation."""
    positions = jnp.arange(permutation.size)
    return jnp.zeros_like(positions).at[permutation].set(positions, unique_indices=True)


def first_copies(sequences: Sequences) -> Array:
    """For each of `[count, length]` sequences, the index of the first that equals it."""
    tokens = jnp.where(sequences.mask, sequences.tokens, -1)
    return (tokens[:, None] == tokens[None]).all(-1).argmax(-1)


def mean(values: ArrayLike, where: ArrayLike = True) -> Array:
    """The metric that is the mean of `values` where `where` holds."""
    values, where = jnp.broadcast_arrays(values, where)
    return ratio(jnp.where(where, values, 0).sum(), where.sum())


def ratio(total: ArrayLike, count: ArrayLike) -> Array:
    return jnp.array([total, count], jnp.float32)


def split_keys(keys: Array, count: int) -> Array:
    """`[batch, count]` keys from one for each example."""
    return jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)), (0, None))(keys, jnp.arange(count))


def row_keys(key: Array, rows: int) -> Array:
    """`[rows]` keys, from that many or from one."""
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape not in ((), (rows,)):
        raise ValueError(f"`key` must be one key or {rows}, one for each row.")
    return key if key.shape else jax.random.split(key, rows)


def count_rows(state: PyTree) -> int:
    """The size of the leading axis that all leaves of a decoder state share."""
    sizes = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(state)}
    if len(sizes) != 1 or sizes == {()}:
        raise ValueError("Every leaf of `state` must have the rows as its leading axis.")
    return sizes.pop()[0]


class InPlace(NamedTuple):
    """A part of a decoder's state that stays as it is when the rows are reordered or repeated."""

    content: PyTree


class StateRows:
    """The rows of a decoder's state, on the axes that `row_axes` gives as `vmap`'s `in_axes` would.

    A scalar leaf has no rows, whatever it says.
    """

    def __init__(self, state: PyTree, row_axes: PyTree) -> None:
        axes: list[int | None] = []

        def spread(axis: int | None, part: PyTree) -> None:
            for node in jax.tree.leaves(part, is_leaf=lambda node: isinstance(node, InPlace)):
                has_rows = not isinstance(node, InPlace) and jnp.ndim(node)
                axes.extend(axis if has_rows else None for _ in jax.tree.leaves(node))

        jax.tree.map(spread, row_axes, state, is_leaf=lambda axis: axis is None)
        pairs = zip(jax.tree.leaves(state), axes, strict=True)
        sizes = {
            jnp.shape(x)[axis] if -jnp.ndim(x) <= axis < jnp.ndim(x) else -1
            for x, axis in pairs
            if axis is not None
        }
        if len(sizes) != 1 or sizes == {-1}:
            raise ValueError(
                "Every leaf of `state` must have the rows as its leading axis, or as the axis that "
                "`row_axes` gives it. Give None for a leaf that all rows share."
            )
        self.count: int = sizes.pop()
        self.axes = tuple(axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateRows) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.count, self.axes))

    def take(self, state: PyTree, rows: Array) -> PyTree:
        leaves, tree = jax.tree.flatten(state)
        pairs = zip(leaves, self.axes, strict=True)
        return jax.tree.unflatten(
            tree, [x if axis is None else jnp.take(x, rows, axis, mode="clip") for x, axis in pairs]
        )

    def shapes(self, state: PyTree, copies: int = 1) -> tuple[PyTree, jax.ShapeDtypeStruct]:
        """Of what a step takes, with so many copies of each row: its state and its tokens."""

        def of_leaf(leaf: Any, axis: int | None) -> jax.ShapeDtypeStruct:
            kind = jax.typeof(leaf)
            shape = list(kind.shape)
            if axis is not None:
                shape[axis] *= copies
            sharding = kind.sharding if kind.sharding.mesh.explicit_axes else None
            return jax.ShapeDtypeStruct(shape, kind.dtype, sharding=sharding)

        leaves, tree = jax.tree.flatten(state)
        tokens = jax.ShapeDtypeStruct((self.count * copies,), jnp.int32)
        return jax.tree.unflatten(tree, map(of_leaf, leaves, self.axes)), tokens


def fold_seeds(seeds: Array, data: Array | int) -> Array:
    """New 32-bit seeds that depend on `data`, by MurmurHash3's finaliser."""
    mixed = seeds + (jnp.asarray(data, jnp.uint32) + 1) * jnp.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        mixed = (mixed ^ (mixed >> shift)) * jnp.uint32(factor)
    return mixed ^ (mixed >> 16)
