"""Finding a config: the user's own file, or one that ships with nwsil."""

import os
import re
from pathlib import Path

from nwsil.errors import InputError


def shipped_configs() -> dict[str, Path]:
    """By name. A wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def find_config(name: str) -> str:
    """The file `name`, or else the shipped config called `NAME`, `NAME.py` or `configs/NAME.py`."""
    if os.path.isfile(path := os.path.expanduser(name)):
        return path
    shipped = shipped_configs()
    if Path(name).parent in (Path(), Path("configs")) and Path(name).stem in shipped:
        return str(shipped[Path(name).stem])
    raise InputError(
        f"The config file {name} does not exist. These ship with nwsil: {', '.join(shipped)}."
    )


def split_name(name: str) -> tuple[str, str]:
    """`FILE:variant` as its two parts. The colon of a Windows drive separates nothing."""
    match = re.fullmatch(r"(.+):(\w*)", name)
    return (match[1], match[2]) if match else (name, "")
