"""Through PyTorch: DETR's objects, and the features of models that nwsil has no encoder for."""

import importlib.util
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.data.captions.records import LabelledBox
from nwsil.data.images.input_format import Extractor
from nwsil.data.images.photographs import read_image
from nwsil.errors import InputError

DETECTOR = "facebook/detr-resnet-50"
THRESHOLD = 0.8


def detector(name: str = DETECTOR, threshold: float = THRESHOLD) -> Callable[[Path], list]:
    """What finds an image's `LabelledBox`es, surest first."""
    processor, model = _pretrained(name, "AutoModelForObjectDetection")

    def detect(path: Path) -> list[LabelledBox]:
        outputs = model(**_pixels(processor, path, model))
        found = processor.post_process_object_detection(outputs, threshold=threshold)[0]
        order = found["scores"].argsort(descending=True)
        corners = found["boxes"][order].double().clamp(0, 1).cpu().numpy()
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        labels = [model.config.id2label[label] for label in found["labels"][order].tolist()]
        return list(map(LabelledBox, labels, map(tuple, boxes.round(4).tolist())))

    return detect


def feature_maker(extractor: Extractor) -> Callable[[Path], np.ndarray]:
    """What gives an image's `[grid * grid, dim]`: the last layer's places, averaged into cells."""
    processor, model = _pretrained(extractor.model, "AutoModel")
    if hasattr(model.config, "num_queries"):
        raise InputError(f"{extractor.model} is a detector. Use it for tags, or leave --model out.")
    model = getattr(model, "vision_model", model)

    def features(path: Path) -> np.ndarray:
        import torch

        places = model(_pixels(processor, path, model)["pixel_values"]).last_hidden_state[0]
        if places.ndim == 2:  # A Transformer's patches, after its few tokens for the whole image.
            side = math.isqrt(len(places))
            places = places[-side * side :].T.reshape(-1, side, side)
        cells = torch.nn.functional.adaptive_avg_pool2d(places.float(), extractor.grid)
        return cells.flatten(1).T.contiguous().cpu().numpy()

    return features


def _pixels(processor: Any, path: Path, model: Any) -> Any:
    # One image at a time: padding to a batch's largest would let its neighbours change its result.
    pixels = processor(
        np.array(read_image(path)), input_data_format="channels_last", return_tensors="pt"
    )
    return pixels.to(next(model.parameters()).device)


def _pretrained(name: str, kind: str) -> tuple[Any, Any]:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError(
            "Reading images needs nwsil's optional extra. In its checkout, run: "
            "pip install '.[images]'"
        )
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        # Safetensors alone: the older files are pickles.
        model = getattr(transformers, kind).from_pretrained(
            name, use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError, ImportError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"Cannot load the model {name}: {reason} Name a model of images on Hugging Face, or a "
            "folder with one, that has safetensors weights."
        ) from None
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return processor, model.to(device).eval().requires_grad_(False)
