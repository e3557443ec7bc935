"""Scores outputs against references: BLEU, ROUGE, CIDEr-D, sacreBLEU, Wasserstein and more."""

import argparse
import json

from nwsil.commands import options as shared
from nwsil.commands.terminal import check_spared, show
from nwsil.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --hypotheses FILE ... --references FILE ... [options]"
    parser.add_argument(
        "--hypotheses",
        nargs="+",
        action="extend",
        default=[],
        type=shared.source,
        metavar="FILE",
        help="JSON, a table or text, or - for standard input. Each further file "
        "gives every item one more output",
    )
    shared.add_scoring(parser, required=True)
    parser.add_argument(
        "--metrics",
        default="default",
        metavar="NAMES",
        help="such as default,sacreBLEU,chrF,rouge1,Distinct "
        "(default: BLEU, ROUGE-L, CIDEr, the Wasserstein ones)",
    )
    parser.add_argument("--per-item", metavar="FILE", help="write each item's scores as JSON lines")
    parser.add_argument("--save-idf", metavar="TABLE", help="store the references' IDF")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    from nwsil.commands import scored_files
    from nwsil.data.io.storage import write_atomically
    from nwsil.data.outputs.alignment import reference_groups
    from nwsil.data.outputs.pairing import with_item_ids
    from nwsil.evaluation.metrics.names import metric_names

    if not options.hypotheses and not options.save_idf:
        raise InputError("Name the outputs to score with --hypotheses FILE.")
    check_spared([*options.hypotheses, *options.references], options.per_item, options.save_idf)
    names = metric_names(options.metrics)
    scoring, references = scored_files.scoring(options, names), scored_files.references(options)
    if options.save_idf:
        groups = reference_groups(list(map(with_item_ids, references)))
        scoring.idf_table(list(groups.values())).save(options.save_idf)
    if not options.hypotheses:
        return show(options.save_idf)
    scores = scoring.scores(scored_files.aligned(options, options.hypotheses, references))
    if options.per_item:
        write_atomically(options.per_item, "".join(json.dumps(x) + "\n" for x in scores.items))
    if options.json:
        return show(json.dumps(scores._asdict() | {"items": len(scores.items)}, indent=2))
    lines = (f"{name:{max(map(len, names))}}  {x:6.2f}" for name, x in scores.metrics.items())
    show("\n".join([*lines, scores.signature]))
