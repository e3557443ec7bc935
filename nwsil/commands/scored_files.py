"""What `score` and `compare` make of the flags of `options.add_scoring`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from nwsil.data.outputs.alignment import Aligned, align, refuse_references_as_outputs
from nwsil.data.outputs.texts import OUTPUTS, REFERENCES, Texts, read_texts
from nwsil.evaluation.judges.panel import JudgeModels
from nwsil.evaluation.scoring import Scoring


def scoring(options: argparse.Namespace, names: Sequence[str]) -> Scoring:
    how = not options.no_tokenize, options.language, options.lowercase
    judges = JudgeModels.of(options.encoder, options.language_model)
    return Scoring(names, options.idf, options.vectors, *how, judges, stem=options.stem)


def references(options: argparse.Namespace) -> list[Texts]:
    columns = options.reference_column, options.id_column.split(",")[-1].strip()
    side = REFERENCES._replace(separator=options.separator)
    return [read_texts(path, side, *columns) for path in options.references]


def aligned(options: argparse.Namespace, paths: Sequence[Path], truths: Sequence[Texts]) -> Aligned:
    columns = options.hypothesis_column, options.id_column.split(",")[0].strip()
    outputs = [read_texts(path, OUTPUTS, *columns) for path in paths]
    for texts in () if options.hypothesis_column else outputs:
        refuse_references_as_outputs(texts, truths)
    if options.id_column:  # Then no other field has a say.
        outputs = [
            x._replace(entries=[one._replace(record={}) for one in x.entries]) for x in outputs
        ]
    return align(outputs, truths, options.subset, options.by_position)
