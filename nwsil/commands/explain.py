"""Draws the transport plans between two texts: the Wasserstein reward's, and Wasserstein-F's."""

import argparse

from nwsil.commands import options as shared
from nwsil.commands.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hypothesis", help="a text, in quotes")
    parser.add_argument("reference", help="another")
    parser.add_argument(
        "--out", default="plan.png", metavar="FILE", help="a .png, .svg or .pdf (plan.png)"
    )
    shared.add_meaning(parser)


def run(options: argparse.Namespace) -> None:
    from nwsil.reports.explanation import explain

    found = explain(
        options.hypothesis,
        options.reference,
        idf=options.idf,
        vectors=options.vectors,
        language=options.language,
    )
    found.save(options.out)
    show(f"{found}\n{options.out}")
