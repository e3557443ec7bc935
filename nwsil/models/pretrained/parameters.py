"""Between Hugging Face's tensors and a model's parameters, which stack each layer's weights.

Stacked vectors are stored flat, so that weight decay passes them over as it does any vector.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.models.pretrained.base import Pretrained, Shape, Stack


class HasLayout(Protocol):
    def layout(self) -> dict[str, Shape | Stack]: ...


def tensor_shapes(model: HasLayout) -> dict[str, Shape]:
    """By their names in a safetensors file."""
    shapes: dict[str, Shape] = {}
    for name, part in model.layout().items():
        if isinstance(part, Stack):
            layers = range(part.layers)
            shapes |= {f"{name}.{n}.{x}": part.shapes[x] for n in layers for x in part.shapes}
        else:
            shapes[name] = part
    return shapes


def weight_shapes(model: HasLayout) -> PyTree:
    def stacked(layers: int, shape: Shape) -> jax.ShapeDtypeStruct:
        return _floats((layers, *shape) if len(shape) > 1 else (layers * shape[0],))

    return {
        name: {key: stacked(part.layers, shape) for key, shape in part.shapes.items()}
        if isinstance(part, Stack)
        else _floats(part)
        for name, part in model.layout().items()
    }


def weight_readers(model: HasLayout, read: Callable[[str], np.ndarray], dtype: Any) -> PyTree:
    """For each parameter, a function from slices of its axes to those values.

    `read` gives a tensor by its name. No more than one is held beside the result.
    """

    def of_table(name: str, index: tuple[slice, ...]) -> np.ndarray:
        return read(name)[index].astype(dtype)

    def of_stack(names: list[str], index: tuple[slice, ...]) -> np.ndarray:
        if len(index) == 1:
            return np.concatenate(list(map(read, names)))[index].astype(dtype)
        stacked = np.empty((len(names), *read(names[0])[index[1:]].shape), dtype)
        for layer, name in enumerate(names):
            stacked[layer] = read(name)[index[1:]]
        return stacked[index[0]]

    return {
        name: {
            key: partial(of_stack, [f"{name}.{layer}.{key}" for layer in range(part.layers)])
            for key in part.shapes
        }
        if isinstance(part, Stack)
        else partial(of_table, name)
        for name, part in model.layout().items()
    }


def read_weights(model: HasLayout, read: Callable[[str], np.ndarray], dtype: Any) -> PyTree:
    """All of the weights, whole and on the host."""
    return devices.filled(weight_shapes(model), weight_readers(model, read, dtype))


def merged_tensors(
    model: Pretrained, weights: PyTree, adapters: PyTree
) -> Iterator[tuple[str, np.ndarray]]:
    """Hugging Face's names and float32 tensors, with `W + scale * B A` where there is LoRA."""
    for name, place, (stack, layer, key) in _places(model, weights):
        tensor, linear = place.astype(np.float32), key.removesuffix(".weight")
        if f"{linear}.lora_a" in (found := adapters.get(stack, {})):
            a, b = (found[f"{linear}.lora_{part}"][layer] for part in "ab")
            tensor += model.lora_scale * (b @ a)
        yield name, tensor


def _places(model: Pretrained, weights: PyTree) -> Iterator[tuple[str, np.ndarray, tuple]]:
    """Each tensor's name, its view of `weights`, and its stack, layer and name in that layer."""
    for name, part in model.layout().items():
        if not isinstance(part, Stack):
            yield name, weights[name], ("", 0, "")
            continue
        for layer in range(part.layers):
            for key, shape in part.shapes.items():
                view = weights[name][key].reshape(-1, *shape)[layer]
                yield f"{name}.{layer}.{key}", view, (name, layer, key)


def _floats(shape: tuple) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)
