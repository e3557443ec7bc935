"""The flags that `train` and `preview` share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from nwsil.config_files import split_name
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
    from nwsil.config import recorded_run

    path, variant = split_name(options.config)
    name = "-".join(filter(None, [Path(path).stem, variant]))
    usual = recorded_run(options.config) or Path("runs", name)
    check_reachable(folder := expand_home(options.workdir or usual))
    return folder
