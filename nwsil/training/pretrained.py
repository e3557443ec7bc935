"""A run's pretrained model: which of its weights train, and which stay frozen on the devices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained.adapter import Adapter, base_of, peft_name
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.origin import Origin, new_sides, unchanged, with_tokenizer_of
from nwsil.data.pretrained.prompts import own_template
from nwsil.data.pretrained.tokenizer import read_tokenizer, vocabulary_of
from nwsil.errors import InputError
from nwsil.models.live_rows import BFLOAT16_BITS
from nwsil.models.pretrained import lora, parameters
from nwsil.models.pretrained.families import model_of, text_config
from nwsil.models.pretrained.stored import StoredTensors, is_transposed
from nwsil.models.pretrained.vision import is_of_tower
from nwsil.runs.manifest import read_manifest
from nwsil.schema import added

_FULL_RATE, _LORA_RATE, _TUNED_WIDTH = 2e-4, 2e-3, 576  # Chosen on T5-small and SmolLM2-135M.


@dataclass(frozen=True)
class PretrainedSettings:
    """The fields of the section `model` that a pretrained model has."""

    pretrained: str = added("")
    prompt: str = added("")
    lora_rank: int = added(0, at_least=0)
    lora_alpha: float = added(32.0, above=0)
    lora_targets: str = added("")
    base_dtype: Literal["float32", "bfloat16"] = added("float32")
    rematerialise: bool = added(False)

    def __post_init__(self) -> None:
        for name in ("prompt", "lora_rank", "rematerialise"):
            if getattr(self, name) and not self.pretrained:
                raise InputError(
                    f"{{}}{name} is for a pretrained model. Name one in {{}}pretrained."
                )
        if self.lora_targets and not self.lora_rank:
            raise InputError("{}lora_targets chooses LoRA's layers. Set {}lora_rank too.")
        if self.base_dtype != "float32" and not self.lora_rank:
            raise InputError(
                "Only frozen weights can be bfloat16. Set {}lora_rank, or {}base_dtype=float32."
            )


_Settings = TypeVar("_Settings", bound=PretrainedSettings)


def find_origin(settings: PretrainedSettings, examples: Sequence[Example] = ()) -> Origin:
    """Checks the architecture, and reads no weights. The training `examples` shape the prompt."""
    files = ModelFiles.find(settings.pretrained)
    adapter = Adapter.read(files) if files.is_adapter else None
    files = base_of(files) if adapter else files
    files.needed("config.json")
    config = files.settings("config.json")
    model = model_of(config, f"The config.json of {files.name}")
    lora.adapter_shapes(model, 1, settings.lora_targets)
    texts = with_tokenizer_of(adapter, files)
    library = read_tokenizer(texts)
    vocabulary, template = vocabulary_of(library, texts, model.vocabulary_size), own_template(texts)
    sides = new_sides(
        texts, text_config(config), library, vocabulary, settings.prompt, template, examples
    )
    return Origin(files, config, *sides, adapter=adapter)


def check_same_start(settings: PretrainedSettings | None, stored: Path | None) -> None:
    """A run that goes on from a `stored` one must name the same model and prompt."""
    before = read_manifest(stored)["config"].get("model", {}) if stored else {}
    for name in ("pretrained", "prompt") if stored else ():
        if (was := before.get(name, "")) != (now := getattr(settings, name, "")):
            raise InputError(
                f"config.model.{name} is {now!r}, but {stored} was trained with {was!r}. "
                "Use the same, or start a new run in another --workdir."
            )


def usual_learning_rate(settings: Any) -> float:
    """For likelihood, from a config's section `model`. It reads no weights.

    Adam's best rate falls as 1 / width (Yang et al., 2022), so a model of 4,096 units gets 3e-5.
    """
    model, has_lora = _named_model(settings)
    rate, width = _LORA_RATE if has_lora else _FULL_RATE, model.width if model else _TUNED_WIDTH
    return float(f"{rate * min(_TUNED_WIDTH / width, 1):.2g}")


def weights_tuned_in_full(settings: Any) -> int:
    """How many, from a config's section `model`; 0 with LoRA."""
    model, has_lora = _named_model(settings)
    if has_lora or not model:
        return 0
    return sum(x.size for x in jax.tree.leaves(parameters.weight_shapes(model)))


