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
    add = parser.add_argument
    add("--idf", metavar="TABLE", help="IDF from nwsil score --save-idf")
    add(
        "--vectors",
        metavar="FILE",
        help="fastText or GloVe text, or a Hugging Face model",
    )
    add("--language", default="", metavar="CODE", help="such as zh (default: from the text)")


def add_scoring(parser: argparse.ArgumentParser, *, required: bool) -> None:
    add = parser.add_argument
    add(
        "--references",
        nargs="+",
        action="extend",
        default=[],
        type=source,
        required=required,
        metavar="FILE",
        help="JSON, a table, or text with a reference on each line",
    )
    add("--subset", action="store_true", help="allow items without an output")
    add("--no-tokenize", action="store_true", help="split at spaces alone")
    add("--lowercase", action="store_true", help="sacreBLEU and chrF ignore case")
    add("--stem", action="store_true", help="rouge1, rougeL and the like compare stems")
    add("--hypothesis-column", default="", metavar="A", help="the field of the outputs")
    add(
        "--reference-column",
        default="",
        metavar="A",
        help="those of the references, with commas between",
    )
    add("--separator", default="", metavar="MARK", help="between references in one cell")
    add("--id-column", default="", metavar="A[,B]", help="of both, or of each in turn")
    add("--by-position", action="store_true", help="pair the items by their order, not by any id")
    add_meaning(parser)
    add("--encoder", metavar="MODEL", help="for Sentence-Similarity (default: all-MiniLM-L6-v2)")
    add("--language-model", metavar="LM", help="for Perplexity (default: SmolLM2-135M)")


def add_systems(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="a run, a phase, a file of outputs, or NAME=PATH,PATH for seeds",
    )
    parser.add_argument("--split", choices=["val", "test"], help="of runs (default: test)")


def add_format(parser: argparse.ArgumentParser) -> None:
    choices = ["table", "markdown", "latex", "json"]
    parser.add_argument("--format", choices=choices, default="table")
    parser.add_argument(  # As the other commands spell it.
        "--json", dest="format", action="store_const", const="json", help=argparse.SUPPRESS
    )
