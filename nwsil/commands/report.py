"""Writes one HTML page about some runs: scores, curves, outputs and the buffer."""

import argparse

from nwsil.commands import options as shared
from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home, write_atomically
from nwsil.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=expand_home, metavar="RUN", help="a run or a phase")
    parser.add_argument("--out", default="report.html", metavar="FILE", help="(report.html)")
    parser.add_argument(
        "--examples", type=shared.positive, default=8, metavar="N", help="outputs to show (8)"
    )


def run(options: argparse.Namespace) -> None:
    from nwsil.errors import intact
    from nwsil.reports.page import page
    from nwsil.runs.finished import FinishedRun

    if not options.out.lower().endswith((".html", ".htm")):
        raise InputError(f"--out is {options.out}. Name a file that ends in .html.")
    runs = list(map(FinishedRun.read, options.runs))
    with intact(", ".join(map(str, options.runs))):
        write_atomically(options.out, page(runs, options.examples))
    show(options.out)
