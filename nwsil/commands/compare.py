"""Sets runs or files of outputs side by side, and tests each against the first."""

import argparse
import json
from functools import partial

from nwsil.commands import options as shared
from nwsil.commands.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_systems(parser)
    parser.add_argument("--metrics", default="", metavar="NAMES", help="such as CIDEr,BLEU or all")
    parser.add_argument("--examples", type=shared.positive, metavar="N", help="also show N outputs")
    shared.add_format(parser)
    shared.add_scoring(parser.add_argument_group("for files of outputs"), required=False)  # type: ignore[arg-type]


def run(options: argparse.Namespace) -> None:
    from nwsil.data.outputs.texts import REFERENCE_FIELDS, read_texts
    from nwsil.errors import InputError
    from nwsil.evaluation.caption_metrics import metric_names
    from nwsil.evaluation.scoring import Scoring
    from nwsil.reports import comparison
    from nwsil.reports.systems import read_systems
    from nwsil.tables import FORMATS

    wanted = [name.strip() for name in options.metrics.split(",") if name.strip()]
    references = [read_texts(path, REFERENCE_FIELDS) for path in options.references]
    names = ["default" if name == "all" else name for name in wanted] or comparison.HEADLINES[:4]
    names = metric_names(names) if references else []
    scoring = Scoring(names, options.idf, options.vectors, not options.no_tokenize)
    read = partial(
        comparison.scored_file, references=references, scoring=scoring, subset=options.subset
    )
    systems = read_systems(options.systems, options.split or "", read)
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
