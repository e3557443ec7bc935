"""Exports blinded, shuffled CSV sheets for people to rate outputs on."""

import argparse

from nwsil.commands import options as shared
from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_systems(parser)
    parser.add_argument("--out", required=True, type=expand_home, metavar="DIR")
    number = {"type": shared.positive, "metavar": "N"}
    parser.add_argument("--items", default=100, help="outputs of each system (100)", **number)  # type: ignore[arg-type]
    parser.add_argument("--raters", default=3, help="sheets to write (3)", **number)  # type: ignore[arg-type]
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="picks and shuffles (0)")


def run(options: argparse.Namespace) -> None:
    from nwsil.reports.rating_sheet import write_sheets
    from nwsil.reports.systems import plain_outputs, read_systems

    systems = read_systems(options.systems, options.split or "", plain_outputs)
    *sheets, key = write_sheets(
        systems, options.out, items=options.items, raters=options.raters, seed=options.seed
    )
    show("\n".join(map(str, sheets)))
    show(f"Give each rater one sheet, and not the key. Then run: nwsil ratings {key} SHEET...")
