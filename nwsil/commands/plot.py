"""Draws the learning curves and quality-diversity curves of several runs together."""

import argparse

from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a text or synthetic run's workdir")
    parser.add_argument("--out", default=".", metavar="DIR", help="the folder for the PNG files")


def run(options: argparse.Namespace) -> None:
    from nwsil.tasks.free.sweeps import draw

    for path in draw(list(map(expand_home, options.runs)), expand_home(options.out)):
        show(str(path))
