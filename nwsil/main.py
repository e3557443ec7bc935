"""Trains and evaluates: python -m nwsil.main --config=configs/coco_wsil.py"""

import argparse
import contextlib
import signal
import sys
from collections.abc import Sequence

from nwsil.commands.run_flags import overrides_in, workdir_of
from nwsil.commands.terminal import exit_status, show
from nwsil.errors import InputError
from nwsil.training.preemption import STOPPED, Preemption

_INTERRUPTED = 128 + signal.SIGINT


def main(
    arguments: Sequence[str] | None = None,
    name: str = "python -m nwsil.main",
    owns_process: bool = False,
) -> int:
    """Returns the exit status: 2 for bad input, 1 for a failure, and 128 plus a signal's number."""
    options, rest = _parser(name).parse_known_args(arguments)
    preemption = Preemption()
    with preemption.listening(owns_process=owns_process):
        status = exit_status(lambda: _train(options, rest, preemption, owns_process), STOPPED)
        if status == _INTERRUPTED and preemption.signal:
            status = 128 + preemption.signal
        # At a normal exit JAX waits for its compiler, and for other hosts, which may have died.
        waits = preemption.signal or options.distributed or options.coordinator
        if status and owns_process and waits:
            preemption.leave(status)
    return status


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name,
        usage="%(prog)s --config=FILE[:VARIANT] [--workdir=DIR] [--config.FIELD=VALUE ...]",
        description="Trains a text generator and scores it. The same workdir resumes.",
        epilog="--config.FIELD=VALUE overrides any field, as in --config.wsil.steps=500.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", required=True, help="a file, a name such as coco_wsil:quick, or RUN/run.json"
    )
    parser.add_argument("--workdir", help="a folder, or gs://BUCKET/NAME (default: runs/CONFIG)")
    parser.add_argument("--print-config", action="store_true", help="show every field and exit")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--distributed", action="store_true", help="on a TPU pod, or under Slurm")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="elsewhere: process 0's address")
    hosts.add_argument("--processes", type=int, metavar="N", help="how many there are")
    hosts.add_argument("--process-id", type=int, metavar="I", help="which this is, from 0")
    return parser


def _train(
    options: argparse.Namespace, flags: list[str], preemption: Preemption, owns_process: bool
) -> None:
    overrides = overrides_in(flags)
    # Imported late, so that --help and a mistyped flag answer at once.
    from nwsil.config import check_config, load_config

    cluster = _cluster(options)
    config = load_config(options.config, overrides)
    experiment = check_config(config)
    if options.print_config:
        print(config, end="")
        return

    from nwsil.reports.summary import summary
    from nwsil.runs import hosts
    from nwsil.trainer import train_experiment
    from nwsil.training.compilation import announce_devices, start_quickly
    from nwsil.training.cores import use_cores

    folder = workdir_of(options)
    joins = bool(options.distributed or options.coordinator)
    start_quickly(several_processes=joins)
    if owns_process and not joins:
        experiment = experiment._replace(run=use_cores(experiment.run, experiment.phases.values()))
    with hosts.connected(hosts.Cluster(*cluster)) if joins else contextlib.nullcontext():
        announce_devices(experiment.run.layout, experiment.run.precision)
        results = train_experiment(experiment, folder, preemption)
        if hosts.is_first():
            show(summary(results.content, results.examples))


def _cluster(options: argparse.Namespace) -> tuple[str | None, int | None, int | None]:
    address, count, index = cluster = options.coordinator, options.processes, options.process_id
    if cluster != (None, None, None) and (
        None in cluster or not 0 <= index < count or not address.rpartition(":")[2].isdecimal()
    ):
        raise InputError(
            "Give --coordinator=HOST:PORT, --processes=N and --process-id together, with an id "
            "from 0 to N - 1."
        )
    return cluster


if __name__ == "__main__":
    sys.exit(main(owns_process=True))
