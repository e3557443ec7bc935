"""Where a run's data is. Data that the user named is never replaced by other data."""

import os
from pathlib import Path

from nwsil.data.io.storage import expand_home, is_remote
from nwsil.errors import InputError, logger

SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "dev", "validation"), "test": ("test",)}
SPLITS = tuple(SPLIT_NAMES)
_LISTED = 12


def names_demo(directory: str) -> bool:
    return directory == "demo" and not os.path.isdir(directory)


def data_folder(directory: str, name: str) -> Path | None:
    """`directory`, else `$NWSIL_DATA/name`. None if it is "demo", or if neither is given."""
    if names_demo(directory):
        return None
    if directory:
        folder, cure = expand_home(directory), "Correct data.dir, or set it to demo."
    elif root := os.environ.get("NWSIL_DATA"):
        folder = expand_home(root) / name
        cure = f"NWSIL_DATA must name the folder that holds {name}/. Or set data.dir."
    else:
        return None
    if is_remote(folder):
        raise InputError(f"The data {folder} is in a bucket. Copy or mount it on each host.")
    if not os.path.isdir(folder):
        problem = "is a file, not a folder" if os.path.exists(folder) else "does not exist"
        raise InputError(f"The data folder {folder} {problem}. {cure}")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"Cannot read {folder}. Check its permissions.")
    return folder


def demo_notice(notice: str, directory: str) -> str:
    """A demo set's notice, with a warning at once if the user did not ask for that set."""
    if not directory:
        notice += " No data was named (data.dir or NWSIL_DATA)."
        logger.warning(notice)
    return notice


def offline_setting() -> str:
    """The value of NWSIL_OFFLINE if it forbids downloads, and else nothing."""
    value = os.environ.get("NWSIL_OFFLINE", "")
    return "" if value.strip().lower() in ("0", "false", "no", "off", "") else value


def name_of(path: Path) -> str:
    return Path(os.path.abspath(str(path))).name


def find_file(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, plain or gzipped."""
    paths = (folder / f"{name}{suffix}" for name in names for suffix in ("", ".gz"))
    return next((path for path in paths if path.exists()), None)


def find_split(folder: Path, split: str, suffix: str) -> Path | None:
    return find_file(folder, *(f"{stem}.{suffix}" for stem in SPLIT_NAMES[split]))


def listing(folder: Path) -> str:
    """What a folder holds, for a message about what it lacks."""
    present = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    return ", ".join(present[:_LISTED]) + (", ..." if len(present) > _LISTED else "") or "nothing"
