"""Times the trainer from its command to its first finished step, cold and then with a warm cache.

python -m benchmarks.first_step [CONFIG ...] [--set FIELD=VALUE]
python -m benchmarks.first_step CONFIG --compiling CHECKOUT   # a whole first run's compiling
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness


def _command(flags: list[str], workdir: str) -> list[str]:
    return [sys.executable, "-m", "nwsil.main", *flags, f"--workdir={workdir}"]


def seconds_compiling(flags: list[str], checkout: Path) -> tuple[float, float]:
    """XLA's seconds in a whole run with an empty cache, and the run's."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as workdir:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_LOG_COMPILES": "1"}
        command, began = _command(flags, workdir), time.perf_counter()
        done = subprocess.run(
            command, env=environment, cwd=checkout, capture_output=True, text=True, check=True
        )
    spans = set(re.findall(r"Finished XLA compilation of .* in (\S+) sec", done.stderr))
    return sum(map(float, spans)), time.perf_counter() - began


def seconds_to_first_step(flags: list[str], cache: str) -> float:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    with tempfile.TemporaryDirectory() as workdir:
        command, began = _command([*flags, "--config.log_every=1"], workdir), time.perf_counter()
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as trainer:
            while not any('"train"' in x.read_text() for x in Path(workdir).glob("*/log.jsonl")):
                if trainer.poll() is not None:
                    sys.exit(f"The trainer failed: {' '.join(command)}")
                time.sleep(0.05)
            seconds = time.perf_counter() - began
            trainer.kill()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["coco_wsil"], metavar="CONFIG")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--compiling", type=Path, metavar="CHECKOUT", help="beside this one")
    options = parser.parse_args()
    for config in options.configs:
        flags = [f"--config={config}", *(f"--config.{field}" for field in options.set)]
        if options.compiling:
            for checkout in (Path(__file__).parents[1], options.compiling):
                compiling, whole = seconds_compiling(flags, checkout)
                print(f"{config} in {checkout}: {compiling:.1f} s of {whole:.1f}", flush=True)
            continue
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds_to_first_step(flags, cache) for _ in range(options.rounds + 1))
        print(f"{config}: {cold:.1f} s cold, {harness.spread(np.array(warm))} s warm")


if __name__ == "__main__":
    main()
