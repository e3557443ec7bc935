"""Where a captioner looked for each word of its captions, for the report."""

import base64
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.data.batches import Ragged
from nwsil.data.tokenizers.reversible import BOUNDARY
from nwsil.models.top_down import TopDown
from nwsil.tasks.captions.encoders import Encoder
from nwsil.tasks.captions.pipeline import CaptionPipeline

_THUMBNAIL = (192, 192)


def thumbnail(encoder: Encoder, path: Path) -> str:
    """A JPEG in base 64, of the image as its encoder saw it, so that the grid fits it."""
    from PIL import Image

    picture = Image.fromarray(encoder.preprocessing.levels(path)).resize(_THUMBNAIL)
    picture.save(content := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()


def gazes(
    pipeline: CaptionPipeline, parameters: PyTree, inputs: PyTree, captions: Sequence[np.ndarray]
) -> list[list[dict[str, Any]]]:
    """Each caption's words, with their attention to each cell. Only `top_down` has any."""
    is_spread = pipeline.is_sharded and jax.process_count() > 1  # Only the first host is here.
    if not isinstance(model := pipeline.model, TopDown) or is_spread:
        return [[] for _ in captions]
    special = pipeline.vocabulary.special
    read = Ragged.of([[special.start, *ids[:-1]] for ids in captions])
    tokens, _ = read.padded(np.arange(len(captions)), read.lengths.max())
    attend = jax.jit(lambda own, *rest: model.apply({"params": own}, *rest, method="attention_to"))
    weights = np.asarray(attend(devices.joined(parameters), inputs, tokens), float)
    return [_by_word(pipeline, *row) for row in zip(captions, weights, strict=True)]


def _by_word(pipeline: CaptionPipeline, ids: np.ndarray, weights: np.ndarray) -> list[dict]:
    """A word of several subwords has their mean."""
    spellings = pipeline.vocabulary.decode(ids)
    is_first = (
        not n or not pipeline.tokenizer or x[0] == BOUNDARY for n, x in enumerate(spellings)
    )
    edges = [*itertools.compress(itertools.count(), is_first), len(spellings)]
    return [
        {"word": pipeline.text(ids[a:b]), "cells": weights[a:b].mean(0).round(3).tolist()}
        for a, b in itertools.pairwise(edges)
    ]
