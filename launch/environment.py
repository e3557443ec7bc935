"""The checkout's own virtual environment, made and filled on first use."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_FOLDER = ROOT / ".venv"


def check_python() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"error: nwsil needs Python 3.11 or newer, not {sys.version.split()[0]}.")


def programs(extras: str = "", by_pip: str = "") -> Path:
    """The environment's folder of programs, with nwsil and `extras`, such as "[test]", in it.

    pip first tries the requirement `by_pip`, as its settings may name a smaller build of it.
    """
    check_python()
    folder = _FOLDER / ("Scripts" if os.name == "nt" else "bin")
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = _FOLDER / f"installed-nwsil{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return folder

    print(f"Installing nwsil{extras} into {_FOLDER}.", file=sys.stderr)
    if not any(folder.glob("pip*")):
        venv.create(_FOLDER, with_pip=True)
    pip = [folder / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    pip, project = [*pip, "--disable-pip-version-check"], ["-e", f"{ROOT}{extras}"]
    uv = [folder / "uv", "pip", "install", "--quiet", "--python", folder / "python"]
    if by_pip:
        _succeeds([*pip, "--no-deps", by_pip])
    # uv takes a fraction of pip's time, but does not know the mirrors in pip's settings.
    if not (_succeeds([*pip, "uv"]) and _succeeds([*uv, *project])) and not _succeeds(
        [*pip, *project]
    ):
        sys.exit("error: pip could not install nwsil. Its reason is above.")
    stamp.write_text(wanted)
    return folder


def _succeeds(command: list) -> bool:
    return subprocess.run(command).returncode == 0
