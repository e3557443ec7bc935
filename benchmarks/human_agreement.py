"""Each metric's agreement with people. No setting is chosen here.

python -m benchmarks.human_agreement FOLDER [--metrics NAMES] [--vectors NAME] [--sets NAMES]

FOLDER holds thumb/judgements.jsonl and references.jsonl, stsb/test.csv and test.CODE.csv.gz,
flickr8k/expert.json.gz, summeval/ratings.jsonl.gz and demetr/critical.jsonl.gz.
"""

import argparse
import csv
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import nwsil
from nwsil.data.io.files import read_json, read_json_lines, read_lines

_EXPERTS = 3
_METRICS = "BLEU-1,BLEU-4,ROUGE-L,CIDEr,chrF,Wasserstein,Wasserstein-IDF,Wasserstein-Pooled"
_METRICS += ",Wasserstein-F"

Score = Callable[[Sequence[str], Sequence], dict[str, np.ndarray]]
"""From outputs and their references to each metric's score of each item."""


def scorer(metrics: str, vectors: str | None = None) -> Score:
    return lambda *texts: columns(nwsil.score(*texts, metrics=metrics, vectors=vectors).items)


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


def mean_of(values: np.ndarray, places: int) -> str:
    """With an interval as in `correlation`."""
    draws = np.random.default_rng(0).integers(len(values), size=(1000, len(values)))
    low, high = np.quantile(values[draws].mean(1), [0.025, 0.975])
    return f"{values.mean():.{places}f} ({low:.{places}f} to {high:.{places}f})"


def thumb(folder: Path, score: Score) -> dict[str, str]:
    """Pearson's correlation, over the machines' captions."""
    folder = folder / "thumb"
    references = {x["seg_id"]: x["refs"] for x in read_json_lines(folder / "references.jsonl")}
    judged = {(x["seg_id"], x["SYS"]): x for x in read_json_lines(folder / "judgements.jsonl")}
    machines = sorted({system for _, system in judged} - {"Human"})
    order = [judged[image, system] for image in references for system in machines]
    found = score([x["hyp"] for x in order], [references[x["seg_id"]] for x in order])
    people = np.reshape([x["human_score"] for x in order], (len(references), -1))
    return {name: correlation(x.reshape(people.shape), people, False) for name, x in found.items()}


def stsb(folder: Path, score: Score, file: str = "test.csv") -> dict[str, str]:
    """Spearman's correlation."""
    firsts, seconds, ratings = zip(*csv.reader(read_lines(folder / "stsb" / file)), strict=True)
    people = np.array(ratings, float)
    return {name: correlation(x, people, True) for name, x in score(firsts, seconds).items()}


def flickr8k(folder: Path, score: Score) -> dict[str, str]:
    """Kendall's tau-c."""
    images = read_json(folder / "flickr8k/expert.json.gz").values()
    rated = [(one, image["ground_truth"]) for image in images for one in image["human_judgement"]]
    experts = np.array([one["rating"] for one, _ in rated]).reshape(-1, _EXPERTS)
    rated = rated[::_EXPERTS]
    found = score([one["caption"] for one, _ in rated], [group for _, group in rated])
    return {name: kendall(values, experts) for name, values in found.items()}


def summaries(
    folder: Path, score: Score, name: str = "summeval", rating: str = "relevance"
) -> dict[str, str]:
    """The mean over the articles of Spearman's correlation among an article's summaries."""
    articles = list(read_json_lines(folder / name / "ratings.jsonl.gz"))
    rows = [(output, article) for article in articles for output in article["outputs"]]
    found = score([x["text"] for x, _ in rows], [article["references"] for _, article in rows])
    ends = np.cumsum([len(article["outputs"]) for article in articles])[:-1]
    people = np.split(np.array([output[rating] for output, _ in rows]), ends)

    def by_article(values: np.ndarray) -> np.ndarray:
        pairs = zip(np.split(values, ends), people, strict=True)
        each = np.array([stats.spearmanr(*pair).statistic for pair in pairs])
        return each[np.isfinite(each)]

    return {metric: mean_of(by_article(values), 3) for metric, values in found.items()}


def preferences(
    folder: Path, score: Score, file: str = "demetr/critical.jsonl.gz"
) -> dict[str, str]:
    """How many better translations in 100 score above the worse. A tie is wrong."""
    rows = list(read_json_lines(folder / file))
    outputs = [row[side] for side in ("good", "bad") for row in rows]
    found = score(outputs, [row["reference"] for row in rows] * 2)
    return {name: mean_of(100 * np.greater(*np.split(x, 2)), 1) for name, x in found.items()}


SETS: dict[str, Callable[[Path, Score], dict[str, str]]] = {
    "flickr8k": flickr8k,
    "thumb": thumb,
    "summeval": summaries,
    "demetr": preferences,
    "stsb": stsb,
}
SETS |= {
    f"stsb-{x}": partial(stsb, file=f"test.{x}.csv.gz") for x in ("de", "fr", "ru", "zh", "ja")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--metrics", default=_METRICS)
    parser.add_argument("--vectors", help="in place of the default ones")
    parser.add_argument("--sets", default=",".join(SETS))
    options = parser.parse_args()
    score = scorer(options.metrics, options.vectors)
    for name in options.sets.split(","):
        print(name)
        for metric, figure in SETS[name](options.folder, score).items():
            print(f"  {metric:20}{figure}", flush=True)


if __name__ == "__main__":
    main()
