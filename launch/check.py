"""Installs nwsil and its test tools into .venv, then runs the linters and the tests.

Arguments go to pytest.
"""

import os
import subprocess
import sys

from environment import ROOT, programs

# One more than the cores, as tests also wait: for downloads, for the disk and for other processes.
_WORKERS = min((os.cpu_count() or 1) + 1, 4)
# Left to itself, xdist would end with the files of one long test each.
_IN_PARALLEL = [f"--numprocesses={_WORKERS}", "--dist=loadfile", "--no-loadscope-reorder"]
_CHECKS = [
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["lint-imports", "--no-logo"],
    ["mypy"],
    ["pytest", *_IN_PARALLEL, *sys.argv[1:]],
]

if __name__ == "__main__":
    # Tests start many interpreters, and each would compile JAX's sources anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Else each call of a compiled program pays for its scratch memory page by page.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    folder = programs("[test]", by_pip="torch==2.13.0")
    running = [subprocess.Popen([folder / name, *rest], cwd=ROOT) for name, *rest in _CHECKS]
    failed = [" ".join(check) for check, one in zip(_CHECKS, running, strict=True) if one.wait()]
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)
