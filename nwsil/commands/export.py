"""Writes a fine-tuned run as a folder that transformers loads, with LoRA merged."""

import argparse

from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its phases'")
    parser.add_argument(
        "--out", required=True, type=expand_home, metavar="FOLDER", help="a new one"
    )


def run(options: argparse.Namespace) -> None:
    from nwsil.tasks.export import export

    export(options.run, options.out)
    show(f"Wrote {options.out}. Its tokenizer's apply_chat_template makes the run's prompt.")
