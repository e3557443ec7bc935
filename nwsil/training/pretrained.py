"""A run's pretrained model: which of its weights train, and which stay frozen on the devices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.origin import Origin, new_sides
from nwsil.data.pretrained.prompts import check_template, own_template
from nwsil.data.pretrained.tokenizer import read_tokenizer, vocabulary_of
from nwsil.errors import InputError
from nwsil.models.live_rows import BFLOAT16_BITS
from nwsil.models.pretrained import parameters
from nwsil.models.pretrained.base import HEAD
from nwsil.models.pretrained.families import model_of
from nwsil.schema import added


@dataclass(frozen=True)
class PretrainedSettings:
    """The fields of the section `model` that a pretrained model has."""

    pretrained: str = added("")
    prompt: str = added("")
    lora_rank: int = added(0, at_least=0)
    lora_alpha: float = added(32.0, above=0)
    base_dtype: Literal["float32", "bfloat16"] = added("float32")
    rematerialise: bool = added(False)

    def __post_init__(self) -> None:
        check_template(self.prompt)
        for name in ("prompt", "lora_rank", "rematerialise"):
            if getattr(self, name) and not self.pretrained:
                raise InputError(
                    f"{{}}{name} is for a pretrained model. Name one in {{}}pretrained."
                )
        if self.base_dtype != "float32" and not self.lora_rank:
            raise InputError(
                "Only frozen weights can be bfloat16. Set {}lora_rank, or {}base_dtype=float32."
            )


def find_origin(settings: PretrainedSettings, examples: Sequence[Example] = ()) -> Origin:
    """Checks the architecture, and reads no weights. The training `examples` shape the prompt."""
    files = ModelFiles.find(settings.pretrained)
    files.needed("config.json")
    config = files.settings("config.json")
    model_of(config, f"The config.json of {files.name}")
    library = read_tokenizer(files)
    vocabulary, template = vocabulary_of(library, files, config["vocab_size"]), own_template(files)
    sides = new_sides(files, config, library, vocabulary, settings.prompt, template, examples)
    return Origin(files, config, *sides)


def with_weights(origin: Origin) -> Origin:
    """Downloads and checks them, unless the origin is a stored run's."""
    if origin.sha256:
        return origin
    files, model = origin.files, model_of(origin.config, f"The config.json of {origin.files.name}")
    tied = origin.config.get("tie_word_embeddings", model.has_encoder)
    if model.has_encoder and {HEAD, model.embedding} <= set(files.tensors):
        # transformers 5 saves every T5 as tied, and goes by the weights.
        tied = np.array_equal(files.read(HEAD), files.read(model.embedding))
    files.check(parameters.tensor_shapes(model.clone(tied=tied)))
    return replace(origin, sha256=files.checksum, tied=tied)


class FineTuning:
    """A run's parameters are LoRA's adapters, or else all of the model's weights."""

    def __init__(self, origin: Origin, settings: PretrainedSettings, dropout: float) -> None:
        origin = with_weights(origin)
        self.origin = origin
        self._rank = settings.lora_rank
        self._dtype = jnp.dtype(settings.base_dtype)
        self._held_as = BFLOAT16_BITS if self._dtype == jnp.bfloat16 else self._dtype
        self.model = model_of(
            origin.config,
            f"The config.json of {origin.files.name}",
            tied=origin.tied,
            lora_scale=settings.lora_alpha / max(self._rank, 1),
            dropout=dropout,
            rematerialise=settings.rematerialise,
        )
        if self._rank:
            origin.unchanged_files()

    @property
    def shapes(self) -> PyTree:
        if self._rank:
            return parameters.adapter_shapes(self.model, self._rank)
        return parameters.weight_shapes(self.model)

    @property
    def base_shapes(self) -> PyTree:
        """The shapes of the weights that LoRA freezes, or None."""
        shapes = parameters.weight_shapes(self.model) if self._rank else None
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, self._held_as), shapes)

    def initial_parameters(self, like: PyTree, seed: int) -> PyTree:
        """`like` is `shapes`, perhaps divided among the devices."""
        if self._rank:
            return devices.arranged(like, parameters.fresh_adapters(self.model, self._rank, seed))
        return self.read(like)

    def read(self, like: PyTree) -> PyTree:
        """The pretrained weights. Where `like` has a shard, each host reads its own part."""
        files = self.origin.unchanged_files()

        def read(name: str) -> np.ndarray:
            return files.read(name).astype(self._dtype).view(self._held_as)

        return devices.filled(like, parameters.weight_readers(self.model, read, self._held_as))

    def tensors(self, trained: PyTree) -> Iterator[tuple[str, np.ndarray]]:
        """The whole model under Hugging Face's names, with LoRA merged."""
        if not self._rank:
            return parameters.merged_tensors(self.model, trained, {})
        base = parameters.read_weights(self.model, self.origin.unchanged_files().read, self._dtype)
        return parameters.merged_tensors(self.model, base, trained)

    def token_vectors(self) -> np.ndarray:
        """Unit rows of the input table, and zeros for special tokens.

        A language model's rows share a large mean, which would make all tokens look alike.
        """
        table = self.origin.unchanged_files().read(self.model.embedding).astype(np.float32)
        is_word = ~np.isin(np.arange(len(table)), self.origin.target.vocabulary.special.ids)
        table -= table.mean(0, where=is_word[:, None], dtype=np.float64)
        table *= (is_word / np.maximum(np.linalg.norm(table, axis=1), 1e-12))[:, None]
        return table
