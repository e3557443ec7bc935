"""Wasserstein-F on the sets that chose its constants, and with each constant changed in turn.

python -m benchmarks.choose_f FOLDER [NAME=VALUE[,NAME=VALUE] ...]

FOLDER holds realsumm/ and wmt19/. The rest is made from COCO's validation split:
  own     how often an image's held-out caption beats that of an image with like objects
  graded  Kendall's tau-c between a caption's score and how far its image has the same objects
  spoilt  the six kinds of `benchmarks.spoilt`, against the image's other captions
"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import stats

from benchmarks import human_agreement, spoilt
from benchmarks.choose_metric import unit
from nwsil.data.captions.load import load_caption_data
from nwsil.data.images.features import image_features
from nwsil.data.outputs.alignment import Aligned
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.vectors import VectorCache
from nwsil.evaluation.idf import IdfTable, word_idf
from nwsil.evaluation.measure import CutTexts, Measure
from nwsil.rewards import matching

_CHANGES = (
    "NEIGHBOURS=0.5 CROSSING=0 DENIAL=0 LEAST_IDF=0.01 LEAST_IDF=0.16 LEAST_TOPIC=1 SPREAD=2 "
    "LEAST_RECALL=1 MOST_RECALL=1.5"
)
_VECTORS = VectorCache()


@cache
def _cut(outputs: tuple[str, ...], references: tuple[tuple[str, ...], ...]) -> CutTexts:
    aligned = Aligned([], [[x] for x in outputs], list(map(list, references)))
    return CutTexts(aligned, WordRules.COCO)


def f_scores(
    outputs: Sequence[str], references: Sequence, table: IdfTable | None = None
) -> np.ndarray:
    groups = tuple((x,) if isinstance(x, str) else tuple(x) for x in references)
    found = Measure(_VECTORS, table).statistics(["Wasserstein-F"], _cut(tuple(outputs), groups))
    return found["Wasserstein-F"]


class Captions:
    def __init__(self) -> None:
        data = load_caption_data()
        self._images = data.splits["val"].captions
        self._table = word_idf([list(map(WordRules.COCO.words, x)) for x in self._images])
        self._trials = spoilt.trials(self._images)
        tags = image_features(data)["val"] > 0
        weighted = unit(tags * np.log(len(tags) / (1 + tags.sum(0))))
        self._likeness = weighted @ weighted.T + np.eye(len(tags))
        nearest = np.argsort(-self._likeness, kind="stable")
        self._rivals = nearest[:, :5]
        ranks = np.random.default_rng(0).integers([1, 1, 1], [150, 150, len(tags)], (len(tags), 3))
        self._graded = np.take_along_axis(nearest, ranks, 1)
        self._graded[::4, 0] = nearest[::4, 0]

    def _against_each_image(self, others: np.ndarray) -> np.ndarray:
        outputs = [self._images[other][0] for other in others.flat]
        references = [image[1:5] for image in self._images for _ in range(others.shape[1])]
        return f_scores(outputs, references, self._table).reshape(others.shape)

    def figures(self) -> list[float]:
        rivals = self._against_each_image(self._rivals)
        likeness = np.take_along_axis(self._likeness, self._graded, 1).round(1)
        graded = stats.kendalltau(self._against_each_image(self._graded), likeness, variant="c")
        references = [trial.references for trial in self._trials]
        before = f_scores([trial.original for trial in self._trials], references, self._table)
        after = f_scores([trial.spoilt for trial in self._trials], references, self._table)
        caught = spoilt.caught(self._trials, before, after, "others").values()
        return [100 * np.mean(rivals[:, :1] > rivals[:, 1:]), 100 * graded.statistic, *caught]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("changes", nargs="*", default=_CHANGES.split())
    options = parser.parse_args()
    captions = Captions()

    def score(*texts: Sequence) -> dict[str, np.ndarray]:
        return {"": f_scores(*texts)}

    print(f"{'':30} realsumm wmt19   own graded spoilt")
    for change in ["", *options.changes]:
        fields = (field.split("=") for field in change.split(",") if field)
        with mock.patch.dict(vars(matching), {name: float(value) for name, value in fields}):
            people = (
                human_agreement.summaries(options.folder, score, "realsumm", "human"),
                human_agreement.preferences(options.folder, score, "wmt19/pairs.jsonl.gz"),
            )
            figures = [x[""].split()[0] for x in people] + [f"{x:.1f}" for x in captions.figures()]
        print(f"{change or 'as it is':30}", *(f"{x:>6}" for x in figures), flush=True)


if __name__ == "__main__":
    main()
