"""Where a run's data is. Data that the user named is never replaced by other data."""

import os
import re
from pathlib import Path

from nwsil.data.io.storage import expand_home, is_remote
from nwsil.errors import InputError, logger

SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "dev", "validation"), "test": ("test",)}
SPLITS = tuple(SPLIT_NAMES)
_SPLIT_OF = {word: split for split, words in SPLIT_NAMES.items() for word in words}
_SPLIT_OF |= {"training": "train", "restval": "train", "validate": "val", "development": "val"}
_SPLIT_OF |= {"eval": "val", "testing": "test", "evaluation": "test"}
_RUN_FILE = re.compile(r"(run|results|fingerprints|pretrained|inputs|token\w+|\w*vocabulary)\.json")
_LISTED = 12


def split_named(word: object) -> str | None:
    """The split that a record, a sheet or a file means by this word."""
    return _SPLIT_OF.get(str(word).strip().lower())


def data_files(folder: Path, deep: bool = True) -> list[Path]:
    """All that could be data: none that is hidden, such as a Mac's `._` files, or a run's own.

    Two levels of folders are enough for what Hugging Face ships: `NAME/train/0000.parquet`.
    """
    files, is_run = [], (folder / "run.json").exists()
    places = [folder]
    for _ in range(3 if deep else 1):
        shown = [x for place in places for x in place.glob("[!.~_]*")]
        files += [x for x in shown if x.is_file() and not (is_run and _RUN_FILE.fullmatch(x.name))]
        places = [x for x in shown if x.is_dir() and not _is_written_by_a_run(x)]
    return sorted(files)


def _is_written_by_a_run(folder: Path) -> bool:
    is_phase = (folder / "log.jsonl").exists() and (folder / "tensorboard").exists()
    return is_phase or any((folder / name).exists() for name in ("run.json", ".lock"))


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
