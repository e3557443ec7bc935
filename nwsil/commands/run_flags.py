"""The flags that `train` and `preview` share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from nwsil.data.io.storage import check_reachable, expand_home
from nwsil.errors import InputError

FIELD = "--config."


def overrides_in(arguments: Sequence[str]) -> dict[str, str]:
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if not name.startswith(FIELD):
            raise InputError(f"Unknown argument {argument}. Set a field with {FIELD}FIELD=VALUE.")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise InputError(f"{name} has no value. Write {name}=VALUE.")
        overrides[name.removeprefix(FIELD)] = value
    return overrides


def workdir_of(options: argparse.Namespace) -> Path:
    from nwsil.config import default_workdir

    folder = expand_home(options.workdir) if options.workdir else default_workdir(options.config)
    check_reachable(folder)
    return folder
