"""Trains and evaluates: python -m nwsil.main --config=configs/coco_wsil.py"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from nwsil.commands.terminal import exit_status, show
from nwsil.config_files import split_name
from nwsil.errors import InputError

_FIELD = "--config."


def main(arguments: Sequence[str] | None = None, name: str = "python -m nwsil.main") -> int:
    """Returns the exit status: 2 for bad input, 1 for a run that failed."""
    parser = argparse.ArgumentParser(
        prog=name,
        usage="%(prog)s --config=FILE[:VARIANT] [--workdir=DIR] [--config.FIELD=VALUE ...]",
        description="Trains a text generator and scores it. The same workdir resumes.",
        epilog="--config.FIELD=VALUE overrides any field, as in --config.wsil.steps=500.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", required=True, help="a file, or a shipped one such as coco_wsil:quick"
    )
    parser.add_argument("--workdir", help="where the run is kept (default: runs/CONFIG)")
    parser.add_argument("--print-config", action="store_true", help="show every field and exit")
    options, rest = parser.parse_known_args(arguments)
    stopped = "Stopped. The same command resumes from the last checkpoint."
    return exit_status(lambda: _train(options, _overrides(rest)), stopped)


def _train(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    # Imported late, so that --help and a mistyped flag answer at once.
    from nwsil.config import check_config, load_config

    config = load_config(options.config, overrides)
    experiment = check_config(config)
    if options.print_config:
        print(config, end="")
        return

    from nwsil.training.run import run_phases
    from nwsil.training.summary import summary
    from nwsil.training.workdir import trained_run

    path, variant = split_name(options.config)
    name = "-".join(filter(None, [Path(path).stem, variant]))
    folder = Path(options.workdir or Path("runs", name)).expanduser()
    task = experiment.load_task(trained_run(folder, experiment.run.init_from))
    show(summary(*run_phases(task, *experiment, folder)))


def _overrides(arguments: Sequence[str]) -> dict[str, str]:
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if not name.startswith(_FIELD):
            raise InputError(f"Unknown argument {argument}. Set a field with {_FIELD}FIELD=VALUE.")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise InputError(f"{name} has no value. Write {name}=VALUE.")
        overrides[name.removeprefix(_FIELD)] = value
    return overrides


if __name__ == "__main__":
    sys.exit(main())
