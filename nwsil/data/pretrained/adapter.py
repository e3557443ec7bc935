"""A LoRA adapter as PEFT stores it: a folder that names its base model."""

import math
import re
from dataclasses import dataclass
from typing import Any

from nwsil.data.pretrained.files import ADAPTER_CONFIG, ModelFiles
from nwsil.errors import InputError

_TENSOR = re.compile(r"base_model\.model\..+?\.\d+\.(.+)\.lora_[AB]\.weight")
# With any of these, the model is not the base plus `alpha / r * B A`.
_REFUSED = ["use_dora", "rank_pattern", "alpha_pattern", "layer_replication", "use_qalora"]
_REFUSED += ["alora_invocation_tokens", "target_parameters", "trainable_token_indices"]
_CHANGES_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


def peft_name(name: str) -> str:
    """
    >>> peft_name("model.layers.0.mlp.up_proj.lora_a")
    'base_model.model.model.layers.0.mlp.up_proj.lora_A.weight'
    """
    return f"base_model.model.{name[:-1]}{name[-1].upper()}.weight"


@dataclass(frozen=True)
class Adapter:
    """`targets` are the layers that it has matrices for, as `model.lora_targets` names them."""

    files: ModelFiles
    sha256: str
    rank: int
    alpha: float
    targets: str

    @classmethod
    def read(cls, files: ModelFiles) -> "Adapter":
        config, where = files.settings(ADAPTER_CONFIG), f"The {ADAPTER_CONFIG} of {files.name}"
        cure = "Merge it with PEFT's merge_and_unload, save that model, and name its folder."
        unusual = {name: config[name] for name in _REFUSED if config.get(name)}
        if config.get("peft_type") != "LORA":
            unusual["peft_type"] = config.get("peft_type")
        if str(config.get("init_lora_weights")).lower().startswith(_CHANGES_BASE):
            unusual["init_lora_weights"] = config["init_lora_weights"]
        for name, value in unusual.items():
            raise InputError(f"{where} sets {name} to {value!r}, which is not plain LoRA. {cure}")
        targets = set()
        for tensor in files.tensors:
            if not (match := _TENSOR.fullmatch(tensor)):
                raise InputError(f"{files.name} has {tensor}, which is no LoRA of a block. {cure}")
            targets.add(match[1])
        rank, alpha = config.get("r"), config.get("lora_alpha")
        if not (targets and isinstance(rank, int) and rank > 0 and isinstance(alpha, int | float)):
            raise InputError(f"{files.name} lacks its matrices, r or lora_alpha. Save it again.")
        alpha *= math.sqrt(rank) if config.get("use_rslora") else 1
        return cls(files, files.checksum, rank, float(alpha), ",".join(sorted(targets)))

    @classmethod
    def load(cls, fields: dict[str, Any]) -> "Adapter":
        files = ModelFiles(fields["name"], fields["revision"], is_adapter=True)
        return cls(files, fields["sha256"], fields["rank"], fields["alpha"], fields["targets"])

    def stored(self) -> dict[str, Any]:
        fields = {"name": self.files.name, "revision": self.files.revision, "sha256": self.sha256}
        return fields | {"rank": self.rank, "alpha": self.alpha, "targets": self.targets}


def base_of(adapter: ModelFiles) -> ModelFiles:
    config = adapter.settings(ADAPTER_CONFIG)
    field = f"base_model_name_or_path in the {ADAPTER_CONFIG} of {adapter.name}"
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not (name and isinstance(name, str)):
        raise InputError(f"There is no {field}. Write the base model's name or folder there.")
    return ModelFiles.find(name, field, revision or "")
