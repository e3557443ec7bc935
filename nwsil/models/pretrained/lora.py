"""LoRA's matrices (Hu et al., 2022): which layers have them, and how they start.

They are stacked as a model's parameters are. Alone, one is named `STACK.NUMBER.LAYER.lora_a`.
"""

from collections.abc import Iterator

import jax
import numpy as np

from nwsil.arrays import PyTree
from nwsil.errors import InputError
from nwsil.models.pretrained.base import Pretrained, Shape, Stack


def adapter_shapes(model: Pretrained, rank: int, targets: str = "") -> PyTree:
    """Two matrices for each linear layer of the blocks that `targets` names, or for all."""
    adapters: dict[str, dict] = {}
    for (stack, linear), (layers, outputs, inputs) in _chosen(model, targets).items():
        shapes = {"lora_a": (layers, rank, inputs), "lora_b": (layers, outputs, rank)}
        for part, shape in shapes.items():
            leaf = jax.ShapeDtypeStruct(shape, np.float32)
            adapters.setdefault(stack, {})[f"{linear}.{part}"] = leaf
    return adapters


def fresh_adapters(shapes: PyTree, seed: int) -> PyTree:
    """B is zero, so they change nothing."""
    rng = np.random.default_rng(seed)

    def matrix(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        bound = leaf.shape[-1] ** -0.5 if path[-1].key.endswith("lora_a") else 0
        return rng.uniform(-bound, bound, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(matrix, shapes)


def matrices(adapters: PyTree) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's name, and a view of it."""
    for stack, parts in adapters.items():
        for name, stacked in parts.items():
            for number, matrix in enumerate(stacked):
                yield f"{stack}.{number}.{name}", matrix


def short_names(model: Pretrained, targets: str) -> list[str]:
    """Names for the same layers, of one word where that names no other, as servers expect."""
    chosen = _chosen(model, targets).keys()
    names = set()
    for _, linear in chosen:
        last = linear.rpartition(".")[2]
        names.add(last if _chosen(model, last).keys() <= chosen else linear)
    return sorted(names)


def _chosen(model: Pretrained, targets: str) -> dict[tuple[str, str], Shape]:
    """By stack and name, the stacked shapes of the layers whose names end with a target."""
    linears: dict[tuple[str, str], Shape] = {
        (stack, key.removesuffix(".weight")): (part.layers, *shape)
        for stack, part in model.layout().items()
        if isinstance(part, Stack)
        for key, shape in part.shapes.items()
        if len(shape) == 2
    }
    names = targets.replace(",", " ").split()
    if names in ([], ["all-linear"]):
        return linears
    chosen: dict[tuple[str, str], Shape] = {}
    for name in names:
        found = {key: linears[key] for key in linears if f".{key[1]}".endswith(f".{name}")}
        if not found:
            choices = ", ".join(dict.fromkeys(linear.rpartition(".")[2] for _, linear in linears))
            raise InputError(
                f"config.model.lora_targets names {name!r}, which is no linear layer of this "
                f"model's blocks. Choose among: {choices}."
            )
        chosen |= found
    return chosen
