"""Installs nwsil and its test tools into .venv, then runs the linters and the tests.

Arguments go to pytest.
"""

import os
import subprocess
import sys

from environment import ROOT, programs

_CHECKS = [
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["lint-imports"],
    ["mypy"],
    ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *sys.argv[1:]],
]

if __name__ == "__main__":
    # Tests start many interpreters, and each would compile JAX's sources anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    folder = programs("[test]")
    failed = [
        " ".join([name, *arguments])
        for name, *arguments in _CHECKS
        if subprocess.run([folder / name, *arguments], cwd=ROOT).returncode
    ]
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)
