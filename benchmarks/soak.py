"""Kills runs at random moments, resumes each, and compares it with an unbroken run, bit for bit.

python -m benchmarks.soak [--kills=30]

Every second SIGKILL is aimed at the writing of a checkpoint. The runs are tiny, on the demo set,
and forked from one process, so that they need not import their libraries again.
"""

import argparse
import collections
import importlib
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from nwsil.main import main as train

_FIELDS = {
    "data.dir": "demo",
    "data.max_eval_images": 16,
    "model.embedding_size": 16,
    "model.hidden_size": 24,
    "model.dropout": 0.1,
    "log_every": 15,
    "checkpoint_every": 20,
    "mle.steps": 100,
    "mle.batch_size": 8,
    "mle.validate_every": 40,
    "wsil.steps": 100,
    "wsil.batch_size": 4,
    "wsil.max_inputs": 40,
    "wsil.validate_every": 40,
}
_SAVES = 10
_FORK = multiprocessing.get_context("fork")


def start(folder: Path) -> multiprocessing.process.BaseProcess:
    def run() -> None:
        with open(f"{folder}.log", "a") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        flags = [f"--config.{name}={value}" for name, value in _FIELDS.items()]
        sys.exit(train(["--config=coco_wsil:quick", f"--workdir={folder}", *flags]))

    process = _FORK.Process(target=run)
    process.start()
    return process


def finish(folder: Path) -> float:
    began, process = time.monotonic(), start(folder)
    process.join()
    if process.exitcode:
        sys.exit(Path(f"{folder}.log").read_text())
    return time.monotonic() - began


def outcome(folder: Path) -> dict[str, object]:
    """All that a run leaves, less its timings."""
    import orbax.checkpoint as ocp

    def untimed(text: str) -> object:
        return json.loads(text, object_hook=lambda x: {k: x[k] for k in x if k != "seconds"})

    found = {"results": untimed((folder / "results.json").read_text())}
    for phase in ("mle", "wsil"):
        for path in (folder / phase).glob("*.json*"):
            lines = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
            found[f"{phase}/{path.name}"] = list(map(untimed, lines))
        for item in ("state", "best"):
            arrays = ocp.StandardCheckpointer().restore(folder / phase / "checkpoints/100" / item)
            found |= {f"{phase}/{item}/{name}": array.tobytes() for name, array in arrays.items()}
    return found


def kill(folder: Path, seconds: float, save: int) -> str:
    """Kills during that save, or if it is 0 after `seconds`. Says where the run was."""
    process, seen = start(folder), set()
    while save and len(seen) < save and process.is_alive():
        seen |= set(folder.glob("*/checkpoints/.*.partial"))
        time.sleep(0.002)
    process.join(seconds)
    process.kill()
    process.join()
    if not process.exitcode:
        return ""
    if any(folder.glob("*/checkpoints/.*.partial")):
        return "during a save"
    return next((f"in {x}" for x in ("wsil", "mle") if (folder / x).exists()), "before training")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in (
        "nwsil.config",
        "nwsil.training.run",
    ):
        importlib.import_module(name)

    with tempfile.TemporaryDirectory() as scratch:
        root, rng, moments = Path(scratch), random.Random(options.seed), []
        finish(root / "compiling")
        duration = finish(root / "unbroken")
        while len(moments) < options.kills:
            folder, aimed = root / f"killed-{rng.getrandbits(32)}", len(moments) % 2
            seconds = rng.uniform(0, 0.03 if aimed else duration)
            if moment := kill(folder, seconds, aimed * rng.randint(1, _SAVES)):
                finish(folder)
                moments.append((folder, moment))
        expected = outcome(root / "unbroken")  # Only now: JAX must not start before a fork.
        faults = [moment for folder, moment in moments if outcome(folder) != expected]
    print(f"Kills: {dict(collections.Counter(moment for _, moment in moments))}")
    print(f"{len(moments) - len(faults)} of {len(moments)} runs ended as the unbroken one did.")
    sys.exit(f"They differ after kills {faults}." if faults else 0)


if __name__ == "__main__":
    main()
