"""A photograph on the page, and where a model looked in it for each word."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nwsil.reports.markup import Markup, tag

_DARKEST = 215  # Of 255: how much covers a cell that got no attention.


def photograph(picture: Mapping[str, Any], title: str) -> Markup:
    return tag("img", src=_jpeg(picture), alt=title, class_="photograph")


def gaze(picture: Mapping[str, Any], label: str) -> list[Markup]:
    """The photograph once for each word, lit where the model attended. It may have no words."""
    figures = [
        tag(
            "figure",
            tag("img", src=_shade(word["cells"]), alt=""),
            tag("figcaption", str(word["word"])),
        )
        for word in picture["words"]
    ]
    behind = f"--photograph: url({_jpeg(picture)})"
    note = tag("p", f"Where {label} looked for each word:", class_="note")
    return [note, tag("aside", figures, class_="gaze", style=behind)] if figures else []


def _jpeg(picture: Mapping[str, Any]) -> str:
    """Decoded and encoded again, so that the stored text can be nothing but data."""
    return data_address("jpeg", base64.b64decode(picture["jpeg"], validate=True))


def _shade(cells: Sequence[float]) -> str:
    """A pixel for each cell, which the browser spreads smoothly over the photograph."""
    from PIL import Image

    weights = np.array(cells, float).reshape(math.isqrt(len(cells)), -1)
    cover = _DARKEST * (1 - weights / max(weights.max(), 1e-9))
    shade = Image.fromarray(np.dstack([0 * cover, cover]).astype(np.uint8))
    shade.save(content := io.BytesIO(), "PNG")
    return data_address("png", content.getvalue())


def data_address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
