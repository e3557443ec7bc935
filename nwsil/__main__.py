"""`nwsil COMMAND`, or `python -m nwsil COMMAND`."""

import argparse
import sys
from collections.abc import Sequence

from nwsil.commands import plot
from nwsil.commands.terminal import exit_status

_COMMANDS = {"plot": plot}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nwsil", epilog="To train, run python -m nwsil.main --config=FILE."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(own)
    options = parser.parse_args(arguments)
    return exit_status(lambda: _COMMANDS[options.command].run(options))


if __name__ == "__main__":
    sys.exit(main())
