"""Writes a fine-tuned run as a folder that transformers loads, or its adapter for PEFT."""

import argparse

from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home
from nwsil.training.preemption import Preemption


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its phases'")
    parser.add_argument(
        "--out", required=True, type=expand_home, metavar="FOLDER", help="new, or empty"
    )
    parser.add_argument("--adapter", action="store_true", help="write LoRA alone, and not merged")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        default="",
        help="(default: the base's, and float32 for an adapter)",
    )


def run(options: argparse.Namespace) -> None:
    from nwsil.tasks.export import export

    with Preemption().listening(owns_process=False):  # So that SIGTERM too leaves nothing behind.
        export(options.run, options.out, adapter=options.adapter, dtype=options.dtype)
    show(f"Wrote {options.out}. Its tokenizer's apply_chat_template makes the run's prompt.")
