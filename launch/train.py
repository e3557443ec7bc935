"""Installs nwsil into .venv, then runs `python -m nwsil.main` with this script's arguments."""

import os
import sys

from environment import programs

if __name__ == "__main__":
    python = programs() / "python"
    os.execv(python, [str(python), "-m", "nwsil.main", *sys.argv[1:]])
