"""Trains in several processes on this machine. Other arguments go to nwsil.main.

python launch/local.py --processes=2 --config=configs/coco_wsil.py:quick
"""

import argparse
import os
import shlex
import signal
import socket
import subprocess
import sys


def commands(options: argparse.Namespace, training: list[str]) -> list[tuple[dict, list[str]]]:
    """Each process's environment and arguments."""
    if not options.port:
        with socket.create_server(("127.0.0.1", 0)) as free:
            options.port = free.getsockname()[1]
    shared = [f"--coordinator=127.0.0.1:{options.port}", f"--processes={options.processes}"]
    found = []
    for number in range(options.processes):
        environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(options.devices)}
        if options.gpus:
            own = range(number * options.devices, (number + 1) * options.devices)
            environment = {"JAX_LOCAL_DEVICE_IDS": ",".join(map(str, own))}
        arguments = ["-m", "nwsil.main", *shared, f"--process-id={number}", *training]
        found.append((environment, [sys.executable, *arguments]))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--processes", type=int, default=2, metavar="N")
    parser.add_argument("--devices", type=int, default=1, metavar="N", help="of each process")
    parser.add_argument("--gpus", action="store_true", help="GPUs, not simulated CPU devices")
    parser.add_argument("--port", type=int, help="the coordinator's (default: a free one)")
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")
    options, training = parser.parse_known_args()
    if min(options.processes, options.devices) < 1:
        parser.error("--processes and --devices must be at least 1.")
    planned = commands(options, training)
    if options.dry_run:
        for environment, command in planned:
            print(*(f"{name}={value}" for name, value in environment.items()), shlex.join(command))
        return 0
    running = [subprocess.Popen(command, env=os.environ | own) for own, command in planned]

    def pass_on(number: int, frame: object) -> None:
        for process in running:
            process.send_signal(number)

    signal.signal(signal.SIGTERM, pass_on)
    signal.signal(signal.SIGINT, pass_on)
    statuses = [process.wait() for process in running]
    return next((128 - status if status < 0 else status for status in statuses if status), 0)


if __name__ == "__main__":
    sys.exit(main())
