"""`nwsil COMMAND`, or `python -m nwsil COMMAND`."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from nwsil import __version__
from nwsil.commands.terminal import exit_status
from nwsil.main import main as train
from nwsil.training.preemption import Preemption

_COMMANDS = {
    "configs": "list the shipped configs, or print one",
    "preview": "show what a run's model will be fed, without training",
    "study": "tune, train and compare several systems over several seeds",
    "generate": "caption, translate, restyle or sample with a trained run",
    "export": "write a fine-tuned run as a folder that transformers loads",
    "score": "score outputs against references",
    "compare": "set systems side by side, with intervals and tests",
    "report": "write an HTML page about some runs",
    "explain": "draw the transport plan between two sentences",
    "plot": "draw quality against diversity, for runs without inputs",
    "features": "turn images into tags or features",
    "sheet": "export blinded sheets for human raters",
    "ratings": "read filled sheets back",
}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "train":
        return train(rest, "nwsil train", owns_process=arguments is None)
    if name not in _COMMANDS:
        _overview().parse_args([name])  # It exits, with the help, the version or an error.
    # Commands import their work late, so that --help answers at once.
    command = importlib.import_module(f"nwsil.commands.{name}")
    parser = argparse.ArgumentParser(
        f"nwsil {name}", description=command.__doc__, allow_abbrev=False
    )
    command.add_arguments(parser)
    if getattr(command, "TAKES_FIELDS", False):  # --config.FIELD=VALUE
        options, fields = parser.parse_known_args(rest)
        options.fields = fields
    else:
        options = parser.parse_intermixed_args(rest)
    status = exit_status(lambda: command.run(options))
    if status == 128 + signal.SIGINT and arguments is None:
        Preemption().leave(status)  # A normal exit would wait for the compiler.
    return status


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nwsil",
        description="Trains and scores text generators with losses that know about meaning.",
        epilog="Try: nwsil train --config=coco_wsil:quick. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"nwsil {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in ({"train": "train a generator and score it"} | _COMMANDS).items():
        commands.add_parser(name, help=summary)
    return parser


if __name__ == "__main__":
    sys.exit(main())
