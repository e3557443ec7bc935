"""What the launchers check on this machine, before they send anything to a cluster."""

import argparse
import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from environment import ROOT, programs


class Checked(NamedTuple):
    """A run that can start: its config with all overrides, and the user's files that it reads."""

    config: Any
    read: set[Path]
    modules: list[Path]


def with_nwsil() -> None:
    """Starts this script again in the checkout's environment, if this Python lacks nwsil."""
    if not importlib.util.find_spec("ml_collections") or not importlib.util.find_spec("nwsil"):
        python = str(programs() / "python")
        os.execv(python, [python, *sys.argv])


@contextlib.contextmanager
def one_message() -> Iterator[None]:
    """Ends the launcher as the trainer ends on bad input."""
    from nwsil.errors import InputError, StorageError, messages_shown

    try:
        with messages_shown(sys.stderr):
            yield
    except (InputError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def check(training: list[str], workdir: str | None, *, reads_data: bool = True) -> Checked:
    """Checks the trainer's flags and config; and with `reads_data`, its data and any `workdir`."""
    import jax

    from nwsil.commands.run_flags import overrides_in
    from nwsil.config import check_config, load_config
    from nwsil.data.io.digests import watching_reads
    from nwsil.data.io.storage import check_reachable, expand_home
    from nwsil.trainer import check_start

    jax.config.update("jax_platforms", "cpu")  # A login node's GPU is not ours to take.
    sys.path.insert(0, os.getcwd())  # As `python -m nwsil.main` has it.
    parser = argparse.ArgumentParser(usage="%(prog)s ... --config=FILE", allow_abbrev=False)
    parser.add_argument("--config", required=True)
    options, fields = parser.parse_known_args(training)
    config = load_config(options.config, overrides_in(fields))
    experiment = check_config(config)
    with watching_reads() as read:
        if reads_data:
            folder = expand_home(workdir) if workdir else None
            if folder:
                check_reachable(folder)
            check_start(experiment, folder)
    return Checked(config, {Path(os.path.abspath(path)) for path in read}, _users_modules())


def check_bucket(workdir: str) -> None:
    """Whether a run that is there can resume is for the workers to say, as its paths are theirs."""
    from nwsil.data.io.storage import check_reachable, expand_home
    from nwsil.runs.workdir import check_unused

    folder = expand_home(workdir)
    check_reachable(folder)
    if not (folder / "run.json").exists():
        check_unused(folder)


def _users_modules() -> list[Path]:
    """The modules in the working folder that the config and its plugins have imported."""
    files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    ours = [ROOT / "nwsil", ROOT / "launch", Path(sys.prefix), Path(sys.base_prefix)]
    paths = (Path(file).resolve() for file in files if file and os.path.isfile(file))
    return sorted(
        path
        for path in paths
        if path.is_relative_to(Path.cwd().resolve())
        and not any(path.is_relative_to(place.resolve()) for place in ours)
    )
