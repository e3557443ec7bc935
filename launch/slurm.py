"""Submits a Slurm job that requeues itself until it ends. Other arguments go to nwsil.main.

python launch/slurm.py --nodes=2 --gpus-per-node=4 --config=coco_wsil:paper --workdir=SHARED/run

Run it with the Python that has nwsil, on a file system that the nodes share. It checks the config,
the workdir and the data first, so that no job waits in the queue only to fail.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import preflight

_NOTICE_SECONDS = 120
_OF_ONE_NODE = ("/tmp", "/var/tmp", "/dev/shm")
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


def check(options: argparse.Namespace, training: list[str]) -> None:
    from nwsil.commands.run_flags import workdir_of
    from nwsil.errors import InputError

    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--workdir")
    run, fields = parser.parse_known_args(training)
    config = [f"--config={run.config}", *fields]
    if options.dry_run:
        preflight.check(config, None, reads_data=False)
        return
    workdir = str(workdir_of(run))
    if "://" not in workdir:
        folder = Path(workdir).absolute()
        if options.nodes > 1 and any(map(folder.is_relative_to, _OF_ONE_NODE)):
            raise InputError(f"Each node has its own {workdir}. Name a --workdir that they share.")
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
        if not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write in {nearest}. Name another --workdir.")
    preflight.check(config, workdir)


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
    if not options.dry_run and not shutil.which("sbatch"):
        parser.error("there is no sbatch here. Run this on the cluster, or add --dry-run.")
    preflight.with_nwsil()
    with preflight.one_message():
        check(options, training)
    if options.dry_run:
        print(f"sbatch <<'SCRIPT'\n{script(options, training)}SCRIPT")
        return 0
    return subprocess.run(["sbatch"], input=script(options, training), text=True).returncode


if __name__ == "__main__":
    sys.exit(main())
