"""Each metric's correlation with people's scores, on three sets. No setting is chosen here.

python -m benchmarks.human_agreement FOLDER [--meteor] [--vectors NAME]

FOLDER holds thumb/judgements.jsonl, thumb/references.jsonl, stsb/test.csv and
flickr8k/expert.json.gz.
"""

import argparse
import csv
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import nwsil
from nwsil.data.io.files import read_json, read_json_lines, read_lines

_EXPERTS = 3
_METRICS = "BLEU-1,BLEU-4,ROUGE-L,CIDEr,Wasserstein,Wasserstein-IDF,Wasserstein-Pooled"


def columns(items: list[dict]) -> dict[str, np.ndarray]:
    return {name: np.array([item[name] for item in items]) for name in items[0] if name != "id"}


def correlation(ours: np.ndarray, people: np.ndarray, ranked: bool) -> str:
    """Of `[items, systems]` scores, with a 95% bootstrap interval over the items."""

    def of(rows: np.ndarray) -> float:
        sides = [side[rows].ravel() for side in (ours, people)]
        return np.corrcoef(stats.rankdata(sides, axis=1) if ranked else sides)[0, 1]

    draws = np.random.default_rng(0).integers(len(ours), size=(1000, len(ours)))
    low, high = np.quantile(list(map(of, draws)), [0.025, 0.975])
    return f"{of(np.arange(len(ours))):.3f} ({low:.2f} to {high:.2f})"


def kendall(ours: np.ndarray, people: np.ndarray) -> str:
    """Times 100, over every rating of `[items, raters]`, with an interval as in `correlation`."""

    def of(rows: np.ndarray) -> float:
        each = ours[rows].repeat(people.shape[1]), people[rows].ravel()
        return 100 * stats.kendalltau(*each, variant="c").statistic

    draws = np.random.default_rng(0).integers(len(ours), size=(200, len(ours)))
    low, high = np.quantile(list(map(of, draws)), [0.025, 0.975])
    return f"{of(np.arange(len(ours))):.1f} ({low:.1f} to {high:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--meteor", action="store_true", help="needs pycocoevalcap and Java")
    parser.add_argument("--vectors", help="in place of the default ones")
    options = parser.parse_args()
    metrics, thumb = _METRICS + ",METEOR" * options.meteor, options.folder / "thumb"
    score = partial(nwsil.score, metrics=metrics, vectors=options.vectors)

    references = {x["seg_id"]: x["refs"] for x in read_json_lines(thumb / "references.jsonl")}
    judged = {(x["seg_id"], x["SYS"]): x for x in read_json_lines(thumb / "judgements.jsonl")}
    machines = sorted({system for _, system in judged} - {"Human"})
    order = [judged[image, system] for image in references for system in machines]
    groups = [references[x["seg_id"]] for x in order]
    captions = columns(score([x["hyp"] for x in order], groups).items)
    people = np.reshape([x["human_score"] for x in order], (len(references), -1))

    firsts, seconds, ratings = zip(
        *csv.reader(read_lines(options.folder / "stsb/test.csv")), strict=True
    )
    pairs = columns(score(firsts, seconds).items)

    images = read_json(options.folder / "flickr8k/expert.json.gz").values()
    rated = [(one, image["ground_truth"]) for image in images for one in image["human_judgement"]]
    experts = np.array([one["rating"] for one, _ in rated]).reshape(-1, _EXPERTS)
    rated = rated[::_EXPERTS]
    flickr = columns(score([one["caption"] for one, _ in rated], [x for _, x in rated]).items)

    print(f"{'':18}  THumB's machines, Pearson  STS-B test, Spearman  Flickr8k-Expert, tau-c")
    for name, values in captions.items():
        on_thumb = correlation(values.reshape(people.shape), people, ranked=False)
        on_pairs = correlation(pairs[name], np.array(ratings, float), ranked=True)
        print(f"{name:18}  {on_thumb:25}  {on_pairs}  {kendall(flickr[name], experts)}")


if __name__ == "__main__":
    main()
