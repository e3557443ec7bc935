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
    ["lint-imports", "--no-logo"],
    ["mypy"],
    ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *sys.argv[1:]],
]

if __name__ == "__main__":
    # Tests start many interpreters, and each would compile JAX's sources anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    folder = programs("[test]", by_pip="torch==2.13.0")
    running = [subprocess.Popen([folder / name, *rest], cwd=ROOT) for name, *rest in _CHECKS]
    failed = [" ".join(check) for check, one in zip(_CHECKS, running, strict=True) if one.wait()]
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)
