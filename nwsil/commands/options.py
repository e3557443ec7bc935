"""Flags that several commands share."""

import argparse
from pathlib import Path

from nwsil.data.io.files import STANDARD_INPUT
from nwsil.data.io.storage import expand_home


def source(text: str) -> Path:
    return STANDARD_INPUT if text == "-" else expand_home(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_meaning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--idf", metavar="TABLE", help="IDF from nwsil score --save-idf")
    parser.add_argument("--vectors", metavar="FILE", help="fastText or GloVe word vectors, as text")


def add_scoring(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "--references",
        nargs="+",
        action="extend",
        default=[],
        type=source,
        required=required,
        metavar="FILE",
        help="COCO annotations, JSON lines, or text files with a reference on each line",
    )
    parser.add_argument("--subset", action="store_true", help="allow items without an output")
    parser.add_argument("--no-tokenize", action="store_true", help="split at spaces alone")
    add_meaning(parser)


def add_systems(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="a run, a phase, a file of outputs, or NAME=PATH,PATH for one system's seeds",
    )
    parser.add_argument("--split", choices=["val", "test"], help="of runs (default: test)")


def add_format(parser: argparse.ArgumentParser) -> None:
    choices = ["table", "markdown", "latex", "json"]
    parser.add_argument("--format", choices=choices, default="table")
    parser.add_argument(
        "--json", dest="format", action="store_const", const="json", help="as --format=json"
    )
