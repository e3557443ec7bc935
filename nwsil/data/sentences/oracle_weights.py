"""The weights of the synthetic benchmark's oracle: from a seed, or from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.images.feature_files import read_archive
from nwsil.data.io.location import data_folder, demo_notice, listing
from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError
from nwsil.schema import bounded

_GATES = ("input", "forget", "cell", "output")
_SIZE = 32
_SEEDED_NOTICE = (
    "The oracle is made from a seed, so these scores are not comparable with published ones."
)


@dataclass(frozen=True)
class OracleSettings:
    dir: str = ""
    file: str = ""
    seed: int = bounded(0, at_least=0, below=2**31)
    words: int = bounded(5000, at_least=2)
    sentences: int = bounded(10_000, at_least=1)


class OracleWeights(NamedTuple):
    """An LSTM whose gates are `[x, h] @ gates + gates_bias`: input, forget, cell and output."""

    embedding: np.ndarray
    gates: np.ndarray
    gates_bias: np.ndarray
    logits: np.ndarray
    logits_bias: np.ndarray


def load_oracle(settings: OracleSettings) -> tuple[OracleWeights, str, str]:
    """The weights, their name and a notice: from a file or folder, or else from the seed."""
    if settings.file:
        path = expand_home(settings.file)
    elif folder := data_folder(settings.dir, "oracle"):
        found = sorted(path for path in folder.glob("*.npz") if not path.name.startswith("."))
        if len(found) != 1:
            raise InputError(
                f"{folder} must hold one .npz file of weights, and holds {listing(folder)}. "
                "Set config.data.file, or config.data.dir=demo for an oracle made from a seed."
            )
        path = found[0]
    else:
        notice = demo_notice(_SEEDED_NOTICE, settings.dir)
        return random_oracle(settings.seed, settings.words), f"oracle {settings.seed}", notice
    return read_oracle(path), f"oracle {path.stem}", ""


def random_oracle(seed: int, words: int) -> OracleWeights:
    """Standard normal weights and 32 units, as in Yu et al. (2017)."""
    rng = np.random.RandomState(seed)  # Unlike `default_rng`, the same in every NumPy.
    shapes = _shapes(words, _SIZE, _SIZE)
    return _joined({name: rng.standard_normal(shape) for name, shape in shapes.items()})


def read_oracle(path: Path) -> OracleWeights:
    arrays = read_archive(path, "the oracle's weights")
    if missing := [name for name in _shapes(0, 0, 0) if name not in arrays]:
        raise InputError(f"{path} lacks the array(s) {', '.join(missing)}. Add them.")
    words, width = (*arrays["embedding"].shape, 0, 0)[:2]
    for name, shape in _shapes(words, width, arrays["b_input"].size).items():
        array = arrays[name]
        if array.shape != shape or not array.size:
            raise InputError(
                f"{path}: {name} has the shape {array.shape}, but embedding and b_input "
                f"call for {shape}. Save the weights of one LSTM, for x @ W + h @ U + b."
            )
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise InputError(f"{path}: {name} must hold finite numbers. Save it again.")
    return _joined(arrays)


def _shapes(words: int, width: int, units: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"embedding": (words, width)}
    for gate in _GATES:
        shapes |= {f"W_{gate}": (width, units), f"U_{gate}": (units, units), f"b_{gate}": (units,)}
    return shapes | {"W_logits": (units, words), "b_logits": (words,)}


def _joined(arrays: dict[str, np.ndarray]) -> OracleWeights:
    gates = np.block([[arrays[f"{side}_{gate}"] for gate in _GATES] for side in "WU"])
    bias = np.concatenate([arrays[f"b_{gate}"] for gate in _GATES])
    weights = arrays["embedding"], gates, bias, arrays["W_logits"], arrays["b_logits"]
    return OracleWeights(*(array.astype(np.float32) for array in weights))
