"""Times the trainer from its command to its first finished step, cold and then with a warm cache.

python -m benchmarks.first_step [CONFIG ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness


def seconds_to_first_step(config: str, cache: str) -> float:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    with tempfile.TemporaryDirectory() as workdir:
        flags = [f"--config={config}", f"--workdir={workdir}", "--config.log_every=1"]
        command, began = [sys.executable, "-m", "nwsil.main", *flags], time.perf_counter()
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as trainer:
            while not any(log.stat().st_size for log in Path(workdir).glob("*/log.jsonl")):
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
    options = parser.parse_args()
    for config in options.configs:
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds_to_first_step(config, cache) for _ in range(options.rounds + 1))
        print(f"{config}: {cold:.1f} s cold, {harness.spread(np.array(warm))} s warm")


if __name__ == "__main__":
    main()
