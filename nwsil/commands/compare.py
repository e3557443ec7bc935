"""Sets runs or files of outputs side by side, and tests each against the first."""

import argparse
import functools
import json
from pathlib import Path

from nwsil.commands import options as shared
from nwsil.commands.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SYSTEM ... [--references FILE ...] [options]"
    shared.add_systems(parser)
    parser.add_argument("--metrics", default="", metavar="NAMES", help="such as CIDEr,BLEU or all")
    parser.add_argument("--examples", type=shared.positive, metavar="N", help="also show N outputs")
    shared.add_format(parser)
    shared.add_scoring(parser.add_argument_group("for files of outputs"), required=False)  # type: ignore[arg-type]


def run(options: argparse.Namespace) -> None:
    from nwsil.commands import scored_files
    from nwsil.data.outputs.alignment import Aligned
    from nwsil.errors import InputError
    from nwsil.evaluation.metrics.names import metric_names
    from nwsil.reports import comparison
    from nwsil.reports.systems import Outputs, output_files, outputs_of, read_systems
    from nwsil.tables import FORMATS

    wanted = [name.strip() for name in options.metrics.split(",") if name.strip()]
    references = scored_files.references(options)
    names = ["default" if name == "all" else name for name in wanted] or comparison.HEADLINES[:4]
    scoring = scored_files.scoring(options, metric_names(names) if references else [])

    @functools.cache
    def texts_of(path: Path) -> Aligned:
        if not references:
            raise InputError(f"{path} is a file of outputs, so it needs --references.")
        return scored_files.aligned(options, [path], references)

    def read(path: Path) -> Outputs:
        aligned = texts_of(path)
        return outputs_of(path, aligned, scoring.sample(aligned), scoring.signature(aligned))

    scoring.expect(map(texts_of, output_files(options.systems)))
    systems = read_systems(options.systems, options.split or "", read)
    # A run stores the scores of its task. Any others are found from its outputs.
    if more := comparison.lacking(wanted, comparison.shared_metrics(systems)):
        systems = comparison.with_scores(systems, scored_files.scoring(options, more))
    if references and not systems[0].seeds[0].basis.startswith("nwsil:"):
        raise InputError(
            "A run has its own references. To use others, name its PHASE/test_outputs.json."
        )
    found = comparison.compare(systems, wanted)
    if options.format == "json":
        return show(json.dumps(found, indent=2))
    tables = comparison.comparison_tables(found)
    tables += [comparison.examples_table(systems, options.examples)] if options.examples else []
    show("\n\n".join(map(FORMATS[options.format], tables)))
