"""Scores outputs against references: BLEU, ROUGE-L, CIDEr-D and Wasserstein."""

import argparse
import json

from nwsil.commands import options as shared
from nwsil.commands.terminal import check_spared, show
from nwsil.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hypotheses",
        nargs="+",
        action="extend",
        default=[],
        type=shared.source,
        metavar="FILE",
        help="COCO results, JSON lines or text, or - for standard input. Each further file "
        "gives every item one more output",
    )
    shared.add_scoring(parser, required=True)
    parser.add_argument(
        "--metrics",
        default="default",
        metavar="NAMES",
        help="such as BLEU,CIDEr or default,METEOR (default: all but METEOR and SPICE)",
    )
    parser.add_argument("--per-item", metavar="FILE", help="write each item's scores as JSON lines")
    parser.add_argument("--save-idf", metavar="TABLE", help="store the references' IDF")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    from nwsil.data.io.storage import write_atomically
    from nwsil.data.outputs.alignment import align, reference_groups
    from nwsil.data.outputs.texts import OUTPUT_FIELDS, REFERENCE_FIELDS, read_texts
    from nwsil.evaluation.caption_metrics import metric_names
    from nwsil.evaluation.scoring import Scoring

    if not options.hypotheses and not options.save_idf:
        raise InputError("Name the outputs to score with --hypotheses FILE.")
    check_spared([*options.hypotheses, *options.references], options.per_item, options.save_idf)
    names = metric_names(options.metrics)
    scoring = Scoring(names, options.idf, options.vectors, not options.no_tokenize)
    references = [read_texts(path, REFERENCE_FIELDS) for path in options.references]
    if options.save_idf:
        scoring.idf_table(list(reference_groups(references).values())).save(options.save_idf)
    if not options.hypotheses:
        return show(options.save_idf)
    outputs = [read_texts(path, OUTPUT_FIELDS) for path in options.hypotheses]
    scores = scoring.scores(align(outputs, references, options.subset))
    if options.per_item:
        write_atomically(options.per_item, "".join(json.dumps(x) + "\n" for x in scores.items))
    if options.json:
        return show(json.dumps(scores._asdict() | {"items": len(scores.items)}, indent=2))
    lines = (f"{name:{max(map(len, names))}}  {x:6.2f}" for name, x in scores.metrics.items())
    show("\n".join([*lines, scores.signature]))
