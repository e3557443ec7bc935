"""A pretrained model's weights under their Hugging Face names, and the layers that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.layers import activation_type
from nwsil.packing import Chunk, fold_chunks, is_dense, multiply_rows, transposed

_CHUNKS = (192, 64)
_FEW_TOKENS = 256  # So few are faster in one product, padding and all, than in chunks.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Weights:
    """With LoRA, `trained` has the adapters and `frozen` the base. Else `frozen` is empty."""

    trained: dict[str, PyTree]
    frozen: dict[str, PyTree]
    epsilon: float = field(metadata={"static": True})
    lora_scale: float = field(metadata={"static": True})

    def __getitem__(self, name: str) -> Array:
        return self.trained[name] if name in self.trained else self.frozen[name]

    def __contains__(self, name: str) -> bool:
        return name in self.trained or name in self.frozen

    def stack(self, name: str, layers: int) -> "Weights":
        """The weights of a stack of layers, with the layers on the leading axis."""
        parts = [side.get(name, {}) for side in (self.trained, self.frozen)]
        trained, frozen = jax.tree.map(lambda x: x if x.ndim > 1 else x.reshape(layers, -1), parts)
        return replace(self, trained=trained, frozen=frozen)

    def norm(self, name: str, x: Array) -> Array:
        """RMSNorm."""
        x = x.astype(jnp.float32)
        scale = jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.epsilon)
        return x * scale * self[f"{name}.weight"]

    def linear(self, name: str, x: Array) -> Array:
        """`x W^T + b`, plus LoRA's `scale * x A^T B^T` (Hu et al., 2022)."""

        def times(x: Array, part: str) -> Array:
            return _product(x.astype(activation_type()), self[f"{name}.{part}"])

        y = times(x, "weight")
        if f"{name}.lora_a" in self:
            y += times(self.lora_scale * times(x, "lora_a"), "lora_b")
        return y + self[f"{name}.bias"].astype(y.dtype) if f"{name}.bias" in self else y

    def normed_linears(
        self, norm: str, names: Sequence[str], x: Array, count: Array | None
    ) -> list[Array]:
        """Each of the linear layers `names`, on the first `count` rows of the normalised `x`."""

        def layers(weights: Weights, x: Array) -> list[Array]:
            x = weights.norm(norm, x)
            return [weights.linear(name, x) for name in names]

        return self._on_live_rows(layers, [norm, *names], count, x)

    def activated_linear(
        self, name: str, activation: Callable, xs: Sequence[Array], count: Array | None
    ) -> Array:
        """The linear layer on the first `count` rows of `activation(*xs)`."""
        return self._on_live_rows(
            lambda w, *xs: w.linear(name, activation(*xs)), [name], count, *xs
        )

    def _on_live_rows(
        self, function: Callable, names: list[str], count: Array | None, *rows: Array
    ) -> PyTree:
        if count is None or is_dense() or len(rows[0]) <= _FEW_TOKENS:
            return function(self, *rows)
        trained, frozen = (
            {key: value for key, value in side.items() if key.rpartition(".")[0] in names}
            for side in (self.trained, self.frozen)
        )
        return _in_chunks(function, replace(self, trained=trained, frozen=frozen), rows, count)


@jax.custom_vjp
def _product(x: Array, matrix: Array) -> Array:
    """`x @ matrix.T`, with operands that a CPU's fast kernel takes, in the gradient too.

    The matrix is converted here, so that the gradient keeps it as stored, and no copy of it.
    """
    return multiply_rows(x, matrix.astype(x.dtype), transpose=True)


def _product_backward(saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    x, matrix = saved
    return d_y @ matrix.astype(x.dtype), (transposed(d_y) @ x).astype(matrix.dtype)


_product.defvjp(lambda *operands: (_product(*operands), operands), _product_backward)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_chunks(function: Callable, weights: Weights, rows: tuple, count: Array) -> PyTree:
    """`function(weights, *rows)` on the first `count` rows, and zeros on the others.

    The gradient runs `function` again. That repeats no large product if it ends with them.
    """

    def visit(chunk: Chunk, ys: PyTree) -> PyTree:
        return jax.tree.map(chunk.write, ys, function(weights, *map(chunk.read, rows)))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, weights, *rows))
    return fold_chunks(visit, zeros, count, len(rows[0]), _CHUNKS)


def _in_chunks_backward(function: Callable, saved: tuple, d_ys: PyTree) -> tuple:
    weights, rows, count = saved

    def visit(chunk: Chunk, totals: tuple) -> tuple:
        _, pull_back = jax.vjp(
            lambda trained, rows: function(replace(weights, trained=trained), *rows),
            weights.trained,
            tuple(map(chunk.read, rows)),
        )
        d_trained, d_rows = pull_back(jax.tree.map(lambda d: chunk.keep(chunk.read(d)), d_ys))
        d_rows = jax.tree.map(chunk.write, totals[1], d_rows)
        return jax.tree.map(jnp.add, totals[0], d_trained), d_rows

    zeros = jax.tree.map(jnp.zeros_like, (weights.trained, rows))
    d_trained, d_rows = fold_chunks(visit, zeros, count, len(rows[0]), _CHUNKS)
    return replace(weights, trained=d_trained, frozen=dict.fromkeys(weights.frozen)), d_rows, None


_in_chunks.defvjp(
    lambda function, *arguments: (_in_chunks(function, *arguments), arguments), _in_chunks_backward
)
