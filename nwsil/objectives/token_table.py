"""The targets of token-level smoothing: for each word, a distribution over similar words."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from tqdm.auto import tqdm

from nwsil import meshes
from nwsil.array_files import PathLike, load_arrays, save_arrays
from nwsil.arrays import check_shapes, divide
from nwsil.meshes import is_compiling, on_any_mesh
from nwsil.sampling.policy import BANNED

NEAR_WORDS = 64
LARGEST_DENSE_VOCABULARY = 25_000  # Its table takes 2.5 GB, on the host and on each device.
_BLOCK_ROWS = 96  # Their products stay in memory that the allocator uses again.
_GROUP = 16
_BAR: dict[str, Any] = {"delay": 2, "leave": False, "mininterval": 1}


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
        return meshes.fori_loop(0, blocks, fill, table)
    for block in tqdm(range(blocks), "Token table", unit_scale=size, unit="token", **_BAR):
        table = jax.block_until_ready(fill(block, table))
    return table


@partial(jax.jit, static_argnames=("size", "top_k"), donate_argnames="table")
def _filled(
    block: Any, table: TokenTable, *, given: tuple, words: Array, size: int, top_k: int
) -> TokenTable:
    """The last block overlaps the one before it."""
    own = jax.lax.dynamic_slice_in_dim(words, block * size, size)
    rows = _rows(*given, own, top_k)
    write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=block * size, axis=0)
    return jax.tree.map(write, table, rows)


@jax.jit
def _unit_rows(vectors: Array) -> Array:
    """With two more columns: ones, and 1 for a word that has no vector."""
    vectors = jax.lax.stop_gradient(vectors.astype(jnp.float32))
    norms = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    return jnp.hstack([divide(vectors, norms), jnp.ones_like(norms), norms == 0])


@partial(jax.jit, static_argnames="top_k")
def _rows(
    units: Array,
    counts: Array | None,
    tau: float,
    rare_weight: float,
    words: Array,
    top_k: int,
) -> TokenTable:
    size = len(units)
    count = top_k or min(NEAR_WORDS, size)
    own = units[words]
    lacks = own[:, -1:]
    scale = 0.5 / tau
    # One product gives `(cos - 1) / (2 tau)`, and bans the words without a vector. The block's
    # words lie along its last axis, where sums and maxima over the others vectorise.
    factors = jnp.hstack([scale * own[:, :-2], lacks * BANNED - scale, (1 - lacks) * BANNED])
    logits = jnp.matmul(units, factors.T, precision="highest")
    if counts is not None:  # Less the word's own term.
        theirs = jnp.maximum(counts, 1)[:, None]
        ours = theirs[words, 0]
        ratio = jnp.minimum(ours, theirs) / jnp.maximum(ours, theirs)
        logits = jnp.minimum(logits, 0) + rare_weight * (1 - ratio)
    logits = logits.at[words, jnp.arange(len(words))].set(-jnp.inf)
    most = 0 if counts is None else jnp.inf  # Rounding may put a cosine above 1.
    total = 1 + jnp.exp(jnp.minimum(logits, most)).sum(0)
    candidates = _candidates(logits, count)
    found = jnp.take_along_axis(logits, candidates, 0, mode="fill", fill_value=-jnp.inf)
    best, places = jax.lax.top_k(jnp.minimum(found, most).T, count - 1)
    near = jnp.take_along_axis(candidates.T, places, 1)
    near = jnp.hstack([words[:, None], near])
    mass = jnp.hstack([jnp.ones((len(words), 1)), jnp.exp(best)])
    share = mass.sum(1)
    if not top_k:
        mass = jnp.exp(jnp.minimum(logits, most)).T.at[jnp.arange(len(words)), words].set(1)
    kept = share if top_k else total
    mass /= kept[:, None]
    entropy = jax.scipy.special.entr(mass).sum(1)
    return TokenTable(mass, near if top_k else None, entropy, 1 / kept, share / total)


def _candidates(values: Array, count: int) -> Array:
    """For each column, rising row numbers that hold its best `count`. Some may be past the end.

    On a CPU, `top_k` of a whole column takes longer than its products. But the best lie in the
    `count` groups of rows with the best maxima, and those in the last, partial group.
    """
    size, columns = values.shape
    if size < 2 * count * _GROUP:
        return jnp.broadcast_to(jnp.arange(size)[:, None], values.shape)
    whole = size // _GROUP
    peaks = values[: whole * _GROUP].reshape(whole, _GROUP, columns).max(1)
    groups = jnp.sort(jax.lax.top_k(peaks.T, count)[1], 1).T  # In order: ties go to the first.
    groups = jnp.vstack([groups, jnp.full(columns, whole)])
    return (groups[:, None] * _GROUP + jnp.arange(_GROUP)[:, None]).reshape(-1, columns)
