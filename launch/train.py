"""Installs nwsil into .venv, with a JAX for this machine's GPU or TPU, and trains.

Other arguments go to `python -m nwsil.main`.
"""

import argparse
import os
import signal
import subprocess
import sys

from environment import ROOT, check_python, programs


def detected() -> str:
    sys.path.insert(0, str(ROOT))
    from nwsil import accelerators

    found = accelerators.find()
    return found.extra if found else "cpu"


def main() -> int:
    parser = argparse.ArgumentParser(prog="launch/train.py", add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--accelerator",
        choices=["auto", "cpu", "cuda", "tpu"],
        default="auto",
        help="what to install JAX for, and to run on (default: what the machine has)",
    )
    options, training = parser.parse_known_args()
    check_python()
    if {"-h", "--help"} & set(training):
        print(parser.format_help(), flush=True)
    kind = options.accelerator
    if kind == "auto":
        kind = detected()
    elif kind == "cpu":  # The environment may have another JAX from an earlier run.
        os.environ["JAX_PLATFORMS"] = "cpu"
    python = str(programs("" if kind == "cpu" else f"[{kind}]") / "python")
    command = [python, "-m", "nwsil.main", *training]
    if sys.platform != "win32":
        os.execv(python, command)
    # There `execv` returns to the shell at once, and splits arguments at their spaces.
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the trainer too, which saves.
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
