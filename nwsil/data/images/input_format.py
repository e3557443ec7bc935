"""How a captioner's inputs were made, so that new ones can be made in the same way."""

from pathlib import Path
from typing import NamedTuple

from nwsil.data.io.files import read_json, write_json
from nwsil.errors import InputError

_FILE = "inputs.json"
EXTRACTOR_FILE = "extractor.json"


class Extractor(NamedTuple):
    """A pretrained model of images, and the side of its grid of features: 1 if they are pooled."""

    model: str
    grid: int

    @classmethod
    def beside(cls, features: Path) -> "Extractor | None":
        """What made a folder of features, if `nwsil features` did."""
        path = features / EXTRACTOR_FILE
        return cls.parse(read_json(path), path) if path.exists() else None

    @classmethod
    def parse(cls, content: object, path: Path) -> "Extractor":
        match content:
            case {"model": str(model), "grid": int(grid)} if grid > 0:
                return cls(model, grid)
        raise InputError(f"{path} is not as nwsil wrote it. Restore it.")


class InputFormat(NamedTuple):
    """Features of `width` numbers or, if that is 0, tags with these `labels`."""

    labels: tuple[str, ...]
    width: int = 0
    extractor: Extractor | None = None

    def save(self, folder: Path) -> None:
        extractor = self.extractor and self.extractor._asdict()
        write_json(folder / _FILE, self._asdict() | {"extractor": extractor})

    @classmethod
    def load(cls, folder: Path) -> "InputFormat":
        path = folder / _FILE
        match read_json(path):
            case {"labels": list(labels), "width": int(width), "extractor": extractor} if (
                width >= 0 and all(isinstance(label, str) for label in labels)
            ):
                return cls(tuple(labels), width, extractor and Extractor.parse(extractor, path))
        raise InputError(f"{path} is not as nwsil wrote it. Restore it.")
