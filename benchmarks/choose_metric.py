"""Chooses the settings of Wasserstein-Pooled on COCO's validation split, without human scores.

python -m benchmarks.choose_metric

Each image's first caption is held out. A setting is right when it scores that caption above the
first caption of one of the four images with the most similar tags. Transport is POT's exact one.
"""

import argparse
import collections
import itertools
from collections.abc import Sequence

import numpy as np
import ot

from nwsil.data.captions.load import load_caption_data
from nwsil.data.images.features import image_features
from nwsil.data.tokenizers.languages import tokenize
from nwsil.data.vectors import load_vectors

_NEIGHBOURS, _REFERENCES = 4, 4
_MASS_POWERS = (0, 0.5, 1, 2)


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)


def rewards(
    similarity: np.ndarray, mass: np.ndarray, words: list[int], references: Sequence[list[int]]
) -> tuple[float, float, float]:
    """The mean and the best over the references, and the reward against them all as one."""

    def reward(others: list[int]) -> float:
        a, b = (mass[side] / mass[side].sum() for side in (words, others))
        return 1 - ot.emd2(a, b, 1 - similarity[np.ix_(words, others)], check_marginals=False)

    each = list(map(reward, references))
    return float(np.mean(each)), max(each), reward(list(itertools.chain(*references)))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    data = load_caption_data()
    tags = unit(image_features(data)["val"])
    likeness = tags @ tags.T - 2 * np.eye(len(tags))
    rivals = np.column_stack([np.arange(len(tags)), np.argsort(-likeness)[:, :_NEIGHBOURS]])
    images = [list(map(tokenize, one[: 1 + _REFERENCES])) for one in data.splits["val"].captions]
    seen_in = collections.Counter(word for one in images for word in set().union(*one[1:]))
    words = sorted({word for image in images for caption in image for word in caption})
    ids = dict(zip(words, itertools.count()))
    images = [[[ids[word] for word in caption] for caption in image] for image in images]
    idf = np.log([len(images) / max(seen_in[word], 1) for word in words]) + 1e-9
    vectors = load_vectors(words).table.astype(float)
    centred = unit(vectors - np.average(vectors, 0, [seen_in[word] for word in words]))
    cosine = vectors @ vectors.T
    kinds = {"cosine": cosine, "squared": cosine * np.abs(cosine), "centred": centred @ centred.T}

    print("IDF power    similarity  right in 100: mean   best pooled")
    for mass_power, (kind, similarity) in itertools.product(_MASS_POWERS, kinds.items()):
        mass = idf**mass_power
        scores = np.array(
            [
                [rewards(similarity, mass, images[other][0], image[1:]) for other in row]
                for image, row in zip(images, rivals, strict=True)
            ]
        )
        right = 100 * (scores[:, :1] > scores[:, 1:]).mean((0, 1))
        print(f"{mass_power:9} {kind:>13} {'':11}", *(f"{x:6.1f}" for x in right))


if __name__ == "__main__":
    main()
