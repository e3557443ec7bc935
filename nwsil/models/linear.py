"""A dense layer that skips the padding at the end of packed rows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.packing import Chunk, fold_chunks, transposed_product

_CHUNK_SIZES = (128, 128)  # One size, because a deep model compiles this loop many times.


class Linear(nn.Module):
    """`x @ kernel + bias`. Given `count`, only that many leading rows of `x` are multiplied."""

    features: int

    @nn.compact
    def __call__(self, x: Array, count: Array | None = None) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, self.features)
        return (x @ kernel if count is None else _live_product(x, kernel, count)) + bias


@jax.custom_vjp
def _live_product(x: Array, kernel: Array, count: Array) -> Array:
    def multiply(chunk: Chunk, y: Array) -> Array:
        return chunk.write(y, chunk.read(x) @ kernel)

    zeros = jnp.zeros((len(x), kernel.shape[1]), x.dtype)
    return fold_chunks(multiply, zeros, count, len(x), _CHUNK_SIZES)


def _backward(saved: tuple[Array, Array, Array], d_y: Array) -> tuple:
    x, kernel, count = saved

    def multiply(chunk: Chunk, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = chunk.keep(chunk.read(d_y))
        d_x = chunk.write(totals[0], jnp.einsum("no,io->ni", rows, kernel))
        return d_x, totals[1] + transposed_product(chunk.read(x), rows)

    zeros = jnp.zeros_like(x), jnp.zeros_like(kernel)
    return *fold_chunks(multiply, zeros, count, len(x), _CHUNK_SIZES), None


_live_product.defvjp(lambda *arguments: (_live_product(*arguments), arguments), _backward)
