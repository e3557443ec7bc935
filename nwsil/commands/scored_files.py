"""What `score` and `compare` make of the flags of `options.add_scoring`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from nwsil.data.outputs.alignment import Aligned, align
from nwsil.data.outputs.texts import OUTPUT_FIELDS, REFERENCE_FIELDS, Texts, read_texts
from nwsil.evaluation.judges.panel import JudgeModels
from nwsil.evaluation.scoring import Scoring


def scoring(options: argparse.Namespace, names: Sequence[str]) -> Scoring:
    how = not options.no_tokenize, options.language, options.lowercase
    judges = JudgeModels.of(options.encoder, options.language_model)
    return Scoring(names, options.idf, options.vectors, *how, judges)


def references(options: argparse.Namespace) -> list[Texts]:
    columns = options.reference_column, options.id_column.split(",")[-1].strip()
    return [read_texts(path, REFERENCE_FIELDS, *columns) for path in options.references]


def aligned(options: argparse.Namespace, paths: Sequence[Path], truths: Sequence[Texts]) -> Aligned:
    columns = options.hypothesis_column, options.id_column.split(",")[0].strip()
    outputs = [read_texts(path, OUTPUT_FIELDS, *columns) for path in paths]
    if options.id_column:  # Then no other field has a say.
        outputs = [
            x._replace(entries=[one._replace(record={}) for one in x.entries]) for x in outputs
        ]
    return align(outputs, truths, options.subset, options.by_position)
