"""Submits a Slurm job that requeues itself until it ends. Other arguments go to nwsil.main.

python launch/slurm.py --nodes=2 --gpus-per-node=4 --config=coco_wsil:paper --workdir=SHARED/run

Run it with the Python that has nwsil, on a file system that the nodes share.
"""

import argparse
import shlex
import shutil
import subprocess
import sys

_NOTICE_SECONDS = 120
_STOPPED = 143  # nwsil's status after SIGTERM.


def script(options: argparse.Namespace, training: list[str]) -> str:
    # JAX gives each task one GPU, by its number on the node.
    settings = [
        "--job-name=nwsil",
        f"--nodes={options.nodes}",
        f"--ntasks-per-node={options.gpus_per_node or 1}",
        *[f"--gpus-per-node={options.gpus_per_node}"] * bool(options.gpus_per_node),
        f"--cpus-per-task={options.cpus_per_task}",
        f"--time={options.time}",
        f"--signal=TERM@{_NOTICE_SECONDS}",
        "--requeue",
        "--open-mode=append",
        *map(shlex.quote, options.sbatch),
    ]
    step = ["srun", f"--cpus-per-task={options.cpus_per_task}", "--kill-on-bad-exit=1"]
    lines = [
        "#!/bin/sh",
        *(f"#SBATCH {setting}" for setting in settings),
        shlex.join([*step, sys.executable, "-m", "nwsil.main", "--distributed", *training]),
        "status=$?",
        f'if [ "$status" = {_STOPPED} ]; then scontrol requeue "$SLURM_JOB_ID"; fi',
        'exit "$status"',
    ]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--nodes", type=int, default=1, metavar="N")
    parser.add_argument("--gpus-per-node", type=int, default=1, metavar="N", help="0 for CPUs")
    parser.add_argument("--cpus-per-task", type=int, default=4, metavar="N")
    parser.add_argument("--time", default="24:00:00", help="of each turn in the queue")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="--sbatch=--partition=gpu"
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the script")
    options, training = parser.parse_known_args()
    if options.dry_run:
        print(f"sbatch <<'SCRIPT'\n{script(options, training)}SCRIPT")
        return 0
    if not shutil.which("sbatch"):
        parser.error("there is no sbatch here. Run this on the cluster, or add --dry-run.")
    return subprocess.run(["sbatch"], input=script(options, training), text=True).returncode


if __name__ == "__main__":
    sys.exit(main())
