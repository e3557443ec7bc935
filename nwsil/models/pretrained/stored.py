"""A model's tensors as its files hold them: under any name that transformers takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from nwsil.models.pretrained.base import HEAD, Pretrained, Shape
from nwsil.models.pretrained.parameters import tensor_shapes

_T5_EMBEDDINGS = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


class TensorFiles(Protocol):
    @property
    def tensors(self) -> list[str]: ...

    def check(self, shapes: dict[str, Shape]) -> None: ...

    def read(self, tensor: str) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class StoredTensors:
    """Its methods take the model's own names. Every matrix of a layer is `[outputs, inputs]`."""

    model: Pretrained
    files: TensorFiles

    def checked(self) -> Pretrained:
        """The model, with its two tables tied if they are one. Wrong shapes are refused."""
        model = self.model
        embedding = self._name(model.embedding)
        # transformers 5 goes by the weights, and saves every T5 as tied.
        if embedding != HEAD and {embedding, HEAD} <= self._names:
            is_same = np.array_equal(self.files.read(HEAD), self.files.read(embedding))
            model = model.clone(tied=is_same and (model.tied or model.has_encoder))
        shapes = {
            self._name(name): shape[::-1] if is_transposed(model, name) else shape
            for name, shape in tensor_shapes(model).items()
        }
        self.files.check(shapes)
        return model

    def read(self, name: str) -> np.ndarray:
        tensor = self.files.read(self._name(name))
        return tensor.T if is_transposed(self.model, name) else tensor

    def _name(self, name: str) -> str:
        """A model that was saved without its head lacks the first part of each name."""
        names = [name, name.partition(".")[2]]
        if name == self.model.embedding:
            names += _T5_EMBEDDINGS
            names += [HEAD] if self.model.tied else []
        return next((one for one in names if one in self._names), name)

    @cached_property
    def _names(self) -> set[str]:
        return set(self.files.tensors)


def is_transposed(model: Pretrained, name: str) -> bool:
    """Whether files hold that tensor as `[inputs, outputs]`. It changes nothing for a vector."""
    return model.stores_transposed and name.startswith(f"{model.decoder}.")
