"""Lists the configs that ship with nwsil, or prints one to start your own from."""

import argparse
from pathlib import Path

from nwsil.commands.terminal import emit, show
from nwsil.config_files import find_config, shipped_configs, split_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="such as coco_wsil")


def run(options: argparse.Namespace) -> None:
    if options.name:
        return emit(Path(find_config(split_name(options.name)[0])).read_text("utf-8"))
    for name, path in shipped_configs().items():
        summary = path.read_text("utf-8").partition("\n")[0].strip('"')
        show(f"{name:17} {summary}")
