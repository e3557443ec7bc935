"""Reads filled sheets back: means, intervals and agreement between raters."""

import argparse
import json

from nwsil.commands import options as shared
from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", type=expand_home, metavar="KEY", help="the key.json of nwsil sheet")
    parser.add_argument("sheets", nargs="+", type=expand_home, metavar="SHEET", help="one a rater")
    shared.add_format(parser)


def run(options: argparse.Namespace) -> None:
    from nwsil.reports.ratings import rating_tables, summarise
    from nwsil.tables import FORMATS

    summary = summarise(options.key, options.sheets)
    if options.format == "json":
        return show(json.dumps(summary, indent=2))
    show("\n\n".join(map(FORMATS[options.format], rating_tables(summary))))
