"""How a captioner's inputs were made, so that new ones can be made in the same way."""

from pathlib import Path
from typing import NamedTuple

from nwsil.data.io.files import check_version, read_json, write_json
from nwsil.errors import InputError

_FILE, _VERSION = "inputs.json", 2  # Version 1 names none, and its extractor has no checksum.
EXTRACTOR_FILE = "extractor.json"


class Extractor(NamedTuple):
    """A pretrained model of images, and the side of its grid of features: 1 if they are pooled.

    A run that read the photographs itself has the `checksum` of the model's weights.
    """

    model: str
    grid: int
    checksum: str = ""

    @property
    def has_summary(self) -> bool:
        """Whether a vector of the whole image comes before the grid's, as it does in such a run."""
        return bool(self.checksum)

    @property
    def recorded(self) -> dict[str, str | int]:
        return {name: value for name, value in self._asdict().items() if value}

    @classmethod
    def beside(cls, features: Path) -> "Extractor | None":
        """What made a folder of features, if `nwsil features` did."""
        path = features / EXTRACTOR_FILE
        return cls.parse(read_json(path), path) if path.exists() else None

    @classmethod
    def parse(cls, content: object, path: Path) -> "Extractor":
        match content:
            case {"model": str(model), "grid": int(grid), **rest} if grid > 0:
                return cls(model, grid, str(rest.get("checksum", "")))
        raise InputError(f"{path} is not as nwsil wrote it. Restore it.")


class InputFormat(NamedTuple):
    """Features of `width` numbers or, if that is 0, tags with these `labels`."""

    labels: tuple[str, ...]
    width: int = 0
    extractor: Extractor | None = None

    @property
    def has_summary(self) -> bool:
        return bool(self.extractor and self.extractor.has_summary)

    def save(self, folder: Path) -> None:
        content = self._asdict() | {"extractor": self.extractor and self.extractor.recorded}
        version = {"format_version": _VERSION} if self.has_summary else {}
        write_json(folder / _FILE, version | content)

    @classmethod
    def load(cls, folder: Path) -> "InputFormat":
        path = folder / _FILE
        if isinstance(content := read_json(path), dict):
            check_version(path, content.get("format_version", 1), _VERSION)
        match content:
            case {"labels": list(labels), "width": int(width), "extractor": extractor} if (
                width >= 0 and all(isinstance(label, str) for label in labels)
            ):
                return cls(tuple(labels), width, extractor and Extractor.parse(extractor, path))
        raise InputError(f"{path} is not as nwsil wrote it. Restore it.")
