"""Writing what `extraction` finds, in the formats that the trainer reads. Both writers resume."""

import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nwsil.data.images import extraction
from nwsil.data.images.feature_files import bare_id
from nwsil.data.images.input_format import EXTRACTOR_FILE, Extractor
from nwsil.data.io.files import read_json_lines, write_json
from nwsil.data.io.storage import write_atomically
from nwsil.data.outputs.alignment import examples
from nwsil.errors import InputError

_SAVE_EVERY = 200


def write_features(
    images: Mapping[str, Path],
    folder: Path,
    extractor: Extractor,
    maker: Callable[[Extractor], Callable[[Sequence[Path]], Iterable[np.ndarray]]],
) -> None:
    """`ID.npy` for each image. One that is there, and newer than its image, is kept."""
    made_by = Extractor.beside(folder)
    if made_by != extractor and (folder.is_file() or any(folder.glob("[!.]*.np[yz]"))):
        other = f"features of {made_by.model}, grid {made_by.grid}" if made_by else "other content"
        raise InputError(f"{folder} has {other}. Choose another --out.")
    features = maker(extractor)
    write_json(folder / EXTRACTOR_FILE, extractor.recorded)
    places = ((folder / f"{name}.npy", image) for name, image in images.items())
    due = {x: image for x, image in places if not x.exists() or _changed(x) < _changed(image)}
    for path, regions in zip(due, features(list(due.values())), strict=True):
        np.save(content := io.BytesIO(), regions)
        write_atomically(path, content.getvalue())


def _changed(path: Path) -> float:
    return path.stat().st_mtime


def write_tags(
    images: Mapping[str, Path],
    path: Path,
    model: str,
    threshold: float,
    captions: Mapping[str, Sequence[str]] | None,
) -> None:
    """A JSON line for each image. With `captions`, the file is a split of a training set."""
    if captions is not None:
        captions = {bare_id(name): texts for name, texts in captions.items()}
        if lacking := [name for name in images if name not in captions]:
            raise InputError(f"The captions lack {examples(lacking)}. Add them, by file name.")
    detector = {"model": model, "threshold": threshold}
    records = _earlier_tags(path, detector)
    detect = extraction.detector(model, threshold)

    def save() -> None:
        write_atomically(path, "".join(json.dumps(one) + "\n" for one in records.values()))

    try:
        for number, (name, image) in enumerate(tqdm(images.items(), unit="image", disable=None), 1):
            if name not in records:
                objects = [box._asdict() for box in detect(image)]
                records[name] = {"id": name, "objects": objects, "detector": detector}
                if number % _SAVE_EVERY == 0:
                    save()
            if captions:
                records[name]["captions"] = captions[name]
    finally:
        if records:
            save()


def _earlier_tags(path: Path, detector: dict) -> dict[str, dict]:
    records = list(read_json_lines(path)) if path.exists() else []
    if not all(
        isinstance(x, dict) and x.get("detector") == detector and "id" in x for x in records
    ):
        raise InputError(f"{path} was not made with this detector. Choose another --out.")
    return {str(record["id"]): record for record in records}
