"""Encoding photographs from their files, beside transformers on the same cores.

python -m benchmarks.image_encoding FOLDER [--model NAME] [--images 16]

Both read the files, resize them and run the model in float32, four images at a time. The
differences are from transformers' result, and from its result in float64.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

_BATCH = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    import torch
    import transformers
    from PIL import Image

    from benchmarks import harness
    from nwsil.data.images.photographs import images_in
    from nwsil.tasks.captions.encoders import find_encoder

    paths, ours = images_in(options.folder)[: options.images], find_encoder(options.model, 7)
    model = transformers.AutoModel.from_pretrained(options.model).eval()
    is_dino, model = model.config.model_type == "dinov2", getattr(model, "vision_model", model)
    kind = transformers.BitImageProcessorPil if is_dino else transformers.SiglipImageProcessorPil
    processor = kind.from_pretrained(options.model)

    @torch.inference_mode()
    def of_batch(batch: list[Path]) -> Any:
        pixels = processor(list(map(Image.open, batch)), return_tensors="pt")["pixel_values"]
        found = model(pixels.to(model.dtype))
        patches = found.last_hidden_state[:, is_dino:].mT
        grid = patches.unflatten(2, (round(patches.shape[2] ** 0.5), -1))
        cells = torch.nn.functional.adaptive_avg_pool2d(grid, 7).flatten(2).mT
        return torch.cat([found.pooler_output[:, None], cells], 1).numpy()

    def theirs() -> np.ndarray:
        return np.concatenate(
            [of_batch(paths[n : n + _BATCH]) for n in range(0, len(paths), _BATCH)]
        )

    calls = {"nwsil": lambda: np.stack(list(ours.features(paths))), "transformers": theirs}
    found = {name: call() for name, call in calls.items()}
    times = harness.milliseconds(calls, options.rounds)
    for name, values in times.items():
        print(f"{name:13}{harness.spread(values / len(paths), 0)} ms an image")
    print(f"{harness.spread(times['transformers'] / times['nwsil'], 2)} times as fast.")
    print(f"The largest difference is {np.abs(np.subtract(*found.values())).max():.1e}.")
    model.double()
    exact = theirs()
    for name, features in found.items():
        print(f"{name} is within {np.abs(features - exact).max():.1e} of float64.")


if __name__ == "__main__":
    main()
