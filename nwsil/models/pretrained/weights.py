"""A pretrained model's weights under their Hugging Face names, and the layers that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.layers import activation_type
from nwsil.models.live_rows import as_float32, on_live_rows, product
from nwsil.packing import is_dense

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
    norm_offset: float = field(metadata={"static": True})

    def __getitem__(self, name: str) -> Array:
        return as_float32(self._stored(name))

    def __contains__(self, name: str) -> bool:
        return name in self.trained or name in self.frozen

    def stack(self, name: str, layers: int) -> "Weights":
        """The weights of a stack of layers, with the layers on the leading axis."""
        parts = [side.get(name, {}) for side in (self.trained, self.frozen)]
        trained, frozen = jax.tree.map(lambda x: x if x.ndim > 1 else x.reshape(layers, -1), parts)
        return replace(self, trained=trained, frozen=frozen)

    def rows(self, name: str, ids: Array) -> Array:
        """Some rows of a table, of which the others are never converted."""
        return as_float32(jnp.asarray(self._stored(name))[ids])

    def norm(self, name: str, x: Array) -> Array:
        """RMSNorm or, if it has a bias, LayerNorm."""
        x, is_centred = x.astype(jnp.float32), f"{name}.bias" in self
        x = x - x.mean(-1, keepdims=True) if is_centred else x
        scale = jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.epsilon)
        x = x * scale * (self[f"{name}.weight"] + self.norm_offset)
        return x + self[f"{name}.bias"] if is_centred else x

    def linear(self, name: str, x: Array) -> Array:
        """`x W^T + b`, plus LoRA's `scale * x A^T B^T` (Hu et al., 2022)."""

        def times(x: Array, part: str) -> Array:
            return product(x.astype(activation_type()), self._stored(f"{name}.{part}"), True)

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

    def _stored(self, name: str) -> Array:
        return self.trained[name] if name in self.trained else self.frozen[name]

    def _on_live_rows(
        self, function: Callable, names: list[str], count: Array | None, *rows: Array
    ) -> PyTree:
        if count is None or is_dense() or len(rows[0]) <= _FEW_TOKENS:
            return function(self, *rows)
        trained, frozen = (
            {key: value for key, value in side.items() if key.rpartition(".")[0] in names}
            for side in (self.trained, self.frozen)
        )

        def of_chunk(trained: PyTree, frozen: PyTree, *rows: Array) -> PyTree:
            return function(Weights(trained, frozen, *constants), *rows)

        constants = self.epsilon, self.lora_scale, self.norm_offset
        return on_live_rows(of_chunk, _CHUNKS, trained, frozen, rows, count)
