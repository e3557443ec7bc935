"""The targets of token-level smoothing: for each word, a distribution over similar words."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from tqdm.auto import tqdm

from nwsil import loops
from nwsil.array_files import PathLike, load_arrays, save_arrays
from nwsil.arrays import check_shapes, divide, true_first
from nwsil.meshes import is_compiling, on_any_mesh

NEAR_WORDS = 64
LARGEST_DENSE_VOCABULARY = 25_000  # Its table takes 2.5 GB, on the host and on each device.
_BLOCK_ROWS = 256
_GROUP = 8
_BAR: dict[str, Any] = {"delay": 2, "leave": False}


class TokenTable(NamedTuple):
    """Build it with `token_table`.

    Attributes:
      mass: `[vocabulary, vocabulary]`, or `[vocabulary, k]` in the sparse form. Rows sum to 1.
      words: `[vocabulary, k]` ids in the sparse form, each word itself first. Else None.
      entropy: `[vocabulary]`, of each row.
      own_share: `[vocabulary]`, the mass that stays on the word itself.
      near_share: `[vocabulary]`, the part of the dense row that its top `k` (or 64) words hold.
    """

    mass: Array
    words: Array | None
    entropy: Array
    own_share: Array
    near_share: Array

    def save(self, path: PathLike) -> None:
        """Writes the table as one safetensors file."""
        save_arrays(path, "token table", self._asdict())

    @classmethod
    def load(cls, path: PathLike) -> "TokenTable":
        """Reads what `save` wrote."""
        fields, _ = load_arrays(path, "token table", cls._fields, optional="words")
        return cls(*jax.device_put(fields))


@on_any_mesh
def token_table(
    vectors: Array,
    *,
    tau: float,
    counts: Array | None = None,
    rare_weight: float = 1.0,
    top_k: int = 0,
) -> TokenTable:
    """The targets `q(y | y*) ~ exp(-d(y, y*) / tau)`, with `d = (1 - cos) / 2`.

    A long build shows its progress. A good `tau` depends on the vectors: look at the result's
    `own_share` and `near_share`.

    Args:
      vectors: `[vocabulary, dim]`. A word with a zero row, as special tokens should have, keeps
        a one-hot target and gets no mass.
      tau: the temperature.
      counts: `[vocabulary]` corpus frequencies. With them rare words are promoted, by taking
        `rare_weight * min(f / f*, f* / f)` from each logit.
      rare_weight: see `counts`.
      top_k: keep only the word and its `top_k - 1` likeliest others, renormalised; 0 for all,
        up to 25,000 words.

    >>> vectors = jnp.array([[1.0, 0.0], [0.8, 0.6], [0.0, 0.0]])
    >>> [round(float(x), 2) for x in token_table(vectors, tau=0.1).mass[0]]
    [0.73, 0.27, 0.0]
    """
    check_shapes(vectors=(vectors, "vocabulary dim"))
    if counts is not None:
        check_shapes(vectors=(vectors, "vocabulary dim"), counts=(counts, "vocabulary"))
    if top_k < 0 or (isinstance(tau, int | float) and not tau > 0):
        raise ValueError("A token table needs tau > 0 and top_k >= 0.")
    if not top_k and len(vectors) > LARGEST_DENSE_VOCABULARY:
        raise ValueError(
            f"A dense table of {len(vectors):,} words needs {4 * len(vectors) ** 2 / 1e9:.1f} GB. "
            f"Give top_k={NEAR_WORDS}, for the sparse form."
        )
    return _build(vectors, counts, tau, rare_weight, min(top_k, len(vectors)))


def sparse_table_of(
    words: Array, vectors: Array, *, tau: float, counts: Array, rare_weight: float, top_k: int
) -> TokenTable:
    """The sparse `token_table` for `words`. The others keep one-hot targets, and cost no time."""
    size, top_k = len(vectors), min(top_k, len(vectors))
    one_hot = jnp.zeros((size, top_k)).at[:, 0].set(1), jnp.tile(jnp.arange(size)[:, None], top_k)
    rest = TokenTable(*one_hot, jnp.zeros(size), jnp.ones(size), jnp.ones(size))
    rows = _build(vectors, counts, tau, rare_weight, top_k, words)
    return jax.tree.map(lambda whole, part: whole.at[words].set(part), rest, rows)


def _build(
    vectors: Array,
    counts: Array | None,
    tau: float,
    rare_weight: float,
    top_k: int,
    words: Array | None = None,
) -> TokenTable:
    """A block of rows at a time, so that the sparse form never holds `V x V`."""
    units = _unit_rows(vectors)
    words = jnp.arange(len(vectors)) if words is None else words
    size = min(_BLOCK_ROWS, len(words))
    given = units, None if counts is None else jnp.asarray(counts), tau, rare_weight
    shapes = jax.eval_shape(partial(_rows, top_k=top_k), *given, words[:size])
    table = jax.tree.map(lambda x: jnp.zeros((len(words), *x.shape[1:]), x.dtype), shapes)
    fill = partial(_filled, given=given, words=words, size=size, top_k=top_k)
    blocks = -(-len(words) // size)
    if is_compiling():
        return loops.fori_loop(0, blocks, fill, table)
    for block in tqdm(range(blocks), "Token table", unit_scale=size, unit="token", **_BAR):
        table = jax.block_until_ready(fill(block, table))
    return table


@partial(jax.jit, static_argnames=("size", "top_k"), donate_argnames="table")
def _filled(
    block: Any, table: TokenTable, *, given: tuple, words: Array, size: int, top_k: int
) -> TokenTable:
    """The last block overlaps the one before it."""
    units, counts, tau, rare_weight = given
    own = jax.lax.dynamic_slice_in_dim(words, block * size, size)
    rows = _rows(units, counts, tau, rare_weight, own, top_k=top_k)
    write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=block * size, axis=0)
    return jax.tree.map(write, table, rows)


@jax.jit
def _unit_rows(vectors: Array) -> Array:
    vectors = jax.lax.stop_gradient(vectors.astype(jnp.float32))
    return divide(vectors, jnp.linalg.norm(vectors, axis=1, keepdims=True))


@partial(jax.jit, static_argnames="top_k")
def _rows(
    units: Array, counts: Array | None, tau: float, rare_weight: float, words: Array, *, top_k: int
) -> TokenTable:
    ids, own = jnp.arange(len(units)), units[words]
    has_vector, has_own = (rows.any(1) for rows in (units, own))
    cosine = jnp.matmul(own, units.T, precision="highest")

    def logits_of(cosine: Array, others: Array) -> Array:
        """Less the word's own, so that none is above `rare_weight`."""
        logits = jnp.minimum(cosine - 1, 0) / (2 * tau)
        if counts is not None:
            ours, theirs = jnp.maximum(counts[words, None], 1), jnp.maximum(counts[others], 1)
            logits += rare_weight * (1 - jnp.minimum(ours, theirs) / jnp.maximum(ours, theirs))
        is_other = has_vector[others] & has_own[:, None] & (others != words[:, None])
        return jnp.where(is_other, logits, -jnp.inf)

    logits = logits_of(cosine, ids[None])
    total = 1 + jnp.exp(logits).sum(1)
    count = top_k or min(NEAR_WORDS, len(ids))
    best, near = _top_k(logits, count)
    # The word itself comes first. It is among the others only if too few of them have a vector.
    others = jax.vmap(true_first)(near != words[:, None])[:, : count - 1]
    near = jnp.hstack([words[:, None], jnp.take_along_axis(near, others, 1)])
    mass = jnp.hstack([jnp.ones((len(words), 1)), jnp.exp(jnp.take_along_axis(best, others, 1))])
    share = mass.sum(1)
    if not top_k:
        mass = jnp.where(ids == words[:, None], 1, jnp.exp(logits))
    kept = share if top_k else total
    mass /= kept[:, None]
    entropy = jax.scipy.special.entr(mass).sum(1)
    return TokenTable(mass, near if top_k else None, entropy, 1 / kept, share / total)


def _top_k(values: Array, count: int) -> tuple[Array, Array]:
    """`jax.lax.top_k` of `[rows, n]`, which on a CPU takes far longer than the products.

    The best `count` lie in the `count` groups with the best maxima, so only those are searched.
    """
    rows, size = values.shape
    if size < 4 * count * _GROUP:
        return jax.lax.top_k(values, count)
    groups = jnp.pad(values, ((0, 0), (0, -size % _GROUP)), constant_values=-jnp.inf)
    groups = groups.reshape(rows, -1, _GROUP)
    chosen = jnp.sort(_top_k(groups.max(2), count)[1], 1)  # In order, so that ties go to the first.
    candidates = jnp.take_along_axis(groups, chosen[..., None], 1).reshape(rows, -1)
    best, places = jax.lax.top_k(candidates, count)
    return best, jnp.take_along_axis(chosen, places // _GROUP, 1) * _GROUP + places % _GROUP
