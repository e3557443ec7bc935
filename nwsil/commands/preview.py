"""Shows what a run's model will be fed. It neither trains nor loads any weights."""

import argparse
import sys

from nwsil.commands import options as shared
from nwsil.commands.run_flags import overrides_in, workdir_of
from nwsil.commands.terminal import emit, show
from nwsil.data.records.one_line import json_line
from nwsil.errors import messages_shown

TAKES_FIELDS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --config=FILE[:VARIANT] [--config.FIELD=VALUE ...] [options]"
    parser.add_argument("--config", required=True, help="as for nwsil train")
    parser.add_argument("--workdir", help="a run that would be resumed, for its own tokenizers")
    parser.add_argument(
        "--examples", type=shared.positive, default=3, metavar="N", help="how many (default: 3)"
    )
    parser.add_argument("--json", action="store_true", help="a line for each input of every split")


def run(options: argparse.Namespace) -> None:
    from nwsil.config import check_config, load_config, recorded_run
    from nwsil.data.io.location import SPLITS
    from nwsil.reports.preview import preview
    from nwsil.runs.workdir import past_of, start_of

    experiment = check_config(load_config(options.config, overrides_in(options.fields)))
    init_from, is_named = experiment.run.init_from, options.workdir or recorded_run(options.config)
    past = past_of(workdir_of(options), init_from) if is_named else start_of(init_from)
    # The log says which columns were taken, and that is part of what was asked for.
    with messages_shown(sys.stderr if options.json else sys.stdout):
        task = experiment.load_task(past)
    if not options.json:
        return show(preview(task, options.examples))
    for split in SPLITS:
        for fed in task.fed(split):
            emit(json_line({"split": split} | fed._asdict()) + "\n")
