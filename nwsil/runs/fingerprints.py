"""`fingerprints.json`: digests of all that a run's results depend on, besides its settings."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nwsil.data.io.digests import file_digest
from nwsil.data.io.files import read_versioned, write_json
from nwsil.errors import InputError, intact, logger

_FILE, _FORMAT_VERSION = "fingerprints.json", 1
TRAIN, VAL, TEST = "the training split", "the validation split", "the test split"
SPLIT_PARTS = {"train": TRAIN, "val": VAL, "test": TEST}


class Fingerprints(NamedTuple):
    """Each maps a name to a digest.

    Attributes:
      parts: of the data as it was read, so that moving or compressing a file changes nothing.
      files: of the files that it came from. They only help to name the one that changed.
      code: of the files of the user's models and rewards.
    """

    parts: dict[str, str]
    files: dict[str, str]
    code: dict[str, str]

    @classmethod
    def load(cls, folder: Path) -> "Fingerprints | None":
        if not (path := folder / _FILE).exists():
            return None
        with intact(path):
            fields = read_versioned(path, _FORMAT_VERSION)
            return cls(*(dict(fields[name]) for name in cls._fields))

    def save(self, folder: Path) -> None:
        write_json(folder / _FILE, {"format_version": _FORMAT_VERSION} | self._asdict())

    def check(
        self, folder: Path, same_training: bool, tested: bool, cure: str, misreading: str
    ) -> None:
        """The test split may change until it is `tested`. The first release stored no file.

        `misreading` is any other message, for splits that changed though their files did not.
        """
        stored = self.load(folder) or self
        parts = [TRAIN] * (not same_training) + _changed(stored.parts, self.parts)
        if parts := [part for part in dict.fromkeys(parts) if tested or part != TEST]:
            files = ", ".join(_changed(stored.files, self.files))
            is_read_anew = stored is not self and not files and {*parts} & {*SPLIT_PARTS.values()}
            if misreading and is_read_anew and stored.files.keys() & self.files.keys():
                raise InputError(misreading)
            raise InputError(
                f"{folder} was trained on other data: {' and '.join(parts)} changed"
                f"{f', in {files}' * bool(files)}. {cure}"
            )
        # The file may hold a config too, or a fault may have been mended, so this is no refusal.
        for name in _changed(stored.code, self.code):
            logger.warning(
                "%s has changed since this run last trained, and is used as it is now.", name
            )


def file_digests(paths: Iterable[Path]) -> dict[str, str]:
    """By name. Hugging Face's splits all have a `metadata` file, so it goes with its folder's."""
    names = {path: f"{path.parent.name}/" * path.name.startswith("metadata.") for path in paths}
    return {folder + path.name: file_digest(path) for path, folder in sorted(names.items())}


def _changed(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name, digest in now.items() if before.get(name, digest) != digest]
