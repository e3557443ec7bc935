"""From an image's file to the pixels that an encoder takes, as transformers' processors do it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nwsil.data.images.photographs import check_pixels, read_image
from nwsil.data.pretrained.files import ModelFiles
from nwsil.errors import InputError

_LANCZOS, _BICUBIC = 1, 3  # As Pillow and transformers number them.
_LONGEST_EDGE = 4096


def image_settings(files: ModelFiles) -> dict[str, Any]:
    """Those of a model's image processor, which transformers 5 may save inside its processor's."""
    own = files.settings("preprocessor_config.json")
    return own or files.settings("processor_config.json").get("image_processor", {})


class Preprocessing(NamedTuple):
    """An image is stretched to `size`; or scaled to a `shortest_edge`, and its centre is cut out.

    With a `longest_edge` it is scaled to that before it is stretched, as SmolVLM's processor does.
    The model then takes `(level * scale - mean) / deviation`.
    """

    size: tuple[int, int]  # Height and width.
    shortest_edge: int = 0
    resample: int = _BICUBIC
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    deviation: tuple[float, ...] = (0.5, 0.5, 0.5)
    longest_edge: int = 0

    @classmethod
    def of(cls, fields: Mapping[str, Any], name: str) -> "Preprocessing":
        """From the `preprocessor_config.json` of the model `name`."""
        match fields:
            case {
                "size": {"shortest_edge": int(edge)},
                "crop_size": {"height": int(height), "width": int(width)},
                "do_center_crop": True,
            } if edge >= max(height, width):
                found = cls((height, width), edge)
            case {"size": {"height": int(height), "width": int(width)}} if not fields.get(
                "do_center_crop"
            ):
                found = cls((height, width))
            case {
                "max_image_size": {"longest_edge": int(side)},
                "size": {"longest_edge": int(edge)},
            }:
                edge = min(edge, _LONGEST_EDGE) * bool(fields.get("do_resize", True))
                found = cls((side, side), resample=_LANCZOS, longest_edge=edge)
            case _:
                raise InputError(
                    f"{name} has no preprocessor_config.json that gives all images one size. "
                    "Save the model's image processor beside it."
                )
        is_normalised = fields.get("do_normalize", True)
        return found._replace(
            resample=fields.get("resample", found.resample),
            scale=fields.get("rescale_factor", found.scale)
            if fields.get("do_rescale", True)
            else 1,
            mean=tuple(np.ravel(fields.get("image_mean", 0.5) if is_normalised else 0).tolist()),
            deviation=tuple(
                np.ravel(fields.get("image_std", 0.5) if is_normalised else 1).tolist()
            ),
        )

    def levels(self, path: Path) -> np.ndarray:
        """`[height, width, 3]` bytes."""
        image, (height, width) = read_image(path, whole=True), self.size
        if self.longest_edge:
            image = image.resize(_with_longest_edge(*image.size, self.longest_edge), self.resample)
        across, down = width, height
        if self.shortest_edge:
            across, down = (self.shortest_edge * side // min(image.size) for side in image.size)
            check_pixels(across, down, path)
        top, left = (down - height) // 2, (across - width) // 2
        resized = image.resize((across, down), self.resample)
        return np.asarray(resized.crop((left, top, left + width, top + height)))


def _with_longest_edge(width: int, height: int, edge: int) -> tuple[int, int]:
    """The other side is even, unless it is 1."""
    other = int(edge / (width / height) if width >= height else edge * (width / height))
    other = max(other + other % 2, 1)
    return (edge, other) if width >= height else (other, edge)