def _named_model(settings: Any) -> tuple[Any, bool]:
    """Its description, or None; and whether it trains with LoRA."""
    try:
        files = ModelFiles.find(settings.pretrained)
        config = (base_of(files) if files.is_adapter else files).settings("config.json")
        return model_of(config, ""), bool(settings.lora_rank) or files.is_adapter
    except InputError:  # The run itself refuses such a model, and says why.
        return None, bool(settings.lora_rank)


def with_weights(origin: Origin) -> Origin:
    """Downloads and checks them, unless the origin is a stored run's."""
    if origin.sha256:
        return origin
    files, model = origin.files, model_of(origin.config, f"The config.json of {origin.files.name}")
    tied = StoredTensors(model, files).checked().tied
    return replace(origin, sha256=files.checksum, tied=tied, dtype=files.dtype())


def with_adapter(settings: _Settings, adapter: Adapter | None) -> _Settings:
    """A run that starts from an adapter trains it on, so it has that one's LoRA."""
    if not adapter:
        return settings
    own: dict[str, Any] = {"lora_rank": adapter.rank, "lora_alpha": adapter.alpha}
    own["lora_targets"] = adapter.targets
    for name, value in own.items():
        if getattr(settings, name) not in (value, getattr(PretrainedSettings, name)):
            raise InputError(
                f"config.model.{name} is {getattr(settings, name)!r}, but the adapter "
                f"{adapter.files.name} has {value!r}. Leave the field out, or merge the adapter."
            )
    return replace(settings, **own)


class FineTuning:
    """A run's parameters are LoRA's adapters, or else all of the model's weights."""

    def __init__(self, origin: Origin, settings: PretrainedSettings, dropout: float) -> None:
        origin = with_weights(origin)
        self.origin = origin
        self.settings = settings = with_adapter(settings, origin.adapter)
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
            return lora.adapter_shapes(self.model, self._rank, self.settings.lora_targets)
        return parameters.weight_shapes(self.model)

    @property
    def base_shapes(self) -> PyTree:
        """The shapes of the weights that LoRA freezes, or None."""
        shapes = parameters.weight_shapes(self.model) if self._rank else None
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, self._held_as), shapes)

    def initial_parameters(self, like: PyTree, seed: int) -> PyTree:
        """`like` is `shapes`, perhaps divided among the devices."""
        if self._rank:
            return devices.arranged(like, self._first_adapters(seed))
        return self.read(like)

    def read(self, like: PyTree) -> PyTree:
        """The pretrained weights. Where `like` has a shard, each host reads its own part."""
        files = self._stored()

        def read(name: str) -> np.ndarray:
            return files.read(name).astype(self._dtype).view(self._held_as)

        return devices.filled(like, parameters.weight_readers(self.model, read, self._held_as))

    def tensors(self, trained: PyTree) -> Iterator[tuple[str, np.ndarray]]:
        """The whole model under Hugging Face's names, with LoRA merged."""
        weights, adapters = trained, {}
        if self._rank:
            weights = parameters.read_weights(self.model, self._stored().read, self._dtype)
            adapters = trained
        for name, tensor in parameters.merged_tensors(self.model, weights, adapters):
            yield name, tensor.T if is_transposed(self.model, name) else tensor
        if self.model.reads_images:
            files = self.origin.unchanged_files()
            yield from ((name, files.read(name)) for name in files.tensors if is_of_tower(name))

    def token_vectors(self) -> np.ndarray:
        """Unit rows of the input table, and zeros for special tokens.

        A language model's rows share a large mean, which would make all tokens look alike.
        """
        table = self._stored().read(self.model.embedding).astype(np.float32)
        is_word = ~np.isin(np.arange(len(table)), self.origin.target.vocabulary.special.ids)
        table -= table.mean(0, where=is_word[:, None], dtype=np.float64)
        table *= (is_word / np.maximum(np.linalg.norm(table, axis=1), 1e-12))[:, None]
        return table

    def _stored(self) -> StoredTensors:
        return StoredTensors(self.model, self.origin.unchanged_files())

    def _first_adapters(self, seed: int) -> PyTree:
        """Any layer that the origin's adapter passes over starts afresh."""
        adapters = lora.fresh_adapters(self.shapes, seed)
        if given := self.origin.adapter:
            files = unchanged(given.files, given.sha256)
            places = {peft_name(name): matrix for name, matrix in lora.matrices(adapters)}
            for name in files.tensors:
                if name not in places:
                    raise InputError(
                        f"{files.name} has {name}, which {self.origin.files.name} has no layer "
                        "for. Correct base_model_name_or_path in its adapter_config.json."
                    )
                files.check({name: places[name].shape})
                places[name][...] = files.read(name)
        return adapters
