"""Trains every system of a study with every seed, and compares them. The same command resumes."""

import argparse
import contextlib
import sys
from pathlib import Path

from nwsil.commands import options as shared
from nwsil.commands.terminal import check_spared, show
from nwsil.data.io.storage import check_reachable, expand_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=expand_home, metavar="FILE", help="the study, as TOML")
    parser.add_argument("--workdir", default="runs/studies", help="studies may share one")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_assignment,
        metavar="FIELD=VALUE",
        help="a config field of every system, such as data.dir=FOLDER",
    )
    parser.add_argument(
        "--only", action="append", default=[], metavar="SYSTEM", help="these alone, in this order"
    )
    parser.add_argument("--out", metavar="FILE", help="every number (default: WORKDIR/STUDY.json)")
    shared.add_format(parser)


def run(options: argparse.Namespace) -> None:
    from nwsil.data.io.files import json_text, write_json
    from nwsil.reports.comparison import comparison_tables
    from nwsil.studies.conduct import conduct
    from nwsil.studies.plan import read_study
    from nwsil.studies.store import Store
    from nwsil.tables import FORMATS
    from nwsil.training.compilation import announce_devices, start_quickly
    from nwsil.training.preemption import Preemption

    study = read_study(options.study, dict(options.set)).only(options.only)
    check_spared([options.study], options.out)
    check_reachable(folder := expand_home(options.workdir))
    start_quickly()
    first = next(iter(study.systems.values()))[0].experiment.run
    announce_devices(first.layout, first.precision)
    # Only the result goes to standard output, so that it can be piped.
    progress = contextlib.redirect_stdout(sys.stderr)
    with (preemption := Preemption()).listening(owns_process=False), progress:
        found = conduct(study, Store(folder, preemption, study.shared_phase, study.tuning_seed))
    for system in found["comparison"]["systems"]:  # So that the file can be published.
        system["sources"] = ["/".join(Path(source).parts[-3:]) for source in system["sources"]]
    write_json(expand_home(options.out or folder / f"{options.study.stem}.json"), found)
    if options.format == "json":
        return show(json_text(found))
    show("\n\n".join(map(FORMATS[options.format], comparison_tables(found["comparison"]))))


def _assignment(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not FIELD=VALUE")
    return field.removeprefix("config."), value
